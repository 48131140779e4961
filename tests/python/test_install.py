"""Lazuli as other projects get it: installed, as a Meson subproject, from a wheel and from a git URL."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# A program links with the compiler that built the library, since that decides its C library and OpenMP runtime.
COMPILER = json.loads((ROOT / "build/meson-info/intro-compilers.json").read_text())["host"]["c"]["exelist"]
QUICK_BUILD = "--config-settings=setup-args=-Doptimization=0"
USE_MODULE = """
import lazuli
y = lazuli.tensor([[1.0, 2.0], [3.0, 4.0]])
y = y @ y.t() + 1
assert "contract" in lazuli.dump(y)
print(lazuli.__file__, y.tolist())
"""


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_demo(output):
    graph, plan, result = re.fullmatch(r"== graph ==(.*)== plan ==(.*)== result ==(.*)", output, re.DOTALL).groups()
    assert "contract" in graph and plan.strip()
    assert result.split() == "167 1 211 1 215 1 211 1 271".split()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The folder of libraries that `meson install` makes."""
    destination = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", ROOT / "build", "--no-rebuild", "--destdir", destination)
    return next(destination.rglob("liblazuli.a")).parent


def pkg_config(libraries, *flags):
    prefix = next(folder for folder in libraries.parents if (folder / "include/lazuli.h").exists())
    path = os.pathsep.join([str(libraries / "pkgconfig"), os.environ.get("PKG_CONFIG_PATH", "")])
    found = run("pkg-config", f"--define-variable=prefix={prefix}", *flags, "lazuli", PKG_CONFIG_PATH=path)
    return shlex.split(found) + shlex.split(os.environ.get("LDFLAGS", ""))


def test_demo():
    check_demo(run(ROOT / "dev", "demo"))


@pytest.mark.parametrize("name, flag", [("liblazuli.so", "--dynamic"), ("liblazuli.a", "--extern-only")])
def test_a_library_exports_exactly_the_header(libraries, name, flag):
    headers = "".join(header.read_text() for header in (ROOT / "include/lazuli").iterdir())
    declared = set(re.findall(r"^LZ_API [^(]*\b(lz_\w+)\(", headers, re.MULTILINE))
    exported = set(
        re.findall(r"^[0-9a-f]+ \w (\S+)", run("nm", flag, "--defined-only", libraries / name), re.MULTILINE)
    )
    assert exported == declared


def test_the_shared_library_is_versioned(libraries):
    version = pkg_config(libraries, "--modversion")[0]
    assert (libraries / "liblazuli.so").resolve().name == f"liblazuli.so.{version}"
    assert f"[liblazuli.so.{version.split('.')[0]}]" in run("readelf", "--dynamic", libraries / "liblazuli.so")


def test_a_c_program_builds_with_pkg_config(libraries, tmp_path):
    source = shutil.copy(ROOT / "examples/demo.c", tmp_path)
    strict = "-std=c11", "-Wall", "-Wextra", "-Werror"
    run(
        *COMPILER,
        *strict,
        source,
        *pkg_config(libraries, "--cflags", "--libs"),
        f"-Wl,-rpath,{libraries}",
        cwd=tmp_path,
    )
    check_demo(run(tmp_path / "a.out"))


def test_the_static_library_leaves_its_internal_names_to_the_user(libraries, tmp_path):
    names = "fail", "text_add", "memory_allocate", "arena_free"
    assert all(f" t {name}\n" in run("nm", libraries / "liblazuli.a") for name in names)
    (tmp_path / "mine.c").write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names))
    flags = [
        "-l:liblazuli.a" if f == "-llazuli" else f for f in pkg_config(libraries, "--static", "--cflags", "--libs")
    ]
    run(*COMPILER, ROOT / "examples/demo.c", "mine.c", *flags, cwd=tmp_path)
    check_demo(run(tmp_path / "a.out"))


