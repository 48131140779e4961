"""Programs built as plain C. `./dev standalone` runs more of them, on every instruction set and compiler."""

import re
import shutil
import subprocess

import lazuli as lz
import numpy as np
import pytest
from standalone_cases import BuiltModel, Call, basics, check_calls, ids, normal
from test_command import TEXT, lazuli

COMPILER = "cc", "-O1", "-march=native", "-fopenmp", "-Wall", "-Wextra", "-Werror"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    suite = basics()
    path = suite.build(tmp_path_factory.mktemp("built"), "Basic model", sizes=[{"batch": 3, "tokens": 40}])
    return suite, BuiltModel(path, *COMPILER)


def test_it_gives_the_librarys_results_and_allocates_nothing(built):
    check_calls(*built)


def test_its_bits_do_not_depend_on_the_threads(built):
    suite, model = built
    runs = [[r.tobytes() for outcome in model.run(suite.calls, n) for r in outcome.results] for n in (1, 2, 7)]
    assert runs[0] == runs[1] == runs[2]


def test_it_links_no_library_of_ours(built):
    needed = re.findall(
        r"NEEDED.*\[lib([a-z]+)", subprocess.check_output(["readelf", "-d", built[1].binary], text=True)
    )
    assert "c" in needed and set(needed) <= {"c", "m", "gomp", "pthread"}


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        (Call("embed", (ids(2, 3) + 50, 1.0)), "index", r"index \d+ is out of range for dimension 0 of size 50"),
        (Call("remember", (normal(5), 0)), "argument", "dimension 0 of argument row must be 4, but is 5"),
        (Call("remember", (normal(4), 16)), "argument", "requires position <= 15, but position is 16"),
        (Call("remember", (normal(4), 1), capacity=3), "argument", "result0 has 4 elements, but a capacity of 3"),
        (Call("embed", (ids(90, 90), 1.0), prepares=False, capacity=10**7), "memory", "prepare it first"),
        (Call("divide_in_place", (np.ones(9, "f4"), np.arange(9))), "division", "by zero"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(built, call, status, message):
    probe = Call("remember", (np.ones(4, "f4"), 15))
    refused, after = built[1].run([call, probe])
    assert refused.status == status and re.search(message, refused.message)
    assert all((written == 1).all() for written in refused.written)
    assert [result.tolist() for result in after.results] == [[1, 1, 1, 1], [6]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\n", "past its end"),
        (lambda data: b"", "not a weights file"),
        (lambda data: b"{}" * 100, "not a weights file"),
        (lambda data: data[:16] + bytes(8) + data[24:], "another build"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum"),
        (None, "No such file"),
    ],
)
def test_it_checks_its_weights_file(built, tmp_path, damage, message):
    model, file = built[1], tmp_path / "other.weights"
    if damage:
        file.write_bytes(damage(model.path.with_suffix(".weights").read_bytes()))
    model.run([], weights=file)
    assert model.opening.status == "weights" and str(file) in model.opening.message and message in model.opening.message


def test_a_model_may_be_called_model_and_refuses_its_twins_weights(tmp_path):
    for name, bias in {"model": lz.arange(500.0), "twin": -lz.arange(500.0)}.items():
        lz.save_program(bias.eval().add, (lz.ones(500),), tmp_path / "p")
        lz.load_program(tmp_path / "p").build(tmp_path / name)
    model = BuiltModel(tmp_path / "model", *COMPILER)
    (outcome,) = model.run([Call("", (np.ones(500, "f4"),))])
    assert outcome.results[0].tolist() == list(range(1, 501))
    model.run([], weights=tmp_path / "twin.weights")
    assert model.opening.status == "weights" and "another build" in model.opening.message


def test_equal_layers_share_code_and_each_weight_is_stored_once(tmp_path):
    layers, cache = [lz.randn(256, 256) for _ in range(6)], lz.zeros(1 << 20)

    def forward(x):
        for w in layers:
            x = (x @ w.T).relu()
        cache[:256] = x[0]
        return x

    examples = {"many": (lz.ones(300, 256),), "one": (lz.ones(1, 256),)}
    lz.save_program({"many": forward, "one": forward}, examples, tmp_path / "p")
    for name in "first", "again":
        lz.load_program(tmp_path / "p").build(tmp_path / name / "m")
    source = (tmp_path / "first/m.c").read_text()
    assert source == (tmp_path / "again/m.c").read_text()
    assert len(re.findall(r"^static void nest\d+_avx2", source, re.MULTILINE)) <= 8
    assert "activation_block" not in source and "sort_run" not in source and "run_body" not in source
    assert 0 < (tmp_path / "first/m.weights").stat().st_size - 6 * 256 * 256 * 4 < 4096


def test_users_names_stay_names(tmp_path):
    def function(int, X, x):
        with lz.label("*/ #error \\\n"):
            return {'a"b': int + X, "a b": x * 2, "2": x + 1}

    dynamic = [{0: '%n" */'}, {0: '%n" */'}, None]
    lz.save_program(function, (lz.ones(3), lz.ones(3), lz.ones(2)), tmp_path / "p", dynamic=dynamic)
    lz.load_program(tmp_path / "p").build(tmp_path / "4-bit é.c")
    model = BuiltModel(tmp_path / "4-bit é", *COMPILER)
    assert [m.name for m in model.functions[""][1]] == ["int_1", "x", "x_1", "a_b", "a_b_1", "result2"]
    (outcome,) = model.run([Call("", (normal(4), normal(5), normal(2)))])
    assert outcome.message == "dimension 0 of argument x must be n, which is 4, but is 5"
    subprocess.run(["c++", "-fsyntax-only", "-x", "c++", tmp_path / "4-bit é.h"], check=True)


def test_the_command_builds_ir_text_and_keeps_the_users_files(tmp_path):
    lazuli("build", "-", "-o", tmp_path / "new/folder/m", "--threads", "3")
    lazuli("build", "-", "-o", tmp_path / "new/folder/m")
    assert sorted(path.name for path in (tmp_path / "new/folder").iterdir()) == ["m.c", "m.h", "m.weights"]
    shutil.rmtree(tmp_path / "new")
    (tmp_path / "main.c").write_text("int main;")
    assert "did not generate it" in lazuli("build", "-", "-o", tmp_path / "main", status=1)
    assert "is a folder" in lazuli("build", "-", "-o", f"{tmp_path}/", status=1)
    assert "-o DIR/NAME" in lazuli("build", "-", status=2)
    assert "look like" in lazuli("build", "-", "-o", tmp_path / "m", "--sizes", "rows", status=1)
    assert "rows=3" in lazuli("build", "-", "-o", tmp_path / "m", "--sizes", "rows=3", status=1, input=TEXT)
    assert [path.name for path in tmp_path.iterdir()] == ["main.c"]


def test_an_op_that_needs_a_library_is_refused_by_name(tmp_path):
    lz.save_program(lambda x: lz.linalg.eigvalsh(x), (lz.eye(40),), tmp_path / "p")
    with pytest.raises(RuntimeError, match="eigvalsh needs LAPACK"):
        lz.load_program(tmp_path / "p").build(tmp_path / "m")
    assert [path.name for path in tmp_path.iterdir()] == ["p"]
