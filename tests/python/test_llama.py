"""The generate example on small random Llamas, against transformers and tokenizers."""

import json

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from tiny_llama import (
    BEGINNING,
    ENDING,
    PRE_TOKENIZERS,
    VOCABULARY,
    ids_in,
    jumble,
    make_model,
    make_tokenizer,
    run,
    write_folder,
    write_gguf,
)

TEXT = jumble(60)
# Errors, as a share of the logits' spread. The caches have 16 bits, and the activations of a product may have 8.
EXACT, ROUNDED = 0.002, 0.05
LLAMA3_ROPE = dict(rope_type="llama3", rope_theta=5e4, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA3_ROPE |= dict(original_max_position_embeddings=32)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    model = make_model()
    return model, write_gguf(tmp_path_factory.mktemp("llama") / "plain.gguf", model)


def assert_agrees(path, model, tolerance, *options, text=TEXT):
    """In the logits after each token of the text, and in its perplexity."""
    saved, tokens = path.parent / "logits.npy", torch.tensor([make_tokenizer().encode(text).ids])
    stdout, _ = run("generate", path, "--perplexity", "-", "--logits", saved, *options, input=text)
    expected = model(tokens, labels=tokens)
    errors = torch.tensor(np.load(saved)) - expected.logits[0, :-1]
    assert errors.square().mean(1).sqrt().max() < tolerance * expected.logits.std()
    assert float(stdout) == pytest.approx(expected.loss.exp().item(), rel=tolerance)


# ---- The model ----


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"])
def test_each_type_gives_the_logits_of_transformers(tmp_path, kind):
    model = make_model(256 if "K" in kind else 64, tie_word_embeddings=True)
    assert_agrees(write_gguf(tmp_path / "a.gguf", model, kind), model, EXACT if kind == "F32" else ROUNDED)


@pytest.mark.parametrize("chunk", [1, 2, 16, 1000])
def test_any_chunks_give_the_logits_of_the_whole(plain, chunk):
    assert_agrees(plain[1], plain[0], EXACT, "--chunk", chunk)


def test_long_chunks_attend_in_bands_to_the_same_logits(plain):
    text = jumble(400)
    assert len(make_tokenizer().encode(text).ids) > 2 * 131
    assert_agrees(plain[1], plain[0], EXACT, "--chunk", 131, text=text)


@pytest.mark.parametrize(
    "settings, metadata",
    [
        (dict(num_key_value_heads=4), {"llama.attention.head_count_kv": None, "llama.attention.key_length": None}),
        (dict(num_key_value_heads=1, head_dim=24, attention_bias=True, mlp_bias=True, tie_word_embeddings=True), {}),
        (dict(rope_parameters=dict(rope_type="default", rope_theta=1e8), rms_norm_eps=0.01), {}),
        (dict(rope_parameters=dict(rope_type="linear", factor=4.0)), {"llama.rope.scaling.factor": 4.0}),
        (dict(rope_parameters=LLAMA3_ROPE), {}),
    ],
)
def test_settings_are_followed_in_both_formats(tmp_path, settings, metadata):
    model, tensors = make_model(**settings), {}
    if settings.get("rope_parameters") is LLAMA3_ROPE:
        divisors = 5e4 ** -(np.arange(0, 16, 2) / 16) / model.model.rotary_emb.inv_freq.numpy()
        tensors["rope_freqs.weight"] = divisors.astype("float32"), None
    assert_agrees(write_gguf(tmp_path / "a.gguf", model, metadata=metadata, tensors=tensors), model, EXACT)
    assert_agrees(write_folder(tmp_path / "folder", model), model, EXACT)


def test_a_split_model_is_opened_by_its_first_part(tmp_path):
    model = make_model()
    write_gguf(tmp_path / "a.gguf", model, split_max_tensors=8)
    first, *_, last = sorted(tmp_path.glob("a-*.gguf"))
    assert_agrees(first, model, EXACT)
    last.unlink()
    assert last.name in run("generate", first, "a", succeeds=False)[1]


def test_quantizing_at_loading_equals_a_quantized_file(tmp_path):
    model = make_model(tie_word_embeddings=True)
    floats = write_gguf(tmp_path / "floats.gguf", model)
    words = {"token_embd.weight": (gguf.quantize(model.lm_head.weight.numpy(), Type.Q8_0), Type.Q8_0)}
    blocks = write_gguf(tmp_path / "blocks.gguf", model, "Q4_0", tensors=words)
    measure = lambda *arguments: run("generate", *arguments, "--perplexity", "-", input=TEXT)[0]
    assert measure(floats, "--quantize", "q4_0") == measure(blocks) != measure(floats)


# ---- Generating ----


def test_greedy_tokens_are_the_likeliest(plain):
    prompt = make_tokenizer().encode(TEXT).ids
    stdout, stderr = run("generate", plain[1], "--ids", "--stats", "--chunk=16", "--tokens=40", "--", TEXT)
    tokens = ids_in(stdout)
    assert tokens[: len(prompt)] == prompt and len(tokens) == len(prompt) + 40 and len(prompt) % 16 > 1
    logits = plain[0](torch.tensor([tokens])).logits[0, len(prompt) - 1 : -1]
    assert (logits.amax(1) - logits[range(40), tokens[-40:]]).max() < 0.01
    assert json.loads(stderr)["traces"] == 3


def test_bench_prints_two_rates(plain):
    rates = json.loads(run("generate", plain[1], "--bench", 20, 3)[0])
    assert list(rates) == ["prompt", "decode"] and min(rates.values()) > 0


def with_fixed_logits(path, logits):
    """A model that gives these logits after any text."""
    model = make_model(num_hidden_layers=1)
    for name, values in model.named_parameters():
        values.fill_("norm" in name or "embed" in name)
    model.lm_head.weight[:, 0] = logits
    return write_gguf(path, model)


@pytest.mark.parametrize(
    "options, weights",
    [
        (["--temperature=1"], [8, 4, 2, 1, 1]),
        (["--temperature=0.5"], [64, 16, 4, 1, 1]),
        (["--top-k=3"], [8, 4, 2, 0, 0]),
        (["--top-p=0.7"], [8, 4, 0, 0, 0]),
        (["--top-k=3", "--top-p=0.55"], [1, 0, 0, 0, 0]),
        (["--temperature=1e-300", "--top-k=9999"], [1, 0, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(tmp_path, options, weights):
    likely, logits = [300, 20, 500, 100, 699], torch.full([VOCABULARY], -100.0)
    logits[likely] = torch.tensor([8.0, 4, 2, 1, 1]).log()
    path = with_fixed_logits(tmp_path / "a.gguf", logits)
    drawn = ids_in(run("generate", path, "--ids", "--tokens=1000", "--seed=1", *options, "")[0])[1:]
    counts, expected = np.array([drawn.count(token) for token in likely]), np.array(weights) / sum(weights) * 1000
    assert counts.sum() == 1000 and (abs(counts - expected) <= 4 * np.sqrt(expected * (1 - expected / 1000))).all()


def test_a_seed_repeats_a_run(plain):
    draw = lambda *seed: run("generate", plain[1], "--ids", "--tokens=20", "--temperature=1", *seed, "a")[0]
    assert draw("--seed=5") == draw("--seed=5")
    assert len({draw("--seed=5"), draw("--seed=6"), draw(), draw()}) == 4


@pytest.mark.parametrize("ending", [ENDING, make_tokenizer().token_to_id("<|eot_id|>")])
def test_an_ending_stops_the_text(tmp_path, ending):
    path = with_fixed_logits(tmp_path / "a.gguf", torch.eye(VOCABULARY)[ending])
    assert ids_in(run("generate", path, "--ids", "")[0]) == [BEGINNING, ending]


# ---- The tokenizer ----


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_tokens_are_those_of_tokenizers(tmp_path, pre):
    model, tokenizer = make_model(num_hidden_layers=1, max_position_embeddings=100_000), make_tokenizer(pre)
    text = f"{jumble(20_000, 1000)}  </s>unmerged<s> é><s> é<|im_end|> t~he {'tea' * 10_000}\n "
    for path in write_gguf(tmp_path / "a.gguf", model, pre=pre), write_folder(tmp_path / "folder", model, pre):
        assert ids_in(run("generate", path, "--ids", "--tokens=0", "--", text)[0]) == tokenizer.encode(text).ids
    printed = run("generate", path, "--tokens=0", "--", text)[0]
    assert printed == text.replace("</s>", "").replace("<s> é<|im_end|>", " é").replace("~", "") + "\n"


@pytest.mark.parametrize("pre, adds", [("gpt-2", True), ("llama-bpe", False)])
def test_the_file_says_whether_a_beginning_is_added(tmp_path, pre, adds):
    path = write_gguf(tmp_path / "a.gguf", make_model(), pre=pre, metadata={"tokenizer.ggml.add_bos_token": adds})
    encode = lambda text: ids_in(run("generate", path, "--ids", "--tokens=0", text)[0])
    assert encode("<s>a") == [BEGINNING] * (not adds) + encode("a") == [BEGINNING, make_tokenizer().token_to_id("a")]


# ---- Bad files and options ----

BAD_METADATA = {
    "'general.architecture' is mamba": {"general.architecture": "mamba"},
    "'tokenizer.ggml.pre' is tekken": {"tokenizer.ggml.pre": "tekken"},
    "'tokenizer.ggml.model' is llama": {"tokenizer.ggml.model": "llama"},
    "'tokenizer.ggml.merges' is missing": {"tokenizer.ggml.merges": None},
    "'tokenizer.ggml.tokens' is missing or of the wrong type": {"tokenizer.ggml.tokens": [1, 2]},
    "token 0 is not UTF-8": {"tokenizer.ggml.tokens": [b"\xff"]},
    "'llama.block_count' is missing": {"llama.block_count": None},
    "lacks the tensor 'blk.999999.attn_norm.weight'": {"llama.block_count": 10**6},
    "'llama.attention.head_count_kv' is missing or out of range": {"llama.attention.head_count_kv": 0},
    "3 heads of keys do not divide its 4": {"llama.attention.head_count_kv": 3},
    "of 'blk.0.ffn_gate.weight' is 128, and the model's settings make it 96": {"llama.feed_forward_length": 96},
    "'llama.rope.freq_base' is missing or out of range": {"llama.rope.freq_base": float("nan")},
    "cannot rotate 18": {"llama.rope.dimension_count": 18},
    "by 'yarn'": {"llama.rope.scaling.type": "yarn"},
    "mixture of experts": {"llama.expert_count": 8},
}
BAD_TENSORS = {
    "lacks the tensor 'blk.1.ffn_up.weight'": {"blk.1.ffn_up.weight": None},
    "cannot unpack IQ4_NL": {"token_embd.weight": (np.zeros((VOCABULARY, 36), "uint8"), Type.IQ4_NL)},
    "'output_norm.weight' has 2 dimensions": {"output_norm.weight": (np.ones((1, 64), "float32"), None)},
}


@pytest.mark.parametrize("words", [*BAD_METADATA, *BAD_TENSORS])
def test_a_bad_model_is_explained(tmp_path, plain, words):
    changes = dict(metadata=BAD_METADATA.get(words, {}), tensors=BAD_TENSORS.get(words, {}))
    stdout, stderr = run("generate", write_gguf(tmp_path / "a.gguf", plain[0], **changes), "a", succeeds=False)
    assert words in stderr and not stdout


def test_a_bad_path_is_explained(tmp_path, plain):
    (tmp_path / "short.gguf").write_bytes(plain[1].read_bytes()[:-1000])
    write_folder(tmp_path / "folder", plain[0]).joinpath("tokenizer.json").write_text('{"model": {"type": "Unigram"}}')
    for name, words in [
        ("short.gguf", "cut short"),
        ("absent.gguf", "No such file"),
        ("folder/model.safetensors", "is not a GGUF file"),
        ("folder", "needs byte-level BPE"),
        (".", "config.json"),
    ]:
        assert words in run("generate", tmp_path / name, "a", succeeds=False)[1]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("--temperature=-1 a", "--temperature needs a number of at least 0"),
        ("--temperature=nan a", "--temperature needs"),
        ("--top-p=0 a", "--top-p needs a number above 0 and at most 1"),
        ("--top-k=few a", "--top-k needs a whole number"),
        ("--seed=-1 a", "--seed needs a whole number"),
        ("--chunk=0 a", "--chunk needs a whole number of at least 1"),
        ("--quantize=q4_k a", "--quantize needs q8_0"),
        ("--context=5000 a", "more than the model's 4096"),
        ("--context=50 a", "1 tokens and 100 more do not fit the model's 50"),
        ("--bench 4000 100", "4100 tokens do not fit"),
        ("--bench 10", "usage: generate"),
        ("--logits=x.npy a", "usage: generate"),
        ("--perplexity=-", "fewer than two tokens"),
    ],
)
def test_bad_options_are_explained(plain, arguments, words):
    stdout, stderr = run("generate", plain[1], *arguments.split(), succeeds=False)
    assert words in stderr and not stdout
