"""Prints the folder that holds a Hugging Face model's weights and vocabulary, downloading them the first time."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

FILES = {
    "sentence-transformers/all-MiniLM-L6-v2": ["config.json", "sentence_bert_config.json", "vocab.txt"],
    "openai-community/gpt2": ["config.json", "vocab.json", "merges.txt"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["config.json", "tokenizer.json", "tokenizer_config.json"],
}


def fetch(model: str) -> Path:
    names = [*FILES[model], "model.safetensors"]
    paths = [try_to_load_from_cache(model, name) for name in names]
    if not all(isinstance(path, str) for path in paths):
        paths = [hf_hub_download(model, name) for name in names]
    return Path(paths[0]).parent


if __name__ == "__main__":
    try:
        print(fetch(sys.argv[1]))
    except Exception as error:
        sys.exit(f"cannot download {sys.argv[1]}: {error}\nIf you have a copy, name its folder with --model DIR.")
