"""Runs the code in README.md and docs/, and checks their links, the reference and the dumps of the passes.

An HTML comment that starts with `given`, just before a block, holds code that the block takes for granted. A C block
without `main` is the body of one, after its own `static` definitions; it has `ctx`, and must leave no error there.
A `text` block right after a block is what that prints. A C block that includes a header of `kernels/` is a file for
the library, and is only compiled.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:^<!-- given\s(?P<given>(?:(?!-->).)*)-->\s*)?^```(?P<language>c|python)\n(?P<code>.*?)^```$"
    r"(?:\s*^```text\n(?P<printed>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
DEFINITION = re.compile(r"^#include[^\n]*$|^static [^\n]*\{$.*?^\}$", re.MULTILINE | re.DOTALL)
PROGRAM = """
#include <math.h>
#include <stdio.h>
#include <lazuli.h>
{definitions}
int main(void) {{
    lz_context *ctx = lz_context_create();
    {statements}
    if (lz_error_status(ctx) != LZ_OK || lz_sync(ctx) != LZ_OK) return puts(lz_error(ctx)), 1;
}}
"""


def blocks():
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start("code"))
            yield pytest.param(block, id=f"{page.name}:{line}")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_c(code, folder):
    compiler = [os.environ.get("CC", "cc"), "block.c", "-Wall", "-Werror", f"-I{ROOT}/include"]
    if '#include "kernels/' in code:
        (folder / "block.c").write_text(code)
        return run(*compiler, "-c", f"-I{ROOT}", cwd=folder)
    if "int main(" not in code:
        code = PROGRAM.format(definitions="\n".join(DEFINITION.findall(code)), statements=DEFINITION.sub("", code))
    (folder / "block.c").write_text(code)
    flags = ["-Wno-unused-variable", f"-Wl,-rpath,{ROOT}/build", f"-L{ROOT}/build"]
    run(*compiler, *flags, "-llazuli", "-lm", cwd=folder)
    return run(folder / "a.out", cwd=folder)


def run_python(code, folder):
    (folder / "block.py").write_text(code)
    return run(sys.executable, "block.py", cwd=folder)


@pytest.mark.parametrize("block", list(blocks()))
def test_code_runs(block, tmp_path):
    printed = {"c": run_c, "python": run_python}[block["language"]]((block["given"] or "") + block["code"], tmp_path)
    assert block["printed"] in (None, printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```$|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()] == []


def test_the_reference_and_the_stubs_follow_the_headers_and_the_module():
    files = runpy.run_path(str(ROOT / "docs/make_reference.py"))["generated_files"]()
    stale = [path.name for path, text in files.items() if not path.exists() or path.read_text() != text]
    assert stale == [], "run ./dev python docs/make_reference.py"
    for header in (ROOT / "include/lazuli").iterdir():
        declared = re.findall(r"^LZ_API [^(]*\b(lz_\w+\()", header.read_text(), re.MULTILINE)
        assert [name for name in declared if name not in files[ROOT / f"docs/reference/{header.stem}.md"]] == []


def test_the_architecture_shows_the_real_dump_of_every_pass():
    script = runpy.run_path(str(ROOT / "docs/make_dumps.py"))
    page = script["PAGE"].read_text()
    dumps = script["dumps_of_example"](page)
    shown = [place["name"] for place in script["PLACE"].finditer(page)]
    assert shown == [name for name in dumps if name != "target"], "give each pass a section, in order"
    assert page == script["with_dumps"](page, dumps), "run ./dev python docs/make_dumps.py, and read the text again"


def test_dev_has_every_command_that_the_pages_name():
    named = {name for page in PAGES for name in re.findall(r"\./dev ([a-z]+)", page.read_text())}
    listed = set(re.findall(r"^  ([a-z]+)", run(ROOT / "dev", "--help", cwd=ROOT), re.MULTILINE))
    assert "demo" in named and named <= listed
