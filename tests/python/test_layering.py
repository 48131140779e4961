"""Each folder includes only itself and those above it in the table of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def layers():
    table = (ROOT / "docs/architecture.md").read_text().partition("## Folders")[2].partition("\n## ")[0]
    rows = (re.findall(r"`(\w+)/`", line.split("|")[1]) for line in table.splitlines() if line.startswith("|"))
    return [row for row in rows if row]


def included_folders(path):
    for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', path.read_text(), re.MULTILINE):
        folder = path.relative_to(ROOT).parts[0]
        places = (base / name for base in (path.parent, ROOT / folder, ROOT, ROOT / "include"))
        if found := next((place for place in places if place.is_file()), None):
            yield name, found.resolve().relative_to(ROOT).parts[0]


def test_folders_include_only_those_above_them():
    *library, clients = layers()
    allowed = {client: {client, "include"} for client in clients}
    for depth, row in enumerate(library):
        allowed |= {folder: {folder, *(above for r in library[:depth] for above in r)} for folder in row}

    includes = [
        (folder, str(path.relative_to(ROOT)), *included)
        for folder in allowed
        for path in (ROOT / folder).rglob("*.[ch]")
        for included in included_folders(path)
    ]
    assert ("files", "files/array.c", "ops/tensor.h", "ops") in includes
    assert [(path, name) for folder, path, name, target in includes if target not in allowed[folder]] == []


def test_the_table_lists_every_folder_of_c_code():
    folders = (p for p in ROOT.iterdir() if p.is_dir() and not p.name.startswith((".", "build")))
    with_code = {folder.name for folder in folders if any(folder.rglob("*.[ch]"))} - {"tests", "docs"}
    assert with_code <= {folder for row in layers() for folder in row}
