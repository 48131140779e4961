"""The embed and generate examples against sentence-transformers and transformers."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"

AWKWARD_LINES = [
    "Le garçon a déjà mangé sa crème brûlée à Besançon.",
    "Cafe\u0301 with a combining accent, İstanbul, STRAẞE, Ångström and ǅ",
    "ΟΔΥΣΣΕΥΣ και Πηνελόπη; Привет, мир! Ёлка",
    "今天的天气很好，我们去公园散步。",
    "東京タワーへ行きました。ガギグ and 𠀋",
    "한국어 문장은 자모로 분해됩니다",
    "مرحباً بالعالم، שָׁלוֹם, नमस्ते दुनिया, สวัสดี",
    "con\x07trol\x1b charac\x7fters, zero\u200bwidth, soft\u00adhyphen, form\x0cfeed, next\x85line, \ufffd \ue000",
    "tabs\tand\u00a0other\u2003spaces\u3000and\u2028separators",
    "emoji 🙂👍🏽, symbols €5 ± 3 × 2 © and “quotes” — dashes… $a+b<c^d`e|f~",
    "special tokens[SEP]stay whole, like [MASK] and [UNK], but not [mask]",
    "a" * 100 + " " + "b" * 101 + " pneumonoultramicroscopicsilicovolcanoconiosis",
    "",
    "   ",
    "An over-long line goes on and on, unbelievably. " * 2000,
    "word " * 253 + "unaffable",
    "word " * 253 + "unaffable🙂",
]
PROMPTS = [
    "The history of the printing press begins",
    "def fibonacci(n):\n    if n <= 1:\n",
    "It's 3:45pm,  and they'll say “déjà vu” in 東京",
]


def dev(*arguments, succeeds=True, **options):
    done = subprocess.run([ROOT / "dev", *arguments], capture_output=True, **options)
    assert (done.returncode == 0) == succeeds, done.stderr.decode()
    return done.stdout.decode(errors="replace"), done.stderr.decode()


def statistics(stderr):
    return json.loads(stderr.splitlines()[-1])


@pytest.fixture(scope="module")
def encoder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(ENCODER, device="cpu")


@pytest.fixture(scope="module")
def prose():
    return subprocess.check_output([sys.executable, ROOT / "bench/prose.py", "600"], encoding="utf-8").splitlines()


def embed(lines):
    stdout, stderr = dev("embed", "--vectors", "--stats", "-", input="".join(f"{line}\n" for line in lines).encode())
    return np.loadtxt(stdout.splitlines(), ndmin=2), statistics(stderr)


def test_embed_agrees_with_sentence_transformers(encoder, prose):
    lines = prose[:150] + AWKWARD_LINES + prose[150:300]
    np.testing.assert_allclose(embed(lines)[0], encoder.encode(lines), rtol=0, atol=1e-4)


def test_the_saved_embedding_model_runs_elsewhere_on_other_lengths(encoder, prose, tmp_path):
    saved, given, taken = tmp_path / "model.safetensors", tmp_path / "in.safetensors", tmp_path / "out.npy"
    lines = prose[:7]
    stdout, _ = dev("embed", "--vectors", "--save", saved, "-", input="".join(f"{line}\n" for line in lines).encode())
    tokens = encoder.tokenizer(lines)["input_ids"]
    sizes = np.array([[len(row)] for row in tokens])
    arguments = [np.concatenate(tokens), np.concatenate([np.arange(len(row)) for row in tokens])]
    save_file({f"{i}.{k}": v for i in (0, 1) for k, v in (("values", arguments[i]), ("sizes", sizes))}, given)
    dev("lazuli", "run", saved, given, "--output", taken)
    np.testing.assert_allclose(np.load(taken), np.loadtxt(stdout.splitlines()), rtol=0, atol=1e-6)


def test_embed_stops_tracing_and_planning(prose):
    (_, half), (_, whole) = embed(prose[:300]), embed(prose)
    assert whole["syncs"] > half["syncs"] or whole["kernels"] > half["kernels"]
    assert whole["traces"] == half["traces"] <= 2
    assert whole["plans"] <= half["plans"] + 1  # the last, short batch may be planned apart


@pytest.mark.parametrize("start, end, last", [("\ufeff", "\r\n", "\r\n"), ("", "\r", "")])
def test_embed_takes_any_line_ends_and_a_relative_path(encoder, tmp_path, start, end, last):
    lines = ["The first line.", "", "Déjà vu"]
    (tmp_path / "my text.txt").write_bytes((start + end.join(lines) + last).encode())
    stdout, stderr = dev("embed", "my text.txt", "--vectors", cwd=tmp_path)
    np.testing.assert_allclose(np.loadtxt(stdout.splitlines()), encoder.encode(lines), rtol=0, atol=1e-4)
    assert "embedded" not in stderr


def test_embed_prints_the_nearest_neighbours(encoder, prose):
    lines = [line for line in prose if len(line) <= 100][:270]
    assert len(lines) > 256  # more than one block of queries
    stdout, _ = dev("embed", "--neighbours=2", "-", input="\n\n".join(lines).encode())
    vectors, printed = encoder.encode(lines), stdout.splitlines()
    similarity = vectors @ vectors.T - 3 * np.eye(len(lines))
    assert printed[::3] == lines
    for rank in 1, 2:
        scores, names = zip(*(row.split(maxsplit=1) for row in printed[rank::3]))
        expected = np.sort(similarity)[:, -rank]
        np.testing.assert_allclose(np.array(scores, float), expected, atol=6e-4)
        np.testing.assert_allclose([similarity[i, lines.index(n)] for i, n in enumerate(names)], expected, atol=1e-4)


def test_embed_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    subprocess.run(
        [ROOT / "dev", "embed", "-"], input=b"one\ntwo\n", stdout=subprocess.PIPE, stderr=terminal, check=True
    )
    assert b"embedded 0 of 2 lines" in os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)


@pytest.mark.parametrize(
    "arguments, contents, message",
    [
        (["text"], "fine\ncafé\n".encode("latin-1"), "text: line 2 is not UTF-8"),
        (["text"], "one\ntwo\n".encode("utf-16-le"), "text: line 1 is not UTF-8"),
        (["text"], b"alone\n\n", "at least two lines"),
        (["absent"], b"", "absent: No such file"),
        (["text", "--neighbours", "few"], b"", "whole number"),
        ([], b"", "usage: embed"),
        (["text"], b"one\ntwo\n", "config.json"),
    ],
)
def test_embed_names_what_is_wrong(tmp_path, arguments, contents, message):
    (tmp_path / "text").write_bytes(contents)
    stdout, stderr = dev("embed", "--model", ".", *arguments, succeeds=False, cwd=tmp_path)
    assert message in stderr and not stdout


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(DECODER)


@pytest.fixture(scope="module")
def decoder():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(DECODER)


def generate(prompt, tokens):
    stdout, stderr = dev("generate", "--ids", "--stats", f"--tokens={tokens}", "--", prompt)
    return list(map(int, stdout.split())), statistics(stderr)


@pytest.mark.parametrize("prompt", PROMPTS)
def test_generate_gives_the_tokens_of_transformers(tokenizer, decoder, prompt):
    expected = decoder.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=100, do_sample=False)
    assert generate(prompt, 100)[0] == expected[0].tolist()


def test_generate_stops_planning_and_compiling(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZULI_JIT", "always")
    counts = []
    for tokens in 5, 70:
        monkeypatch.setenv("LAZULI_CACHE", str(tmp_path / str(tokens)))
        counts.append(generate(PROMPTS[0], tokens)[1])
    few, many = ({name: count[name] for name in ("traces", "plans", "compiles")} for count in counts)
    assert counts[1]["items"] == 70 and counts[1]["in_place_writes"] >= 70 * 2 * 12
    assert few == many and many["traces"] == 2 and many["compiles"] > 0


def test_generate_tokenizes_as_transformers_does(tokenizer):
    edges = "I'M we've 'tis ''s x'llama   two  \n\n spaces\t\ttabs 1234567 ½Ⅷ a1b2 \x1c <|endoftext|> !<|endoftext|>  "
    text = "\r\n".join([*AWKWARD_LINES[:12], edges])
    assert generate(text, 0)[0] == tokenizer(text)["input_ids"]
    assert dev("generate", "--tokens=0", text)[0] == text.replace("<|endoftext|>", "") + "\n"


def test_generate_refuses_a_prompt_that_does_not_fit():
    stdout, stderr = dev("generate", "word " * 1000, succeeds=False)
    assert "1001 tokens and 100 more do not fit the model's 1024" in stderr and not stdout
