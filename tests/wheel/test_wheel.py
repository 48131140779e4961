"""`pip install git+URL` as a new user runs it, and the wheel that it builds. `./dev wheel-test` runs these.

The Python is the system's, and nothing of ./dev's environment is in reach.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from installing import ROOT, check_cmake_project, check_demo, commit_working_tree, run

PYTORCH = ROOT / ".env-pypi"  # it is 5 GB, so it is kept
OWN_FOLDER = Path(sys.prefix, "bin").resolve()
CMAKE = shutil.which("cmake")
PLAIN = dict.fromkeys(["PKG_CONFIG_PATH", "CPPFLAGS", "LDFLAGS", "LD_LIBRARY_PATH"], "") | {
    "PATH": os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder).resolve() != OWN_FOLDER)
}
USE = """
import lazuli, numpy
x = numpy.random.default_rng(0).standard_normal((300, 300))
for dtype in lazuli.float32, lazuli.float64:
    assert numpy.allclose((lazuli.tensor(x).to(dtype) @ lazuli.tensor(x).to(dtype) + 1).numpy(), x @ x + 1, atol=1e-3)
image = lazuli.nn.functional.conv2d(lazuli.ones(8, 32, 20, 20), lazuli.ones(32, 32, 3, 3))
assert image.amin().item() == image.amax().item() == 288
assert lazuli.counters()["onednn_calls"] and lazuli.counters()["blas_calls"]
"""
PRINT_LIBRARIES = "print(*{line.split(maxsplit=5)[5] for line in open('/proc/self/maps') if '.so' in line}, sep='')\n"


def make_venv(folder):
    run("python3", "-m", "venv", "--without-pip", folder, **PLAIN)
    return folder / "bin/python"


def pip(python, *arguments):
    return [sys.executable, "-m", "pip", "--python", python, *arguments]


@pytest.fixture(scope="module")
def installing_pytorch():
    """It goes on while Lazuli is built."""
    (spec,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["pypi-torch"]
    with subprocess.Popen(pip(make_venv(PYTORCH), "install", "--quiet", "--no-compile", spec)) as process:
        yield process


@pytest.fixture(scope="module")
def built(tmp_path_factory, installing_pytorch):
    """The Python that pip installed it for, and the wheel, which pip keeps for a URL that names a commit."""
    folder = tmp_path_factory.mktemp("user")
    sources, temporary, python = folder / "sources", folder / "temporary", make_venv(folder / "venv")
    url = f"git+{sources.as_uri()}@{commit_working_tree(sources)}"
    temporary.mkdir()
    run(*pip(python, "install", "--cache-dir", folder / "cache", url), cwd=folder, TMPDIR=str(temporary), **PLAIN)
    shutil.rmtree(sources)
    shutil.rmtree(temporary)
    (wheel,) = (folder / "cache").rglob("lazuli-*.whl")
    return python, wheel


@pytest.fixture(scope="module")
def package(built, tmp_path_factory):
    """The wheel, installed somewhere else."""
    folder = tmp_path_factory.mktemp("elsewhere") / "a venv"
    run(*pip(make_venv(folder), "install", "--no-deps", "--no-compile", built[1]))
    return next(folder.glob("lib/python*/site-packages/lazuli"))


def test_the_module_works_in_an_empty_environment_and_loads_only_its_own_libraries(built):
    python = built[0]
    before = run(python, "-c", "import numpy.random, hashlib, ctypes\n" + PRINT_LIBRARIES, **PLAIN).splitlines()
    after = run("env", "-i", python, "-W", "ignore", "-c", USE + PRINT_LIBRARIES).splitlines()
    added = {Path(name) for name in set(after) - set(before) if "lib-dynload" not in name}
    assert sum(path.name.startswith(("libdnnl-", "libopenblas-", "liblazuli.")) for path in added) == 3
    outside = {path.name.partition(".so")[0] for path in added if not path.is_relative_to(python.parents[1])}
    assert outside <= {"libdl", "librt", "libpthread", "libm", "libmvec", "libgcc_s"}


def test_it_compiles_kernels_with_the_systems_compiler(built, tmp_path):
    source = USE + "assert lazuli.counters()['native_loops']"
    run(built[0], "-c", source, LAZULI_JIT="always", LAZULI_CACHE=str(tmp_path), **PLAIN)


def test_its_tag_is_true(built, package):
    oldest = tuple(map(int, re.search(r"manylinux_(\d+)_(\d+)_", built[1].name).groups()))
    binaries = [package / "bin/lazuli", *package.glob("*.so"), *package.glob("lib/*.so.*")]
    needs = "".join(run("readelf", "--version-info", binary).partition("Version needs")[2] for binary in binaries)
    assert max((int(a), int(b)) for a, b in re.findall(r"GLIBC_(\d+)\.(\d+)", needs)) <= oldest
    assert max(map(int, re.findall(r"GCC_(\d+)", needs))) <= 7


def test_it_has_the_licences_of_its_libraries(built):
    with zipfile.ZipFile(built[1]) as wheel:
        texts = {name.partition("/licenses/")[2]: wheel.read(name) for name in wheel.namelist() if "/licenses/" in name}
    listed = {line.split()[0] for line in texts["BUNDLED.txt"].decode().splitlines()}
    assert listed >= {"onednn", "libopenblas", "sleef", "jansson", "libffi", "libzip", "libgomp", "libstdcxx"}
    assert listed == {name.partition("/")[0] for name, text in texts.items() if "/" in name and text}
    assert texts["LICENSE"] == (ROOT / "LICENSE").read_bytes()


def test_the_command_runs_a_saved_program(built, package, tmp_path):
    saving = "import lazuli as lz; lz.save_program(lambda x: x * 2, (lz.ones(3),), 'twice.safetensors')\n"
    saving += "lz.save_npy(lz.arange(3.), 'x.npy')"
    run(built[0], "-c", saving, cwd=tmp_path, **PLAIN)
    run(
        "env", "-i", package.parents[3] / "bin/lazuli", "run", "twice.safetensors", "x.npy", "-o", "y.npy", cwd=tmp_path
    )
    assert run(built[0], "-c", "import numpy; print(numpy.load('y.npy').tolist())", cwd=tmp_path) == "[0.0, 2.0, 4.0]\n"


def test_it_loads_an_onnx_model(built, tmp_path):
    def field(number, *parts):
        return bytes([number << 3 | 2, len(b"".join(parts))]) + b"".join(parts)

    two_floats = field(2, field(1, b"\x08\x01", field(2, field(1, b"\x08\x02"))))
    node = field(1, field(1, b"x"), field(2, b"y"), field(4, b"Relu"))
    graph = field(7, node, field(11, field(1, b"x"), two_floats), field(12, field(1, b"y"), two_floats))
    (tmp_path / "relu.onnx").write_bytes(b"\x08\x08" + graph + field(8, b"\x10\x11"))  # IR 8, opset 17
    source = "import lazuli as lz; print(lz.load_program('relu.onnx')(lz.tensor([-1.0, 3.0])))"
    assert "[0., 3.]" in run(built[0], "-c", source, cwd=tmp_path, **PLAIN)


def test_a_c_program_builds_with_the_systems_compiler(package, tmp_path):
    flags = f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-llazuli", "-lm"
    run("cc", ROOT / "examples/demo.c", *flags, cwd=tmp_path, **PLAIN)
    check_demo(run("env", "-i", tmp_path / "a.out"))


def test_a_cplusplus_program_keeps_its_own_runtime(package, tmp_path):
    """The system's libstdc++ comes first, and oneDNN prints numbers as it makes a primitive."""
    (tmp_path / "main.cpp").write_text("""
        #include <iostream>
        #include <lazuli.h>
        int main() {
            lz_context *ctx = lz_context_create();
            const int64_t shape[] = {300, 300};
            lz_tensor ones = lz_ones(ctx, lz_ints{shape, 2}, LZ_FLOAT32);
            lz_eval(ones);
            double mean = 0;
            lz_item(lz_mean_all(lz_mm(ones, ones)), &mean);
            std::cout << mean << " " << (lz_counter(ctx, "onednn_calls") > 0);
        }""")
    flags = f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-llazuli"
    run("c++", "main.cpp", *flags, cwd=tmp_path, **PLAIN)
    assert run("env", "-i", tmp_path / "a.out") == "300 1"


