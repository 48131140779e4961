"""Published models through torch.compile, against eager PyTorch."""

import lazuli
import pytest
import torch
from catalog import MODELS
from published import build, names


@pytest.fixture(autouse=True)
def nothing_falls_back():
    torch.compiler.reset()
    lazuli.torch_fallbacks(clear=True)
    yield
    assert not lazuli.torch_fallbacks()


@pytest.mark.parametrize("name", names("torch"))
@torch.no_grad()
def test_a_compiled_model_agrees(name):
    module, calls = build(name)
    compiled = torch.compile(module, backend="lazuli", fullgraph=True, options={"freezing": True})
    for call in calls:
        args = [torch.from_numpy(array) for array in call]
        assert MODELS[name].agrees(compiled(*args).numpy(), module(*args).numpy())
