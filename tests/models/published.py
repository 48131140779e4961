"""Published models that are checked but not raced. They join the benchmark's catalog."""

import re

import numpy as np
import transformers
from catalog import MODELS, First, model, normal, pretrained, text
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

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
    calls = [(normal(rng, 1, 80, 3000) / 2, *text(rng, 1, length)) for length in (6, 11, 4)]
    return First(inner, "input_features", "decoder_input_ids", "decoder_attention_mask", use_cache=False), calls


def in_transformers(key):
    """The name of one of timm's weights of a ResNet."""
    parts = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    key = re.sub(r"model\.(conv|bn)1", lambda m: f"model.embedder.embedder.{parts[m[1]]}", key)
    key = re.sub(r"model\.layer(\d)", lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers", key)
    key = re.sub(r"\.(conv|bn)(\d)", lambda m: f".layer.{int(m[2]) - 1}.{parts[m[1]]}", key)
    return re.sub(r"downsample\.(\d)", lambda m: f"shortcut.{parts[m[1]]}", key)


@model("checked torch")
def detr(rng):
    """Its backbone is transformers' own ResNet-50 with the published weights, since timm's needs torchvision."""
    name, backbone = "facebook/detr-resnet-50", transformers.ResNetConfig(out_features=["stage4"])
    weights = {in_transformers(key): x for key, x in load_file(hf_hub_download(name, "model.safetensors")).items()}
    config = transformers.DetrConfig.from_pretrained(name)
    config.backbone_config = backbone
    inner, report = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not report["missing_keys"]
    return First(inner.eval(), "pixel_values"), [(normal(rng, 1, 3, 256, 320),)]


@model("checked torch")
def vit(rng):
    inner = pretrained("google/vit-base-patch16-224", transformers.AutoModelForImageClassification)
    return First(inner, "pixel_values"), [(normal(rng, 1, 3, 224, 224),)]


@model("checked torch")
def llama(rng):
    inner = pretrained(LLAMA, transformers.AutoModelForCausalLM)
    calls = [text(rng, *size) for size in ((2, 12), (3, 7), (4, 19))]
    return First(inner, "input_ids", "attention_mask", use_cache=False), calls
