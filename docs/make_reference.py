"""Writes the reference from the headers, and the type stubs and the list of Python's signatures from the built module.

Run it after changing a header or a row of the module; a test fails until then.
"""

import re
import runpy
import textwrap
from pathlib import Path

DOCS = Path(__file__).resolve().parent
DECLARATIONS = runpy.run_path(str(DOCS.parent / "python/declarations.py"))
STUBS = runpy.run_path(str(DOCS.parent / "python/stubs.py"))
HEADING = re.compile(r"^/\* ---- (.*?)\.? ---- \*/$", re.MULTILINE)
LEADING_COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.MULTILINE | re.DOTALL)
TOPIC = re.compile(r"/\*(?P<opening>.*?)\*/.*?#include[^\n]*\n\n(?P<body>.*)#endif\n", re.DOTALL)
EXPORT_MACRO = re.compile(r"#ifdef __cplusplus\n#define LZ_API.*?#endif\n", re.DOTALL)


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


def page(title: str, source: str, blocks: list[str]) -> str:
    notice = f"<!-- docs/make_reference.py writes this page from {source}. -->"
    return "\n\n".join([f"# {title}", notice, *blocks]) + "\n"


def topic(header: Path) -> tuple[str, str]:
    """Its title, which is the first sentence of the header, and its page."""
    parts = TOPIC.fullmatch(EXPORT_MACRO.sub("", DECLARATIONS["PYTHON_COMMENT"].sub("", header.read_text())))
    assert parts, f"{header} must have an opening comment, includes and a guard"
    title, _, remark = " ".join(parts["opening"].replace("\n *", "").split()).partition(". ")
    first, *sections = HEADING.split(parts["body"])
    blocks = [*([prose(remark)] if remark else []), *section(first)]
    for heading, body in zip(sections[::2], sections[1::2]):
        blocks += [f"## {heading}", *section(body)]
    return title.rstrip("."), page(title.rstrip("."), f"include/lazuli/{header.name}", blocks)


def python_page() -> str:
    blocks = ["The ops of the [Python module](../python.md). Functions that give one tensor also take `out=`."]
    for owner, lines in STUBS["signatures"]().items():
        blocks += [f"## {owner}", "\n".join(["```text", *lines, "```"])]
    return page("Python's signatures", "the module", blocks)


def generated_files() -> dict[Path, str]:
    files, contents = {}, []
    for header in DECLARATIONS["headers"]():
        title, files[DOCS / f"reference/{header.stem}.md"] = topic(header)
        contents.append(f"| [{title}](reference/{header.stem}.md) | `lazuli/{header.name}` |")
    opening = (DOCS.parent / "include/lazuli.h").read_text()
    blocks = [
        prose(opening[opening.index("\n") : opening.index("*/")]),
        "\n".join(["| Topic | Header, which `lazuli.h` includes |", "| --- | --- |", *contents]),
        "[Python's signatures](reference/python.md) are on one page, and so are [PyTorch's ops](pytorch-ops.md).",
    ]
    files[DOCS / "reference.md"] = page("Reference", "include/lazuli.h", blocks)
    return files | {DOCS / "reference/python.md": python_page()} | STUBS["stub_files"]()


if __name__ == "__main__":
    for path, text in generated_files().items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
