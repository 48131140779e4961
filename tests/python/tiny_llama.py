"""Small random Llamas and tokenizers, as transformers' objects and as the GGUF files that say the same."""

import functools
import json
import random
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

EXAMPLES = Path(__file__).resolve().parents[2] / "build/examples"
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
BEGINNING, ENDING, VOCABULARY = 0, 1, 700

PIECES = [
    *" \n\r\t'.!aest12",
    "  ",
    "'ll",
    "'RE",
    "'S",
    "'ſ",
    "the",
    "é",
    "東",
    "½",
    "🙂",
    "\u00a0",
    "\u2028",
    "\x1c",
    "\x85",
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def run(program, model, *arguments, succeeds=True, input=""):
    command = [EXAMPLES / program, "--model", model, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, input=input.encode(errors="surrogateescape"))
    assert done.returncode in ([0] if succeeds else [1, 2]), done.stderr.decode()
    return done.stdout.decode(errors="replace"), done.stderr.decode()


def ids_in(line):
    return list(map(int, line.split()))


def jumble(count, seed=0):
    return "".join(random.Random(seed).choices(PIECES, k=count))


def byte_level(splits):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splits)


def split_by(pattern):
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level(False)])


PRE_TOKENIZERS = {
    "gpt-2": byte_level(True),
    "smollm": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level(True)]),
    "llama-bpe": split_by(LLAMA3_WORDS),
    "qwen2": split_by(LLAMA3_WORDS.replace("{1,3}", "")),
}


@functools.cache
def make_tokenizer(pre="gpt-2"):
    """Its merges cross the ends of words, so a wrong split gives other tokens. It lacks the byte of "~"."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(False), decoders.ByteLevel()
    alphabet = sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"~"})
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 2, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([jumble(50, seed) for seed in range(300)], trainer)
    described = json.loads(tokenizer.to_str())
    described["model"]["vocab"]["unmerged"] = VOCABULARY - 2
    described["model"]["ignore_merges"] = pre == "llama-bpe"
    tokenizer = Tokenizer.from_str(json.dumps(described))
    tokenizer.add_tokens([AddedToken("<s> é>", normalized=False)])
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[pre]
    if pre == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BEGINNING)])
    return tokenizer


def make_model(width=64, **settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = dict(hidden_size=width, intermediate_size=2 * width, num_hidden_layers=2, vocab_size=VOCABULARY)
    sizes |= dict(num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=4096)
    model = LlamaForCausalLM(LlamaConfig(**sizes | settings, bos_token_id=BEGINNING, eos_token_id=ENDING))
    generator = torch.Generator().manual_seed(0)
    for name, values in model.requires_grad_(False).named_parameters():
        values.normal_(1 if "norm" in name else 0, values.shape[-1] ** -0.5, generator=generator)
    return model.eval()


def write_folder(path, model, pre="gpt-2"):
    model.save_pretrained(path)
    make_tokenizer(pre).save(str(path / "tokenizer.json"))
    return path


def blocks_like(values, kind):
    """The gguf package cannot make blocks of 256, so those are random, with scales that keep the values small."""
    elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if elements < 256:
        return gguf.quantize(values, kind)
    blocks = np.random.default_rng(int(abs(values[0, 0]) * 1e9)).integers(
        0, 256, (values.size // 256, block_bytes), "uint8"
    )
    start, scales = {"Q4_K": (0, [2e-4, 15e-4]), "Q5_K": (0, [1e-4, 15e-4]), "Q6_K": (208, [4e-5])}[kind.name]
    blocks[:, start : start + 2 * len(scales)] = np.array(scales, "float16").view("uint8")
    return blocks.reshape(len(values), -1)


def write_gguf(path, model, kind="F32", pre="gpt-2", metadata=(), tensors=(), **options):
    """Also gives the model the file's values. `metadata` and `tensors` replace entries, or with None drop them."""
    config, described = model.config, json.loads(make_tokenizer(pre).to_str())
    entries = {
        "llama.context_length": config.max_position_embeddings,
        "llama.embedding_length": config.hidden_size,
        "llama.block_count": config.num_hidden_layers,
        "llama.feed_forward_length": config.intermediate_size,
        "llama.attention.head_count": config.num_attention_heads,
        "llama.attention.head_count_kv": config.num_key_value_heads,
        "llama.attention.key_length": config.head_dim,
        "llama.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "llama.rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [make_tokenizer(pre).id_to_token(i) for i in range(VOCABULARY)],
        "tokenizer.ggml.token_type": [3] * len(CONTROLS) + [1] * (VOCABULARY - len(CONTROLS) - 1) + [4],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in described["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": BEGINNING,
        "tokenizer.ggml.eos_token_id": ENDING,
    } | dict(metadata)
    writer = gguf.GGUFWriter(path, entries.pop("general.architecture", "llama"), **options)
    for key, value in entries.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    names, stored = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), {}
    for key, parameter in model.named_parameters():
        rows = parameter.numpy()
        if rows.ndim == 2:
            rows = blocks_like(rows.copy(), Type[kind])
            parameter.copy_(torch.tensor(gguf.dequantize(rows, Type[kind])))
        if "q_proj" in key or "k_proj" in key:  # GGUF rotates adjacent pairs, and transformers halves
            rows = rows.reshape(-1, 2, config.head_dim // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
        stored[names.get_name(key, (".weight", ".bias"))] = rows, Type[kind] if rows.ndim == 2 else None
    for name, entry in (stored | dict(tensors)).items():
        if entry is not None:
            writer.add_tensor(name, entry[0], raw_dtype=entry[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
