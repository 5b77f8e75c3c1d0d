"""What `propane eval` scores, against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from chats import WITH_TOOLS, chat, write_rows
from families import greedy, random_model, their_logits, token_file
from program import FP32, Propane
from test_generation import save_chatter

DEVICES = [FP32, ("--device", "emu"), ("--device", "emu", "--plan", "minimal")]


def half_guessed(model, starts: list[list[int]], length: int) -> list[list[int]]:
    """Each further token is a poor choice, or else the model's first by more than fp16 rounds."""
    ids = torch.tensor(starts)
    while ids.shape[1] < length:
        with torch.no_grad():
            best = model(ids, logits_to_keep=1).logits[:, -1].topk(40)
        is_clear = (best.values[:, 0] - best.values[:, 1] > 0.2) & (ids.shape[1] % 3 > 0)
        chosen = torch.where(is_clear, best.indices[:, 0], best.indices[:, -1])
        ids = torch.cat([ids, chosen[:, None]], dim=1)
    return ids.tolist()


def hits(model, ids: list[int]) -> list[bool]:
    return (their_logits(model, ids)[:-1].argmax(-1) == ids[1:]).tolist()


# The larger vocabulary takes several tiles on the engine, and several chunks on the host.
@pytest.mark.parametrize("vocabulary", [300, 33000])
def test_token_accuracy(propane: Propane, tmp_path: Path, vocabulary: int):
    model = random_model("llama2", vocab_size=vocabulary, eos_token_id=None)
    model.save_pretrained(tmp_path / "model")
    rows = half_guessed(model, [[start] for start in range(20, 35)], 24)
    first = rows[0]
    # Rows that begin alike share their tokens, and each still counts.
    rows += [first, *half_guessed(model, [[*first[:9], 7]], 20)]
    data = [{"input_ids": ids, "labels": [-100] * 4 + ids[4:]} for ids in rows]
    ragged = [hit for ids in rows for hit in hits(model, ids)[3:]]

    for path, flags, want in [
        (write_rows(tmp_path / "rows.jsonl", data), (), ragged),
        (token_file(tmp_path, first), ("--seq-len", 23), hits(model, first)),
    ]:
        assert 0.2 < np.mean(want) < 0.8
        for device in DEVICES:
            ours = propane.json(
                "eval", "--model", tmp_path / "model", "--data", path, *flags, *device
            )
            assert ours["tokens"] == len(want)
            assert ours["token_accuracy"] == pytest.approx(np.mean(want), abs=1e-9)


def replies_to(propane: Propane, model: Path, data: Path, *flags: object):
    out = data.with_name("replies.out")
    command = ("eval", "--model", model, "--data", data, "--generate", "--replies", out)
    result = propane.json(*command, "--overwrite", *flags)
    return result, [json.loads(line) for line in out.read_text().splitlines()]


def test_exact_match_is_of_transformers_greedy_replies(propane: Propane, tmp_path: Path):
    tokenizer, model = save_chatter(tmp_path, "llama3.jinja")
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "temperature": 5}')
    asked = [
        chat(("user", "One")),
        chat(("system", "Be brief."), ("user", "Two")),
        chat(("user", "a"), ("assistant", "b"), ("user", "Three")),
    ]
    prompts = [
        tokenizer.apply_chat_template(row["messages"], add_generation_prompt=True)["input_ids"]
        for row in asked
    ]
    one, two, three = (tokenizer.decode(greedy(model, ids, 6)) for ids in prompts)
    later = chat(("assistant", f" {three}\n"), ("user", "Left over"))["messages"]
    ids = tokenizer.encode(one, add_special_tokens=False)
    cases = [
        ({"prompt": "One", "completion": one}, one, True),
        ({"prompt": "One", "completion": one[:-1]}, one, False),
        ({"prompt": "One", "completion": one.upper()}, one, False),
        ({"system": "Be brief.", "question": "Two", "answer": f"<think>?</think>{two}"}, two, True),
        ({"messages": asked[2]["messages"] + later}, three, True),
        ({"input_ids": prompts[0] + ids, "labels": [-100] * len(prompts[0]) + ids}, one, True),
    ]
    data = write_rows(tmp_path / "rows.jsonl", [row for row, _, _ in cases])
    result, rows = replies_to(propane, tmp_path, data, "--max-tokens", 6, "--batch-size", 4)
    assert [(row["reply"], row["match"]) for row in rows] == [case[1:] for case in cases]
    assert [row["prompt"] for row in rows] == ["One"] * 3 + ["Two", "Three", None]
    assert (result["exact_match"], result["replies"]) == (4 / 6, 6)
    plain = propane.json("eval", "--model", tmp_path, "--data", data, "--batch-size", 4)
    assert result["loss"] == plain["loss"]


def test_a_call_of_a_tool_is_expected_as_the_template_writes_it(propane: Propane, tmp_path: Path):
    tokenizer, _ = save_chatter(tmp_path, "qwen2_5.jinja")
    asked, called = ({"messages": WITH_TOOLS["messages"][:n]} for n in (1, 2))
    start = tokenizer.apply_chat_template(
        asked["messages"], tokenize=False, add_generation_prompt=True
    )
    whole = tokenizer.apply_chat_template(called["messages"], tokenize=False)
    data = write_rows(tmp_path / "rows.jsonl", [called])
    _, rows = replies_to(propane, tmp_path, data, "--max-tokens", 1)
    assert start + rows[0]["expected"] + "<|im_end|>\n" == whole
