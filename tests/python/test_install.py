"""Lazuli as other projects get it: installed, and as a Meson subproject. tests/wheel/ has pip's ways."""

import json
import os
import re
import shlex
import shutil
import sys
import tomllib

import pytest
from installing import ROOT, check_cmake_project, check_demo, commit_working_tree, run

# A program links with the compiler that built the library, since that decides its C library and OpenMP runtime.
COMPILER = json.loads((ROOT / "build/meson-info/intro-compilers.json").read_text())["host"]["c"]["exelist"]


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


def test_a_cmake_project_finds_it(libraries, tmp_path):
    compiler = f"-DCMAKE_C_COMPILER={';'.join(COMPILER)}"
    check_cmake_project(tmp_path, libraries / "cmake", compiler)


@pytest.fixture(scope="module")
def subproject(tmp_path_factory):
    """The build folder of a project that has Lazuli within it. To save a build, this is the one without libraries."""
    folder = tmp_path_factory.mktemp("project")
    commit_working_tree(folder / "subprojects/lazuli")
    shutil.copy(ROOT / "examples/demo.c", folder)
    (folder / "meson.build").write_text(
        "project('user', 'c')\nexecutable('user', 'demo.c', dependencies: dependency('lazuli'))\n"
    )
    features = [f"-Dlazuli:{name}=disabled" for name in ("onednn", "openblas", "opencl")]
    features += ["-Dlazuli:python=enabled", "-Dlazuli:optimization=0"]
    run("meson", "setup", "build", "--buildtype=plain", "--force-fallback-for=lazuli", *features, cwd=folder)
    run("ninja", "-C", "build", cwd=folder)
    return folder / "build"


def test_a_meson_project_uses_it_as_a_subproject(subproject):
    check_demo(run(subproject / "user"))
    assert not (subproject / "subprojects/lazuli/tests").exists()


def test_a_build_without_the_libraries_is_small_and_right(subproject):
    library = subproject / "subprojects/lazuli/liblazuli.so"
    assert library.stat().st_size < 8 << 20
    assert not re.search("dnnl|blas|OpenCL", run("readelf", "--dynamic", library))
    cases = ROOT / "tests/python/without_libraries.py"
    run(sys.executable, "-m", "pytest", "-q", cases, PYTHONPATH=str(library.parent / "python"))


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
