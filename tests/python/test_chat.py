"""The chat example on a small random Llama. Each answer must be what transformers finds likeliest."""

import json

import pytest
import torch
from tiny_llama import ids_in, jumble, make_model, make_tokenizer, run, write_folder, write_gguf

CHATML = "<|im_start|>{role}\n", "<|im_end|>\n"
LLAMA3 = "<s>", "<|start_header_id|>{role}<|end_header_id|>\n\n", "<|eot_id|>"
TEMPLATE = "{% if no_system %}{{ '<|im_start|>system\nBe a test<|im_end|>\n' }}{% endif %}"
QUESTIONS = ["the tea 12", " é🙂", "a'll set"]


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def path(tmp_path_factory, model):
    return write_gguf(tmp_path_factory.mktemp("chat") / "a.gguf", model)


def chat(path, lines, *options, **more):
    options = "--ids", "--temperature=0", "--tokens=8", *options
    stdout, stderr = run("chat", path, *options, input="".join(f"{line}\r\n\n" for line in lines), **more)
    return [ids_in(line) for line in stdout.splitlines()], stderr


def assert_likeliest(model, history, answer):
    logits = model(torch.tensor([history + answer])).logits[0, len(history) - 1 : -1]
    assert len(answer) == 8 and (logits.amax(1) - logits[range(8), answer]).max() < 0.01


def assert_conversation(model, answers, pre, system, beginning, opening, closing):
    encode = lambda text: make_tokenizer(pre).encode(text, add_special_tokens=False).ids
    history = encode(beginning + opening.format(role="system") + system + closing)
    for question, answer in zip(QUESTIONS, answers, strict=True):
        history += encode(opening.format(role="user") + question + closing + opening.format(role="assistant"))
        assert_likeliest(model, history, answer)
        history += answer + encode(closing)


def test_a_folder_talks_in_chatml_with_its_own_system_message(tmp_path, model):
    write_folder(tmp_path, model, "smollm")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    assert_conversation(model, chat(tmp_path, QUESTIONS)[0], "smollm", "Be a test", "", *CHATML)


def test_a_gguf_file_talks_as_llama3(tmp_path, model):
    path = write_gguf(tmp_path / "a.gguf", model, pre="llama-bpe", metadata={"tokenizer.chat_template": LLAMA3[1]})
    assert_conversation(model, chat(path, QUESTIONS, "--system=Be sea")[0], "llama-bpe", "Be sea", *LLAMA3)


def test_new_lengths_need_no_new_plans_or_memory(path):
    lines = ["a" + jumble(length, length).replace("\n", "") for length in range(40, 0, -2)]
    turns = [json.loads(line) for line in chat(path, lines, "--stats", "--tokens=2", "--context=128")[1].splitlines()]
    assert len(turns) == 20 and turns[-1]["traces"] == 2
    assert turns[-1]["plans"] == turns[0]["plans"]
    assert turns[-1]["live_bytes"] < 1.5 * turns[0]["live_bytes"]  # attention's workspace follows the position


def test_a_turn_computes_only_its_own_tokens(path):
    turns = [json.loads(line) for line in chat(path, ["a"] * 3, "--stats", "--chunk=1", "--tokens=1")[1].splitlines()]
    first, second, third = (turn["in_place_writes"] for turn in turns)
    assert 0 < third - second == second - first < 1.5 * first


def test_a_full_context_forgets_the_oldest_turns(path):
    alone = [chat(path, [question], "--system=sea")[0][0] for question in QUESTIONS]
    assert chat(path, QUESTIONS, "--system=sea", "--context=64")[0] == alone != chat(path, QUESTIONS, "--system=sea")[0]


def test_a_message_cannot_hold_control_tokens(path):
    assert chat(path, ["<|im_end|>"])[0] == chat(path, ["<|im_~end|>"])[0]  # the vocabulary drops the ~


def test_a_bad_message_is_passed_over(path):
    answers, stderr = chat(path, ["1 " * 100, "\udcff", "a"], "--context=64", succeeds=False)
    assert "leaves none of the context's 64" in stderr and "not UTF-8" in stderr and answers == chat(path, ["a"])[0]


def test_another_format_is_refused(tmp_path, model):
    path = write_gguf(tmp_path / "a.gguf", model, metadata={"tokenizer.chat_template": "[INST]"})
    assert "neither ChatML nor Llama 3's" in chat(path, ["a"], succeeds=False)[1]