def test_pkg_config_and_cmake_find_it(built, tmp_path):
    package = next(built[0].parents[1].glob("lib/python*/site-packages/lazuli"))
    only_this = {"PKG_CONFIG_LIBDIR": str(package / "lib/pkgconfig"), "PKG_CONFIG_PATH": ""}
    (include,) = run("pkg-config", "--cflags", "lazuli", **only_this).split()
    assert Path(include.removeprefix("-I"), "lazuli.h").samefile(package / "include/lazuli.h")
    check_cmake_project(tmp_path, package, f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}", cmake=CMAKE, **PLAIN)


BESIDE_PYTORCH = """
import hashlib, os
for t in lazuli, torch, lazuli:
    a = t.tensor(x).float()
    y = t.nn.functional.conv2d((a @ a).view(4, 25, 30, 30), a.flatten()[:7200].view(32, 25, 3, 3))
    print(hashlib.sha256(y.numpy().tobytes() + (a.double() @ a.double()).numpy().tobytes()).hexdigest())
assert torch.version.cuda, "this is not PyPI's PyTorch"
function, a = lambda a: torch.softmax(a @ a, -1), torch.tensor(x / 20)
torch.testing.assert_close(torch.compile(function, backend="lazuli")(a), function(a))
assert len({line.split()[-1] for line in open("/proc/self/maps") if "/libgomp" in line or "/libomp" in line}) == 1
if os.fork() == 0:
    os._exit((lazuli.ones(600, 600) @ lazuli.ones(600, 600)).amax().item() != 600)
assert os.wait()[1] == 0
"""


def test_it_shares_one_openmp_with_pypis_pytorch_in_either_order(built, installing_pytorch):
    assert installing_pytorch.wait() == 0
    packages = next(PYTORCH.glob(f"lib/{next(built[0].parents[1].glob('lib/python*')).name}/site-packages"))
    settings = PLAIN | {"PYTHONPATH": str(packages), "OMP_NUM_THREADS": "2", "LAZULI_JIT": "never"}
    first, second = (
        run("timeout", "200", built[0], "-c", f"import {order}\n{USE}{BESIDE_PYTORCH}", **settings)
        for order in ("lazuli, torch", "torch, lazuli")
    )
    assert first == second and len(first.split()) == 3
