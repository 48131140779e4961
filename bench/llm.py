"""`./dev generate` beside llama.cpp, on the same GGUF files of SmolLM2-135M-Instruct.

Speeds are tokens a second, the best of five runs, for a prompt of 256 tokens and then 64 single tokens. Perplexity is
that of a page of prose, and the run fails if it is 2 percent off. With --start it measures instead the time from
opening a file to its first token, and the peak memory after prompts of twenty lengths. Both sides leave out what their
process takes to start and to load its libraries.

The files are made once, in the user's cache folder.
The peer is llama-cpp-python, built from source so that it uses this CPU's instructions.
"""

import argparse
import ctypes
import json
import math
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import snapshot_download
from measure import ROOT, THREADS, geometric_mean

FILES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "lazuli-race")
MODEL, KINDS = "HuggingFaceTB/SmolLM2-135M-Instruct", ["BF16", "Q8_0", "Q4_0", "Q4_K_M"]
PROMPT, DECODE = 256, 64
PROMPT_LENGTHS = range(3, 83, 4)  # twenty, which with their answers fit the context
PERPLEXITY_TOLERANCE = 0.02
CONTROL_TOKEN, NORMAL_TOKEN = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL


def convert(path: Path) -> None:
    from safetensors.torch import load_file

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    config, tokenizer = (json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    out.add_token_types([CONTROL_TOKEN if i in special else NORMAL_TOKEN for i in range(len(vocabulary))])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    bf16 = gguf.GGMLQuantizationType.BF16
    for key, weight in load_file(folder / "model.safetensors").items():
        values, name = weight.float().numpy(), names.get_name(key, try_suffixes=(".weight",))
        assert name, key
        if count := heads.get(key.split(".")[-2]):  # GGUF rotates adjacent pairs, and transformers halves
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 1:
            out.add_tensor(name, values)
        else:
            out.add_tensor(name, gguf.quants.quantize(values, bf16), raw_dtype=bf16)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def model_file(kind: str) -> str:
    path, part = FILES / f"smollm2-{kind}.gguf", FILES / f"{kind}.part"
    if path.exists():
        return str(path)
    FILES.mkdir(parents=True, exist_ok=True)
    if kind == "BF16":
        convert(part)
    else:
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(model_file("BF16").encode(), bytes(part), ctypes.byref(settings)):
            sys.exit(f"could not make {path}")
    return str(part.rename(path))


def peer(path: str, **more: Any) -> llama_cpp.Llama:
    return llama_cpp.Llama(path, n_ctx=1024, n_threads=THREADS, n_threads_batch=THREADS, verbose=False, **more)


def peer_speed(path: str) -> dict[str, float]:
    """With its flash attention and without, whichever is faster."""
    best = {"prompt": 0.0, "decode": 0.0}
    for flash in (True, False):
        model = peer(path, flash_attn=flash)
        for _ in range(5):
            model.reset()
            start = time.perf_counter()
            model.eval(list(range(100, 100 + PROMPT)))
            middle = time.perf_counter()
            for token in range(DECODE):
                model.eval([100 + token])
            rates = {"prompt": PROMPT / (middle - start), "decode": DECODE / (time.perf_counter() - middle)}
            best = {phase: max(best[phase], rates[phase]) for phase in best}
    return best


def peer_perplexity(path: str, text: Path) -> float:
    model = peer(path, logits_all=True)
    tokens = model.tokenize(text.read_bytes(), add_bos=False)
    model.eval(tokens)
    logits = model.scores[: len(tokens) - 1].astype("float64")
    return math.exp(np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]))


