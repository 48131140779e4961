"""Rewrites the dumps in architecture.md. Run it after changing a pass; a test fails until then.

The page's first C block is the example, and its LAZULI_TARGET is the machine. `<!-- dump NAME -->` is followed by that
dump, unless it is empty. `<!-- dump NAME, without the lines of OTHER -->` shows only what is new in it.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/architecture.md"
PLACE = re.compile(
    r"^(?P<marker><!-- dump (?P<name>\w+)(?:, without the lines of (?P<other>\w+))? -->\n)(?:```\n.*?^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def dumps_of_example(page: str) -> dict[str, str]:
    """The IR texts and listings of the last graph that it lowers, by name and in order."""
    code = re.findall(r"^```c\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[0]
    target = re.findall(r"LAZULI_TARGET=([\w=,]+)", page)[0]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LAZULI_")}
    environment |= {"LAZULI_TARGET": target, "LAZULI_DUMP": "dumps", "LAZULI_JIT": "never", "LAZULI_VERIFY": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.c").write_text(code)
        flags = [f"-I{ROOT}/include", f"-L{ROOT}/build", f"-Wl,-rpath,{ROOT}/build", "-llazuli"]
        subprocess.run([os.environ.get("CC", "cc"), "example.c", *flags], cwd=folder, check=True)
        subprocess.run([Path(folder, "a.out")], cwd=folder, env=environment, check=True)
        files = sorted(path for path in Path(folder, "dumps").iterdir() if path.suffix in (".lz", ".txt"))
        last_graph = files[-1].name.split("-")[1]
        return {path.stem.split("-")[3]: path.read_text() for path in files if path.name.split("-")[1] == last_graph}


def with_dumps(page: str, dumps: dict[str, str]) -> str:
    def filled(place: re.Match[str]) -> str:
        known = dumps[place["other"]].splitlines() if place["other"] else []
        lines = [line for line in dumps[place["name"]].splitlines() if line not in known]
        return place["marker"] + ("\n".join(["```", *lines, "```\n"]) if lines else "")

    return PLACE.sub(filled, page)


if __name__ == "__main__":
    page = PAGE.read_text()
    PAGE.write_text(with_dumps(page, dumps_of_example(page)))
