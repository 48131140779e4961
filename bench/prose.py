"""Prints COUNT sentences of real prose, one a line, from the language reference that ships with Python."""

import re
import sys
from pydoc_data.topics import topics


def sentences(count: int) -> list[str]:
    paragraphs = (
        p for name in sorted(topics) for p in topics[name].split("\n\n") if re.match(r" {0,3}[A-Z][a-z]* ", p)
    )
    found = (s for p in paragraphs for s in re.split(r"(?<=[a-z)]\.) (?=[A-Z])", " ".join(p.split())))
    distinct = list(dict.fromkeys(s for s in found if s.endswith(".")))
    if len(distinct) < count:
        raise ValueError(f"there are only {len(distinct)} sentences")
    return distinct[:count]


if __name__ == "__main__":
    sys.stdout.buffer.write("".join(s + "\n" for s in sentences(int(sys.argv[1]))).encode())