def ours(path: str, *arguments: object) -> Any:
    command = [str(part) for part in (ROOT / "dev", "generate", "--model", path, *arguments)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def resident_megabytes(field: str, status: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", status)
    assert found
    return int(found[1]) / 1024


def peer_start(path: str) -> tuple[float, float]:
    """Seconds to the first token, and megabytes at the peak. It needs a new process."""
    before, start = resident_megabytes("VmRSS", Path("/proc/self/status").read_text()), time.perf_counter()
    model = peer(path, flash_attn=True)
    model.eval(model.tokenize(b"Once upon a time"))
    seconds = time.perf_counter() - start
    for length in PROMPT_LENGTHS:
        model.eval(list(range(100, 100 + length)))
    return seconds, resident_megabytes("VmHWM", Path("/proc/self/status").read_text()) - before


def seconds_of_generate(*arguments: str, **environment: str) -> float:
    start = time.perf_counter()
    command = [str(ROOT / "build/examples/generate"), *arguments]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def our_first_token(path: str, cache: str, jit: str = "auto") -> float:
    starting = min(seconds_of_generate("--help") for _ in range(3))
    arguments = ["--model", path, "--tokens", "1", "Once upon a time"]
    return seconds_of_generate(*arguments, LAZULI_CACHE=cache, LAZULI_JIT=jit) - starting


def our_resting_megabytes() -> float:
    """With a pipe for a model, the process waits at its first read."""
    command = [str(ROOT / "build/examples/chat"), "--model", "/dev/stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as chat:
        time.sleep(0.5)
        return resident_megabytes("VmRSS", Path(f"/proc/{chat.pid}/status").read_text())


def our_peak(path: str) -> float:
    """The chat's template adds about ten tokens to each turn."""
    command = [str(ROOT / "build/examples/chat"), "--model", path, "--tokens", "1", "--context", "1024"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        assert chat.stdin and chat.stdout
        for length in PROMPT_LENGTHS:
            print(" the" * max(length - 10, 1), file=chat.stdin, flush=True)
            chat.stdout.readline()
        return resident_megabytes("VmHWM", Path(f"/proc/{chat.pid}/status").read_text())


def compare_starts(kinds: list[str]) -> None:
    for kind in kinds:
        path, theirs = model_file(kind), []
        for _ in range(3):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                theirs.append(process.submit(peer_start, path).result())
        with tempfile.TemporaryDirectory() as cache:
            cold = our_first_token(path, cache)
            our_first_token(path, cache, "always")
            later = [our_first_token(path, cache) for _ in range(3)]
        seconds, megabytes = min(theirs)
        print(
            f"{kind:8} first token {min(later):.3f} s, or {cold:.2f} with no kernels cached, against {seconds:.3f};",
            f"peak {our_peak(path) - our_resting_megabytes():.0f} MB against {megabytes:.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=f"default: {' '.join(KINDS)}")
    parser.add_argument(
        "--need",
        nargs=2,
        type=float,
        metavar=("PROMPT", "DECODE"),
        help="fail below these mean leads, or behind on any file",
    )
    parser.add_argument("--start", action="store_true", help="measure the first token and the peak memory")
    options = parser.parse_args()
    if options.start:
        return compare_starts(options.kinds)
    leads: dict[str, list[float]] = {"prompt": [], "decode": []}
    is_right = True
    for kind in options.kinds:
        path, text = model_file(kind), FILES / "prose.txt"
        text.write_text(" ".join(topics["objects"].split())[:2400])
        theirs, mine = peer_speed(path), ours(path, "--bench", PROMPT, DECODE)
        want, got = peer_perplexity(path, text), ours(path, "--perplexity", text)
        is_right &= abs(got / want - 1) < PERPLEXITY_TOLERANCE
        for phase in leads:
            leads[phase].append(mine[phase] / theirs[phase])
        print(
            f"{kind:8}",
            *(f"{p} {mine[p]:6.0f} against {theirs[p]:5.0f}, " for p in leads),
            f"perplexity {got:.2f} against {want:.2f}",
            flush=True,
        )
    means = [geometric_mean(values) for values in leads.values()]
    worst = min(min(values) for values in leads.values())
    print(
        f"lead over llama.cpp: prompt {means[0]:.2f}, decode {means[1]:.2f}, worst {worst:.2f}; "
        f"perplexity {'agrees' if is_right else 'differs'}"
    )
    falls_short = options.need and (worst < 1 or any(mean < need for mean, need in zip(means, options.need)))
    sys.exit(1 if falls_short or not is_right else 0)


if __name__ == "__main__":
    main()
