"""The embed and generate examples beside the usual ways to run the same models, each in a process of its own.

Times include tokenizing and leave out loading. The peers are warmed up first; lazuli's times include tracing and
planning, and its kernels come from the disk cache. Memory is the process's peak, with malloc on its defaults.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import PEER_TUNING, ROOT, THREADS
from prose import sentences

ENCODER, ONNX_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
DECODER, PROMPT = "openai-community/gpt2", "The history of the printing press begins"
BATCH_SIZES = 1, 4, 8, 16, 32, 64


def sentence_transformers(batch: int) -> Callable[[int], int]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(ENCODER, device="cpu")
    return lambda count: len(model.encode(LINES[:count], batch_size=batch))


def onnxruntime(batch: int) -> Callable[[int], int]:
    import numpy as np
    import onnxruntime as ort
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = ort.InferenceSession(hf_hub_download(ONNX_ENCODER, "onnx/model.onnx"), settings)
    tokenizer = Tokenizer.from_file(hf_hub_download(ONNX_ENCODER, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def encode(count: int) -> int:
        rows = sorted((line.ids for line in tokenizer.encode_batch(LINES[:count])), key=len)  # to pad the least
        vectors = []
        for start in range(0, count, batch):
            group = rows[start : start + batch]
            ids = np.array([row + [0] * (len(group[-1]) - len(row)) for row in group])
            mask = ids != 0
            feed = {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": np.zeros_like(ids)}
            pooled = (session.run(None, feed)[0] * mask[..., None]).sum(1)
            vectors += list(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))
        return len(vectors)

    return encode


def transformers(_: int) -> Callable[[int], int]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(DECODER), AutoModelForCausalLM.from_pretrained(DECODER)

    def generate(count: int) -> int:
        prompt = tokenizer(PROMPT, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=count, do_sample=False)
        return int(tokens.shape[1] - prompt["input_ids"].shape[1])

    return generate


LINES = sentences(1000)
PEERS = {"sentence-transformers": sentence_transformers, "onnxruntime": onnxruntime, "transformers": transformers}


def work(peer: str, batch: int, count: int) -> None:
    run = PEERS[peer](batch)
    run(max(1, count // 10))
    start = time.perf_counter()
    items = run(count)
    print("\n" + json.dumps({"items": items, "seconds": time.perf_counter() - start}), file=sys.stderr)


def measure(command: list[Any], tuning: dict[str, str]) -> tuple[float, float]:
    """Items a second, from the line of statistics that the command prints, and its peak megabytes."""
    with subprocess.Popen(command, env=os.environ | tuning, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        assert child.stderr
        lines = child.stderr.read().decode().splitlines()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("\n".join(lines[-10:]))
    statistics = json.loads(next(line for line in lines if line.startswith('{"items"')))
    return statistics["items"] / statistics["seconds"], usage.ru_maxrss * 1024 / 1e6


def race(title: str, arguments: list[Any], peers: list[str], batches: list[int], count: int) -> None:
    print(f"{title:36}{'a second':>10}{'peak MB':>10}{'lead':>8}")
    runs = [measure([ROOT / "dev", *arguments, "--stats"], {}) for _ in range(3)]
    ours, memory = max(runs)[0], runs[-1][1]
    print(f"{'  lazuli':36}{ours:10.1f}{memory:10.0f}", flush=True)
    for peer in peers:
        commands = {b: [sys.executable, __file__, "--worker", peer, str(b), str(count)] for b in batches}
        tuned, batch = max((measure(command, PEER_TUNING)[0], b) for b, command in commands.items())
        plain, memory = measure(commands[batch], {})
        rate, label = max(tuned, plain), f"{peer}, batch {batch}"
        print(f"  {label:34}{rate:10.1f}{memory:10.0f}{ours / rate:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=["embed", "generate"], help="default: both")
    parser.add_argument("--lines", type=int, default=len(LINES), help="at most the default, %(default)s")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCH_SIZES, help="the peers get their best")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker[0], *map(int, options.worker[1:]))
    if options.model != "generate":
        with tempfile.TemporaryDirectory() as folder:
            text, lines = Path(folder, "prose.txt"), LINES[: options.lines]
            text.write_text("\n".join(lines), "utf-8")
            peers = ["sentence-transformers", "onnxruntime"]
            race("embed, sentences", ["embed", "--vectors", text], peers, options.batches, len(lines))
    if options.model != "embed":
        race(
            "generate, tokens",
            ["generate", f"--tokens={options.tokens}", PROMPT],
            ["transformers"],
            [1],
            options.tokens,
        )


if __name__ == "__main__":
    main()
