"""Makes an installed prefix stand alone, by copying in the libraries that it links to from an environment.

auditwheel cannot do this: it leaves libstdc++ to the system, and oneDNN needs a newer one than most systems have.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import environment

# Every Linux with glibc has these, and a process must have only one of each.
SYSTEM = ("ld-linux", "libc.so", "libm.so", "libmvec.so", "libdl.so", "librt.so", "libpthread.so", "libgcc_s.so")

# It keeps its name, so that Lazuli and PyTorch share the copy that is loaded first. Two runtimes would each spin on the
# cores that the other needs. In the environment that name leads to LLVM's runtime, of which a second copy aborts.
OPENMP, GNU_OPENMP = "libgomp.so.1", "libgomp.so"

CPLUSPLUS = "libstdc++.so.6"

# Their code or declarations are compiled into Lazuli's own library. GCC's has the licences that its runtimes refer to.
COMPILED_IN = ("dlpack", "opencl-headers", "mpich", "libprotobuf", "gcc_impl_")


class Bundle:
    def __init__(self, prefix: Path, env: Path, variables: dict[str, str]) -> None:
        self.prefix, self.env, self.variables = prefix, env, variables
        self.names: dict[str, str] = {}  # of each library in the prefix, by the name that it was linked as
        self.originals: set[Path] = set()

    def _run(self, *command: str | Path) -> str:
        return subprocess.run(command, env=self.variables, stdout=subprocess.PIPE, text=True, check=True).stdout

    def _copy(self, name: str) -> str:
        """The copy has a name of its own, so that no other build in the process takes its place."""
        original = (self.env / "lib" / (GNU_OPENMP if name == OPENMP else name)).resolve(strict=True)
        digest = hashlib.sha256(original.read_bytes()).hexdigest()[:8]
        self.names[name] = name if name == OPENMP else name.replace(".so", f"-{digest}.so", 1)
        self.originals.add(original)
        self.relink(
            Path(shutil.copy(original, self.prefix / "lib" / self.names[name])), "--set-soname", self.names[name]
        )
        return self.names[name]

    def relink(self, binary: Path, *edits: str) -> None:
        """Points a program or library in the prefix at copies of all that it needs."""
        self._run("strip", "--strip-debug", binary)
        for name in self._run("patchelf", "--print-needed", binary).split():
            if not name.startswith(SYSTEM):
                edits += ("--replace-needed", name, self.names.get(name) or self._copy(name))
        if edits:
            self._run("patchelf", *edits, binary)
        path = "$ORIGIN/" + os.path.relpath(self.prefix / "lib", binary.parent)
        self._run("patchelf", "--force-rpath", "--set-rpath", path, binary)  # so that LD_LIBRARY_PATH comes after

    def isolate_cplusplus(self) -> None:
        """Renames the symbols of the C++ runtime and of its users.

        The loader joins two copies of libstdc++ at their "unique" symbols, whatever the files are called. Their
        tables of locales then disagree, and printing a number crashes.
        """
        if CPLUSPLUS not in self.names:
            return
        runtime, copies = (self.prefix / "lib" / self.names[CPLUSPLUS]), (self.prefix / "lib").glob("*.so.*")
        users = [copy for copy in copies if runtime.name in self._run("patchelf", "--print-needed", copy)]
        symbols = self._defined(runtime) | {s for user in users for s in self._defined(user) if s.startswith("_Z")}
        with tempfile.NamedTemporaryFile("w") as renaming:
            print(*(f"{symbol} {symbol}.lazuli" for symbol in sorted(symbols)), sep="\n", file=renaming, flush=True)
            self._run("patchelf", "--rename-dynamic-symbols", renaming.name, runtime, *users)

    def _defined(self, library: Path) -> set[str]:
        rows = map(str.split, self._run("nm", "--dynamic", "--defined-only", library).splitlines())
        return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}  # those name versions

    def write_licences(self, folder: Path) -> None:
        """Those of the packages that the prefix has parts of, and a list of them."""
        lines = []
        for package in environment.installed(self.env):
            name, files = package.name.normalized, [self.env / file for file in package.files]
            if not name.startswith(COMPILED_IN) and self.originals.isdisjoint(files):
                continue
            unpacked = package.extracted_package_dir
            texts = [*(unpacked / "info/licenses").rglob("*")] if unpacked else []
            texts += [file for file in files if file.is_relative_to(self.env / "share/licenses")]
            if not texts:
                raise RuntimeError(f"the package {name} has no licence to put in the wheel")
            (folder / name).mkdir(parents=True)
            for number, text in enumerate(filter(Path.is_file, texts)):
                copy = folder / name / text.name
                shutil.copyfile(text, copy.with_name(f"{number}-{text.name}") if copy.exists() else copy)
            lines.append(f"{name} {package.version} (conda-forge, build {package.build}): {package.license}\n")
        (folder / "BUNDLED.txt").write_text("".join(lines))


def bundle(prefix: Path, env: Path, variables: dict[str, str], licences: Path) -> None:
    """`variables` are those under which the environment's tools run."""
    libraries = prefix / "lib"
    (libraries / "liblazuli.a").unlink()  # it would need the other libraries' own files

    # A wheel holds no links, but a linker reads a script in place of one.
    library = libraries / (libraries / "liblazuli.so").readlink()
    library.resolve().replace(library)
    (libraries / "liblazuli.so").unlink()
    (libraries / "liblazuli.so").write_text(f"INPUT({library.name})\n")

    description = libraries / "pkgconfig/lazuli.pc"
    description.write_text(
        "".join(line for line in description.read_text().splitlines(True) if ".private:" not in line)
    )

    copies = Bundle(prefix, env, variables)
    copies.names[library.name] = library.name
    for binary in library, prefix / "bin/lazuli", *prefix.glob("*.so"):
        copies.relink(binary)
    copies.isolate_cplusplus()
    copies.write_licences(licences)
