"""Writes reference.md from lazuli.h. Run it after changing the header; a test fails until then."""

import re
import textwrap
from pathlib import Path

DOCS = Path(__file__).resolve().parent
HEADING = re.compile(r"^/\* ---- (.*?)\.? ---- \*/$", re.MULTILINE)
LEADING_COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.MULTILINE | re.DOTALL)


def prose(comment: str) -> str:
    words = " ".join(re.sub(r"^ \*", "", comment, flags=re.MULTILINE).split())
    parts = re.split(r"(`[^`]*`)", words)
    parts[::2] = [re.sub(r"\b(lz_\w+|LZ_\w+)", r"`\1`", part).replace("*", r"\*") for part in parts[::2]]
    return textwrap.fill("".join(parts), 120, break_on_hyphens=False)


def declarations(source: str) -> str:
    """Without the export macro, and with each function on one line."""
    source = re.sub(r"^LZ_API ([^;]*;)", lambda found: " ".join(found[1].split()), source, flags=re.MULTILINE)
    return f"```c\n{source.strip()}\n```"


def section(body: str) -> list[str]:
    """A comment covers the declarations after it, up to a blank line."""
    first, *commented = LEADING_COMMENT.split(body)
    blocks = [declarations(first)] if first.strip() else []
    for comment, code in zip(commented[::2], commented[1::2]):
        blocks += [prose(comment), declarations(code)]
    return blocks


def reference() -> str:
    header = (DOCS.parent / "include/lazuli.h").read_text()
    opening, *sections = HEADING.split(header[: header.rindex("#ifdef __cplusplus")])
    contents, blocks = [], []
    for heading, body in zip(sections[::2], sections[1::2]):
        title, _, remark = heading.partition(". ")
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        contents.append(f"- [{title}](#{anchor})")
        blocks += [f"## {title}", *([prose(remark + ".")] if remark else []), *section(body)]
    notice = "<!-- docs/make_reference.py writes this page from include/lazuli.h. -->"
    introduction = prose(opening[opening.index("\n") : opening.index("*/")])
    return "\n\n".join(["# Reference", notice, introduction, "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference())