def test_the_header_is_valid_cplusplus(libraries, tmp_path):
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include <lazuli.h>
        int main() {
            lz_context *ctx = lz_context_create();
            const int64_t shape[] = {2, 3};
            lz_tensor ones = lz_clamp(lz_ones(ctx, lz_ints{shape, 2}, LZ_FLOAT32), LZ_NONE, lz_float(ctx, 0.5));
            double sum = 0;
            lz_item(lz_sum(ones, LZ_NO_INTS, false), &sum);
            std::printf("%g", sum);
            lz_context_destroy(ctx);
        }""")
    flags = "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-Wl,-rpath,{libraries}"
    run(*COMPILER, "main.cpp", *flags, *pkg_config(libraries, "--cflags", "--libs"), cwd=tmp_path)
    assert run(tmp_path / "a.out") == "3"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A git repository of the working tree, so that work not yet committed is tested too."""
    copy = tmp_path_factory.mktemp("sources")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Sources"]:
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *command, cwd=copy)
    return copy


def test_a_meson_project_uses_it_as_a_subproject(sources, tmp_path):
    shutil.copytree(sources, tmp_path / "subprojects/lazuli")
    shutil.copy(ROOT / "examples/demo.c", tmp_path)
    (tmp_path / "meson.build").write_text(
        "project('user', 'c')\nexecutable('user', 'demo.c', dependencies: dependency('lazuli'))\n"
    )
    run("meson", "setup", "build", "--buildtype=plain", "--force-fallback-for=lazuli", cwd=tmp_path)
    run("ninja", "-C", "build", cwd=tmp_path)
    check_demo(run(tmp_path / "build/user"))
    assert not (tmp_path / "build/subprojects/lazuli/tests").exists()


def check_installed_module(folder, *install_arguments):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *install_arguments, cwd=folder)
    location, _, values = run(python, "-c", USE_MODULE, cwd=folder).partition(" ")
    assert Path(location).is_relative_to(folder)
    assert values == "[[6.0, 12.0], [12.0, 26.0]]\n"


def test_pip_installs_a_wheel(sources, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", QUICK_BUILD, sources, cwd=tmp_path)
    check_installed_module(tmp_path, next(tmp_path.glob("lazuli-*.whl")))


def test_pip_installs_from_a_git_url(sources, tmp_path):
    check_installed_module(tmp_path, QUICK_BUILD, f"git+{sources.as_uri()}")


def test_the_module_compiles_for_the_oldest_python():
    """It uses the headers of that Python where they are installed, as on Debian 12, and else those of this one."""
    oldest = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"].removeprefix(">=")
    python = shutil.which(f"python{oldest}") or sys.executable
    headers = run(python, "-c", "import sysconfig; print(sysconfig.get_path('include'), end='')")
    commands = json.loads((ROOT / "build/compile_commands.json").read_text())
    native = [entry for entry in commands if "/_native." in entry["output"]]
    flags = [word for word in shlex.split(native[0]["command"]) if word.startswith(("-I", "-D", "-std"))]
    strict = ["-fsyntax-only", "-Werror=implicit-function-declaration", f"-I{headers}", "-idirafter", "/usr/include"]
    run(*COMPILER, *strict, *flags, *[entry["file"] for entry in native], cwd=ROOT / "build")
    run(
        python,
        "-c",
        "import sys; [compile(open(p, 'rb').read(), p, 'exec') for p in sys.argv[1:]]",
        *ROOT.glob("python/**/*.py"),
    )


def test_the_module_gives_the_same_bits_beside_pytorch_in_either_order():
    """PyTorch may load another BLAS globally, which must neither replace ours nor be replaced by it."""
    program = """
import {}
import hashlib, numpy
x = numpy.random.default_rng(0).standard_normal((300, 300))
for t in lazuli, torch:
    print(hashlib.sha256((t.tensor(x) @ t.tensor(x)).numpy().tobytes()).hexdigest())
assert lazuli.counters()["blas_calls"] > 0
assert numpy.allclose((lazuli.tensor(x) @ lazuli.tensor(x)).numpy(), x @ x)
"""
    path = str(ROOT / "build/python")
    first, second = (
        run(sys.executable, "-c", program.format(order), PYTHONPATH=path)
        for order in ("lazuli, torch", "torch, lazuli")
    )
    assert first == second
