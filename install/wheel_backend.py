"""What pip calls to build Lazuli (PEP 517). It needs nothing from the system but Python.

It installs environment.yml in a temporary folder, builds there with Meson, and bundles the libraries. The package's
folder is then also an ordinary prefix, with bin/, include/ and lib/. The setting `setup-args` goes to `meson setup`.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

import bundling
import environment
import pyproject_metadata
import rattler

ROOT = Path(__file__).resolve().parents[1]
GLIBC = "2.28"  # the oldest that the wheel runs on, as for PyTorch's
OPTIONS = """--prefix=/lazuli --libdir=lib -Dpython.platlibdir=/ -Dpython.purelibdir=/ -Dpython.bytecompile=-1
    -Dpkgconfig.relocatable=true -Dauto_features=enabled -Dexamples=disabled -Dtests=disabled""".split()

# These would bring the system's compiler, libraries or modules into the build.
FOREIGN_VARIABLES = re.compile(
    r"CC|CC_LD|AR|STRIP|(C|CPP|LD)FLAGS|CPATH|C_INCLUDE_PATH|(LD_)?LIBRARY_PATH|PKG_CONFIG.*|CMAKE_.*|PYTHON.*|_PYTHON.*"
)

Settings = dict[str, str | list[str]] | None


def _metadata() -> pyproject_metadata.StandardMetadata:
    data = tomllib.loads((ROOT / "pyproject.toml").read_text())
    data["project"]["version"] = re.findall(r"^ *version: '(.*)'", (ROOT / "meson.build").read_text(), re.MULTILINE)[0]
    data["project"]["dynamic"].remove("version")
    return pyproject_metadata.StandardMetadata.from_pyproject(data, ROOT)


def _python_tag() -> str:
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        raise RuntimeError("Lazuli runs only on Linux with glibc")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise RuntimeError("Lazuli's module needs CPython with its global lock")
    return f"cp{sys.version_info.major}{sys.version_info.minor}"


def _make_environment(env: Path) -> dict[str, str]:
    """It has a Python of this version, since this one may lack its headers. Returns the variables for its tools."""
    specs = [spec for spec in environment.specs_in(ROOT / "environment.yml") if not spec.startswith("python=")]
    specs += [
        f"python={sysconfig.get_python_version()}",
        f"sysroot_{rattler.Subdir.current()}={GLIBC}",
        "patchelf>=0.18",
    ]
    environment.install(env, specs, GLIBC)
    folders = [env / "bin", *env.glob("*-conda-linux-gnu/bin"), os.environ.get("PATH", os.defpath)]
    return {name: value for name, value in os.environ.items() if not FOREIGN_VARIABLES.fullmatch(name)} | {
        "PATH": os.pathsep.join(map(str, folders)),
        "PKG_CONFIG_LIBDIR": str(env / "lib/pkgconfig"),
        "CPPFLAGS": shlex.join(["-isystem", str(env / "include")]),
        "LDFLAGS": shlex.join([f"-L{env}/lib", f"-Wl,-rpath,{env}/lib"]),
    }


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    python, metadata = _python_tag(), _metadata()
    folder = Path(metadata_directory, f"{metadata.name}-{metadata.version}.dist-info")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_bytes(bytes(metadata.as_rfc822()))
    tag = f"{python}-{python}-manylinux_{GLIBC.replace('.', '_')}_{platform.machine()}"
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: lazuli\nRoot-Is-Purelib: false\nTag: {tag}\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, entries in ({"console_scripts": metadata.scripts} | metadata.entrypoints).items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    return folder.name


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    settings = dict(config_settings or {})
    arguments = settings.pop("setup-args", [])
    if settings:
        raise ValueError(f"the only setting of Lazuli's build is setup-args, not {', '.join(settings)}")
    with tempfile.TemporaryDirectory(prefix="lazuli-wheel-") as temporary:
        env, build, contents, packed = (
            Path(temporary).resolve() / name for name in ("env", "build", "wheel", "packed")
        )
        information = contents / prepare_metadata_for_build_wheel(str(contents))
        variables = _make_environment(env)
        options = OPTIONS + (shlex.split(arguments) if isinstance(arguments, str) else arguments)
        subprocess.run(["meson", "setup", build, ROOT, *options], env=variables, check=True)
        subprocess.run(["meson", "install", "-C", build, "--quiet", "--destdir", contents], env=variables, check=True)
        bundling.bundle(contents / "lazuli", env, variables, information / "licenses")
        shutil.copy(ROOT / "LICENSE", information / "licenses")
        shutil.copy(ROOT / "install/lazuli_command.py", contents)
        packed.mkdir()
        subprocess.run([sys.executable, "-m", "wheel", "pack", contents, "--dest-dir", packed], check=True)
        (wheel,) = packed.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """The last commit, as `meson dist` would pack it."""
    metadata = _metadata()
    name = f"{metadata.name}-{metadata.version}"
    with tempfile.TemporaryDirectory() as temporary:
        description, archive = Path(temporary, "PKG-INFO"), Path(sdist_directory, f"{name}.tar.gz").resolve()
        description.write_bytes(bytes(metadata.as_rfc822()))
        command = ["git", "archive", f"--prefix={name}/", f"--add-file={description}", f"--output={archive}", "HEAD"]
        subprocess.run(command, cwd=ROOT, check=True)
    return archive.name
