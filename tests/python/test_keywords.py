"""The keywords that many of PyTorch's ops share."""

import lazuli
import pytest


def test_a_generator_is_a_stream_of_its_own():
    def draws(**options):
        return [lazuli.randn(3, **options).tolist(), lazuli.empty(3).uniform_(**options).tolist()]

    lazuli.manual_seed(7)
    first, second = draws(), draws()
    lazuli.manual_seed(7)
    generator = lazuli.Generator().manual_seed(7)
    assert draws(generator=generator) == first
    state = generator.get_state()
    assert draws(generator=None) == first
    assert draws(generator=generator) == draws(generator=lazuli.Generator().set_state(state)) == second
    with pytest.raises(TypeError, match="must be lazuli.Generator"):
        lazuli.rand(3, generator=7)


def test_a_compiled_function_advances_its_generator():
    generator = lazuli.Generator().manual_seed(1)
    compiled = lazuli.compile(lambda x: x + lazuli.rand(3, generator=generator))
    lazuli.manual_seed(1)
    assert all(compiled(lazuli.zeros(3)).tolist() == lazuli.rand(3).tolist() for _ in range(3))


def test_out_takes_several_results():
    x, out = lazuli.tensor([3.0, 1.0, 2.0]), (lazuli.empty(0), lazuli.empty(3, dtype=lazuli.int64))
    result = lazuli.sort(x, out=out)
    assert result.values is out[0] and result.indices is out[1]
    assert [part.tolist() for part in out] == [[1, 2, 3], [1, 2, 0]]
    with pytest.raises(TypeError, match="a Tensor for each result"):
        lazuli.sort(x, out=out[:1])


def test_factories_take_the_options_that_change_nothing():
    assert lazuli.ones(2, layout=lazuli.strided, requires_grad=False, pin_memory=False).tolist() == [1, 1]
    with pytest.raises(TypeError, match="lazuli.func"):
        lazuli.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match="unexpected keyword"):
        lazuli.exp(lazuli.ones(2), generator=None)
