"""Makes a folder hold the conda-forge packages that some files list, with no conda tool.

Usage: python environment.py FOLDER FILE...
"""

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler


def specs_in(file: Path) -> list[str]:
    """The entries under `dependencies:`. The installer's Python has no YAML parser."""
    return re.findall(r"^ *- (\S+)", file.read_text().partition("\ndependencies:")[2], re.MULTILINE)


def installed(folder: Path) -> list[rattler.PrefixRecord]:
    return [rattler.PrefixRecord.from_path(file) for file in sorted(folder.glob("conda-meta/*.json"))]


async def _install(folder: Path, specs: Sequence[rattler.MatchSpec], glibc: str | None) -> None:
    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("lazuli"))  # mirrors and proxies
    overrides = rattler.VirtualPackageOverrides(libc=rattler.Override.string(glibc) if glibc else None)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(client=client),
        locked_packages=installed(folder),
        virtual_packages=rattler.VirtualPackage.detect(overrides),
    )
    await rattler.install(records, folder, client=client, show_progress=sys.stderr.isatty())


def install(folder: Path, specs: Sequence[str], glibc: str | None = None) -> None:
    """Changes as little as it can, and nothing if the specs are met. With `glibc`, the packages run on that version."""
    wanted, present = [rattler.MatchSpec(spec) for spec in specs], installed(folder)
    if not all(any(map(spec.matches, present)) for spec in wanted):
        asyncio.run(_install(folder, wanted, glibc))


if __name__ == "__main__":
    target, *files = map(Path, sys.argv[1:])
    install(target, [spec for file in files for spec in specs_in(file)])
    os._exit(0)  # rattler's threads may still be reporting, and abort the process if they find Python shutting down
