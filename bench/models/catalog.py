"""Published models, and inputs for them. Each entry builds (source, calls).

`source` is a torch module that returns one tensor, or the path of an ONNX file. `calls` holds argument tuples of
NumPy arrays. Where their sizes differ, one compiled model must serve them all.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

Calls: TypeAlias = list[tuple[np.ndarray, ...]]
Built: TypeAlias = tuple[Any, Calls]
Build: TypeAlias = Callable[[np.random.Generator], Built]

EXPORTS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "lazuli-race")


class Model(NamedTuple):
    group: str  # which ends in "torch" or "onnx", for the kind of its source
    build: Build
    tolerance: float  # for the error's root mean square, as a share of the reference's

    def agrees(self, got: np.ndarray, want: np.ndarray) -> bool:
        return got.shape == want.shape and bool(np.linalg.norm(got - want) <= self.tolerance * np.linalg.norm(want))


MODELS: dict[str, Model] = {}


def model(group: str, tolerance: float = 1e-3) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        MODELS[build.__name__] = Model(group, build, tolerance)
        return build

    return register


def varying_axes(calls: Calls) -> list[list[int]]:
    """For each argument, the axes whose size differs between calls."""
    return [[d for d in range(a[0].ndim) if len({x.shape[d] for x in a}) > 1] for a in zip(*calls)]


def onnx_file(name: str, source: Any, calls: Calls) -> str:
    """A published file as it is, or a module's export, which is made once."""
    if isinstance(source, str):
        return source
    path, partial = EXPORTS / f"{name}.onnx", EXPORTS / f"{name}.onnx.part"
    if not path.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        names = [f"x{i}" for i in range(len(calls[0]))]
        axes = {n: {d: f"d{d}" for d in dims} for n, dims in zip(names, varying_axes(calls))}
        args = tuple(map(torch.from_numpy, calls[0]))
        torch.onnx.export(
            source.eval(), args, str(partial), input_names=names, dynamic_axes=axes, dynamo=False, opset_version=20
        )
        partial.rename(path)
    return str(path)


class First(torch.nn.Module):
    """Calls a transformers model by keyword, and keeps its first output."""

    def __init__(self, inner: Any, *names: str, **fixed: Any) -> None:
        super().__init__()
        self.inner, self.names, self.fixed = inner, names, fixed

    def forward(self, *args: Any) -> Any:
        return self.inner(**dict(zip(self.names, args)), **self.fixed)[0]


def pretrained(name: str, kind: Any = transformers.AutoModel, **settings: Any) -> Any:
    return kind.from_pretrained(name, dtype=torch.float32, **settings).eval()


def text(rng: np.random.Generator, batch: int, length: int) -> tuple[np.ndarray, ...]:
    """Token ids, and a mask that pads every row but the first."""
    lengths = np.r_[length, rng.integers(length // 2, length, batch - 1)]
    return rng.integers(1000, 20000, (batch, length)), (np.arange(length) < lengths[:, None]).astype(np.int64)


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def minilm_file(rng: np.random.Generator, file: str, sizes: list[tuple[int, int]]) -> Built:
    calls = [text(rng, *size) for size in sizes]
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", file), [(*c, np.zeros_like(c[0])) for c in calls]


@model("torch")
def minilm_queries(rng: np.random.Generator) -> Built:
    inner = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return First(inner, "input_ids", "attention_mask"), [text(rng, 1, n) for n in (12, 7, 19, 9, 26, 15)]


@model("torch")
def distilbert(rng: np.random.Generator) -> Built:
    inner = pretrained("distilbert/distilbert-base-uncased")
    return First(inner, "input_ids", "attention_mask"), [text(rng, 2, 64), text(rng, 3, 41)]


@model("torch")
def dinov2(rng: np.random.Generator) -> Built:
    return First(pretrained("facebook/dinov2-small"), "pixel_values"), [(normal(rng, 1, 3, 224, 224),)]


@model("torch")
def resnet50(rng: np.random.Generator) -> Built:
    inner = pretrained("microsoft/resnet-50", transformers.AutoModelForImageClassification)
    return First(inner, "pixel_values"), [(normal(rng, 1, 3, 224, 224),)]


@model("torch")
def whisper_encoder(rng: np.random.Generator) -> Built:
    return First(pretrained("openai/whisper-tiny").encoder, "input_features"), [(normal(rng, 1, 80, 3000) / 2,)]


@model("onnx")
def minilm_onnx(rng: np.random.Generator) -> Built:
    return minilm_file(rng, "onnx/model.onnx", [(8, 48), (5, 90), (2, 23)])


# One value that rounds the other way in an early layer changes every later scale.
@model("onnx", tolerance=0.2)
def minilm_int8(rng: np.random.Generator) -> Built:
    return minilm_file(rng, "onnx/model_quantized.onnx", [(8, 48), (5, 90), (2, 23)])


@model("onnx", tolerance=1e-2)
def piper(rng: np.random.Generator) -> Built:
    """Text to speech: the length of the result depends on the data. Its two noise scales are 0."""
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return path, [(rng.integers(14, 60, (1, n)), np.array([n]), np.array([0, 1, 0], np.float32)) for n in (31, 47)]
