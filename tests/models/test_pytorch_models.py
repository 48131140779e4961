"""Published models through torch.compile and torch.export, against eager PyTorch."""

import lazuli
import pytest
import torch
import transformers
from catalog import MODELS, pretrained, varying_axes
from fine_tuning import fine_tune
from published import LLAMA, build, names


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


@pytest.mark.parametrize("name", names("torch"))
@torch.no_grad()
def test_an_exported_model_agrees_once_it_is_saved(name, tmp_path):
    module, calls = build(name)
    args = tuple(map(torch.from_numpy, calls[0]))
    free = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in varying_axes(calls)]
    exported = torch.export.export(module, args, dynamic_shapes={"args": tuple(free)})
    lazuli.save_program(lazuli.from_exported(exported), args, tmp_path / "model.safetensors")
    program = lazuli.load_program(tmp_path / "model.safetensors")
    for call in calls:
        want = module(*map(torch.from_numpy, call))
        assert MODELS[name].agrees(program(*map(lazuli.tensor, call)).numpy(), want.numpy())


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache):
    model = pretrained(LLAMA, transformers.AutoModelForCausalLM)
    prompt = transformers.AutoTokenizer.from_pretrained(LLAMA)("The history of printing begins", return_tensors="pt")
    settings = dict(prompt, max_new_tokens=16, do_sample=False, cache_implementation=cache)
    want = model.generate(**settings)
    model.forward = torch.compile(model.forward, backend="lazuli", fullgraph=True)
    before = lazuli.counters()["syncs"]
    assert model.generate(**settings).tolist() == want.tolist()
    assert lazuli.counters()["syncs"] - before >= 16


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_fine_tuning_follows_eager_losses(dropout):
    sizes = [(4, 24), (4, 24), (4, 31), (4, 17), (4, 20)]
    options = {"fallback_random": True}
    ours = fine_tune(lambda model: torch.compile(model, backend="lazuli", options=options), sizes, dropout)
    assert ours.losses == pytest.approx(fine_tune(lambda model: model, sizes, dropout).losses, rel=1e-3)
    fallen = {fallback.op for fallback in lazuli.torch_fallbacks(clear=True)}
    assert fallen == ({"aten.native_dropout.default"} if dropout else set())
