"""Chats, and the comparison of propane's rows with those of apply_chat_template."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any


def chat(*turns: tuple[str, str]) -> dict[str, Any]:
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


PLAIN = [
    chat(("user", "What is 2+2?"), ("assistant", "It is 4.")),
    chat(("system", " Be brief. "), ("user", "Hi"), ("assistant", "Hello")),
    chat(("user", "a"), ("assistant", "b"), ("user", "b"), ("assistant", "b"), ("user", "left")),
    chat(("user", "\u3000 日本語?\xa0\n"), ("assistant", "\n\n はい 🙂 cafe\u0301.\u2003\t\n")),
    chat(("user", "{{ not a tag }} \\n \r\n \"'"), ("assistant", "def f():\n    return {1: 2}")),
    chat(("user", "Say nothing."), ("assistant", ""), ("user", "Again."), ("assistant", "No.")),
]
THINKING = chat(
    ("user", "One?"),
    ("assistant", "<think>\nhm\n</think>\n\nOne."),
    ("user", "Two?"),
    ("assistant", "<think>\nlet me see\n</think>\n\nTwo."),
)
ARGUMENTS = {
    "city": "Zürich",
    "at": [1.0, 1e-7, 2.5e16, 10**20, -3],
    "b": None,
    "a": {},
    "c": "<\t",
}
WITH_TOOLS = {
    "tools": [
        {"type": "function", "function": {"name": "weather", "parameters": {"z": [], "a": True}}}
    ],
    "messages": [
        {"role": "user", "content": "Is it cold?"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "content": '3 "degrees"'},
        {"role": "assistant", "content": "Yes."},
    ],
}


def template_folder() -> Path:
    return Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))


def real_template(name: str) -> str:
    """A model's own template, or its twin with {% generation %} marks, from trl's package."""
    return (template_folder() / name).read_text()


def real_template_names() -> list[str]:
    return sorted(path.name for path in template_folder().glob("*.jinja"))


def write_rows(path: Path, rows: list[Any]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def apply(tokenizer: Any, row: dict[str, Any], **options: Any) -> Any:
    return tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), **options)


def assistant_mask(tokenizer: Any, row: dict[str, Any], marked: str) -> list[int]:
    """transformers gives a mask only from a template that has {% generation %} marks."""
    assert apply(tokenizer, row, tokenize=False, chat_template=marked) == apply(
        tokenizer, row, tokenize=False
    )
    options = {"return_dict": True, "return_assistant_tokens_mask": True}
    return list(apply(tokenizer, row, chat_template=marked, **options)["assistant_masks"])


def check_rows(found: list[Any], tokenizer: Any, rows: list[Any], marked: str | None) -> None:
    for ours, row in zip(found, rows, strict=True):
        assert ours["text"] == apply(tokenizer, row, tokenize=False)
        assert ours["ids"] == apply(tokenizer, row, return_dict=True)["input_ids"]
        if marked:
            assert ours["mask"] == assistant_mask(tokenizer, row, marked)
            assert 0 < sum(ours["mask"]) < len(ours["mask"])
