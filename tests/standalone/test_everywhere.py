"""Programs built as plain C, on every instruction set that this machine or QEMU has, by GCC and by Clang."""

import platform
import subprocess

import pytest
import standalone_cases as cases
from built_models import ARM_COMPILER, BuiltModel, emulator, instructions_in_loops

STRICT = "-Wall", "-Wextra", "-Werror"


@pytest.fixture(scope="module", params=[cases.basics, cases.products, cases.everything_else])
def written(request, tmp_path_factory):
    suite = request.param()
    return suite, suite.build(tmp_path_factory.mktemp("built"), request.param.__name__)


def bits(outcomes):
    return [result.tobytes() for outcome in outcomes for result in outcome.results]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates other x86 processors")
def test_one_binary_picks_its_instruction_set(written):
    suite, path = written
    model = BuiltModel(path, "gcc", "-O2", "-fopenmp", *STRICT)
    assert (
        bits(cases.check_calls(suite, model, 1)) == bits(model.run(suite.calls, 2)) == bits(model.run(suite.calls, 9))
    )
    for cpu, expected in ("Nehalem", "baseline"), ("Haswell", "avx2"):
        model.launcher = "/usr/bin/qemu-x86_64", "-cpu", cpu
        cases.check_calls(suite, model)
        assert model.instruction_set == expected


def test_clang_without_openmp(written):
    suite, path = written
    cases.check_calls(
        suite, BuiltModel(path, "clang", "-O2", "-std=c11", "-D_DEFAULT_SOURCE", "-march=native", *STRICT)
    )


def test_under_a_sanitizer(written):
    suite, path = written
    flags = "-O0", "-march=native", "-fopenmp", "-fsanitize=address", "-DIS_SANITIZED"
    cases.check_calls(suite, BuiltModel(path, "gcc", *flags))


def test_neon(written):
    suite, path = written
    model = BuiltModel(path, ARM_COMPILER, "-O2", "-fopenmp", *STRICT)
    has_dots = "quantized" in " ".join(suite.functions) or "bytes_by_bytes" in suite.functions
    for cpu, expected in ("cortex-a72", "neon"), ("neoverse-n1", "neon_dot" if has_dots else "neon"):
        model.launcher = emulator(cpu)
        cases.check_calls(suite, model)
        assert model.instruction_set == expected
    assert "fmla" in instructions_in_loops(model.binary, "nest")
    assert {"fmla", "sdot" if has_dots else "fmla"} <= instructions_in_loops(model.binary, r"\w*multiply")


def test_two_models_link_together(tmp_path):
    paths = [cases.basics().build(tmp_path, name) for name in ("first", "second")]
    sources = [f"{path}.c" for path in paths]
    subprocess.run(
        ["gcc", "-march=native", "-shared", "-fPIC", *sources, "-o", tmp_path / "both.so", "-lm"], check=True
    )
    names = subprocess.check_output(["nm", "-Dj", "--defined-only", tmp_path / "both.so"], text=True).split()
    assert {name.partition("_")[0] for name in names} == {"first", "second"}
