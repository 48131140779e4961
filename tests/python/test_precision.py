"""set_float32_matmul_precision."""

from contextlib import contextmanager

import lazuli
import numpy as np
import pytest
from counted import Counted
from resident import run_alone

F = lazuli.nn.functional


@contextmanager
def precision(name):
    lazuli.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        lazuli.set_float32_matmul_precision("highest")


def precisions(function, *arguments):
    lines = [line for line in lazuli.dump_program(function, *arguments).splitlines() if "= contract " in line]
    return [line.partition("precision=")[2] or "highest" for line in lines]


def test_the_default_is_highest_and_a_bad_name_changes_nothing():
    assert lazuli.get_float32_matmul_precision() == "highest"
    with precision("high"):
        with pytest.raises(RuntimeError, match='must be "highest", "high" or "medium", not "low"'):
            lazuli.set_float32_matmul_precision("low")
        assert lazuli.get_float32_matmul_precision() == "high"


@pytest.mark.parametrize("name", ["highest", "high", "medium"])
def test_float32_products_and_their_derivatives_record_it(name):
    x, image = lazuli.ones(3, 4, 4), lazuli.ones(2, 2, 5, 5)
    with precision(name):
        assert precisions(lambda x: F.linear(x, x[0]) + lazuli.einsum("bij,bjk->bik", x, x), x) == [name] * 2
        assert set(precisions(lazuli.vmap(lazuli.func.grad(lambda x: (x @ x).sin().sum())), x)) == {name}
        assert precisions(lambda x: x @ x, x.double()) == ["highest"]
        assert set(precisions(lazuli.func.grad(lambda x: F.conv2d(x, x).sin().sum()), image)) == {"highest"}


def test_it_is_part_of_a_plans_key_as_it_was_at_the_call():
    x = lazuli.tensor([[1.0] * 13] * 7)
    (x @ x.T).tolist()
    recorded_before = x @ x.T
    with precision("medium"):
        plans = lazuli.counters()["plans"]
        recorded_before.tolist()
        assert lazuli.counters()["plans"] == plans
        recorded_inside = x @ x.T
    assert recorded_inside.tolist() == [[13] * 7] * 7
    assert lazuli.counters()["plans"] == plans + 1


def test_a_compiled_function_sees_a_change():
    function, x = Counted(lambda x: (x @ x, lazuli.get_float32_matmul_precision())), lazuli.ones(2, 2)
    for name in ["highest", "medium"] * 2:
        with precision(name):
            assert function(x)[1] == name
    assert function.traces == 2 and not function.plain_calls


def test_a_compiled_function_may_set_it():
    with precision("highest"):
        function = lazuli.compile(lambda x: lazuli.set_float32_matmul_precision("high") or x @ x)
        assert function(lazuli.ones(2, 2)).tolist() == [[2, 2], [2, 2]]
        assert lazuli.get_float32_matmul_precision() == "high"


def test_a_saved_program_keeps_its_own(tmp_path):
    x = lazuli.ones(2, 2)
    with precision("medium"):
        lazuli.save_program(lambda x: x @ x, (x,), tmp_path / "program")
    program = lazuli.load_program(tmp_path / "program")
    assert precisions(program, x) == ["medium"]
    with pytest.raises(ValueError, match="medium"):
        lazuli.parse_program(program.text.replace("medium", "low"))
    with pytest.raises(ValueError, match="only float32 has a precision"):
        lazuli.parse_program(program.text.replace("float32", "float64"))


def round_only_where_permitted():
    rng = np.random.default_rng(0)

    def is_rounded(product, x, w):
        """Whether the result is nearer to that of rounded factors than to that of whole ones, as it must be to one."""
        found = product(x, w).numpy()
        errors = [
            np.abs(found - product(*(t.to(dtype).double() for t in (x, w))).numpy()).max()
            for dtype in (lazuli.bfloat16, lazuli.float32)
        ]
        assert min(errors) < 1e-3 < max(errors)
        return errors[0] < errors[1]

    def widening(x, w):
        return F.linear(x, w.to(x.dtype))

    x, w = (lazuli.tensor(rng.normal(size=(300, 128)).astype("float32")) for _ in range(2))
    narrow, image, filters = w.bfloat16().eval(), x.view(1, 24, 40, 40), w.view(400, 24, 2, 2)
    for name in "highest", "medium":
        with precision(name):
            assert is_rounded(F.linear, x, w) == (name == "medium")
            assert not is_rounded(F.conv2d, image, filters)
            for rows in 1, 5, 300:
                assert is_rounded(widening, x[:rows], narrow) == (name == "medium")
    with precision("medium"):
        assert not is_rounded(F.linear, x[:1], w)
        written = lazuli.counters()["bytes_written"]
        widening(x[:5], narrow).eval()
        assert lazuli.counters()["bytes_written"] - written < narrow.numel()  # so the weight was not cast


def test_medium_multiplies_in_bfloat16_on_a_cpu_that_has_it(monkeypatch):
    monkeypatch.setenv("LAZULI_TARGET", "bfloat16=1")
    run_alone(round_only_where_permitted)
