"""Published models that are checked but not raced. They join the benchmark's catalog."""

import numpy as np
import transformers
from catalog import MODELS, First, model, normal, pretrained, text

LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"


def names(kind):
    """Those whose source is a "torch" module, or an "onnx" file."""
    return [name for name, entry in MODELS.items() if entry.group.endswith(kind)]


def build(name):
    return MODELS[name].build(np.random.default_rng(0))


@model("checked torch")
def t5(rng):
    inner = pretrained("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM)
    calls = [(*text(rng, *size), text(rng, *size)[0]) for size in ((2, 17), (3, 9), (4, 22))]
    return First(inner, "input_ids", "attention_mask", "decoder_input_ids", use_cache=False), calls


@model("checked torch")
def whisper(rng):
    inner = pretrained("openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq)
    calls = [(normal(rng, 1, 80, 3000) / 2, text(rng, 1, length)[0]) for length in (6, 11, 4)]
    return First(inner, "input_features", "decoder_input_ids", use_cache=False), calls


@model("checked torch")
def detr(rng):
    inner = pretrained("facebook/detr-resnet-50", transformers.AutoModelForObjectDetection)
    return First(inner, "pixel_values"), [(normal(rng, 1, 3, 256, 320),)]


@model("checked torch")
def vit(rng):
    inner = pretrained("google/vit-base-patch16-224", transformers.AutoModelForImageClassification)
    return First(inner, "pixel_values"), [(normal(rng, 1, 3, 224, 224),)]


@model("checked torch")
def llama(rng):
    inner = pretrained(LLAMA, transformers.AutoModelForCausalLM)
    calls = [text(rng, *size) for size in ((2, 12), (3, 7), (4, 19))]
    return First(inner, "input_ids", "attention_mask", use_cache=False), calls
