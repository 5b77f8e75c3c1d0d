"""Jinja, and every chat template that trl ships, against transformers."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest
from chats import PLAIN, THINKING, real_template, real_template_names
from transformers.utils.chat_template_utils import render_jinja_template

NAMES = real_template_names()


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def reasoned(content, reasoning, **more):
    fields = {"content": content, "reasoning_content": reasoning, "thinking": reasoning}
    return {"role": "assistant"} | fields | more


def call(number):
    arguments = {"city": f"Zürich{number}", "at": [1.0, -3], "near": {"b": None, "a": True}}
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(number):
    fields = {"tool_call_id": f"call{number:05}", "name": "weather", "content": f"RESULT{number}"}
    return {"role": "tool"} | fields


def user(content):
    return {"role": "user", "content": content}


def reply(content, **more):
    return {"role": "assistant", "content": content} | more


PROPERTIES = {
    "city": {"type": "string", "description": "A <city>.", "enum": ["Bern", "Zürich"]},
    "at": {"type": "array", "description": "When.", "items": {"type": "number"}, "default": [1]},
    "near": {"type": "object", "description": "Where.", "properties": {"a": {"type": "boolean"}}},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "It's the weather.", "parameters": SCHEMA}
TOOLS = {"tools": [{"type": "function", "function": FUNCTION}]}

# What a model must not learn says ASK or RESULT, and what it must learn says SAY.
SYSTEM = {"role": "system", "content": "ASK0"}
TURNS = [user("ASK1"), reply("SAY1"), user("ASK2"), reply("SAY2")]
THOUGHTS = [user("ASK1"), reasoned("SAY1", "hm"), user("ASK2"), reasoned("SAY2", "well")]
CALLS = [user("ASK1"), reply("", tool_calls=[call(1)]), result(1), reply("SAY1")]
MARKED = {
    "turns": {"messages": TURNS},
    "system": {"messages": [SYSTEM, *TURNS, user("ASK3")]},
    "greeting": {"messages": [reply("SAY0"), *TURNS]},
    "reasoning": {"messages": THOUGHTS},
    "thinking on": {"messages": THOUGHTS, "enable_thinking": True},
    "thinking off": {"messages": TURNS, "enable_thinking": False},
    "parts": {"messages": [m | {"content": parts(m["content"])} for m in [SYSTEM, *TURNS]]},
    "two parts": {"messages": [user(parts("ASK1 ", "ASK2")), reply(parts("SAY1 ", "SAY2"))]},
    "call": {"messages": CALLS} | TOOLS,
    "last call": {
        "messages": [SYSTEM, user("ASK1"), {"role": "assistant", "tool_calls": [call(1)]}]
    }
    | TOOLS,
    "two calls": {
        "messages": [
            user("ASK1"),
            reply("SAY1", tool_calls=[call(1), call(2)]),
            result(1),
            result(2),
            reply("SAY2"),
        ]
    }
    | TOOLS,
    "agent": {
        "messages": [
            user("ASK0"),
            reasoned("", "hm", tool_calls=[call(0)]),
            result(0),
            reasoned("SAY0", "so"),
            *CALLS,
        ]
    }
    | TOOLS,
}
ROWS = MARKED | {f"plain {i}": row for i, row in enumerate([*PLAIN, THINKING])}


def reference(template, row, prompt=False):
    """transformers' text and generations, or None and no generations if it raises."""
    variables = {"bos_token": "<s>", "eos_token": "</s>"} | row
    try:
        texts, generations = render_jinja_template(
            [variables.pop("messages")],
            chat_template=template,
            add_generation_prompt=prompt,
            return_assistant_tokens_mask=True,
            **variables,
        )
    except Exception:
        return None, []
    return texts[0], [texts[0][begin:end] for begin, end in generations[0]]


def run(propane, templates, rows):
    job = json.dumps({"templates": templates, "rows": rows})
    program = propane.path.with_name("run_templates")
    done = subprocess.run([program], input=job.encode(), capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def targets(found):
    text = found["text"].encode()
    return [text[begin:end].decode() for _, begin, end in found["replies"]]


def as_strings(row):
    def joined(content):
        return content if isinstance(content, str) else "".join(p["text"] for p in content)

    return row | {
        "messages": [m | {"content": joined(m.get("content", ""))} for m in row["messages"]]
    }


def lacks_something(text, row):
    """Whether a row's words, calls or tools are not in its text, or its parts are printed raw."""
    text = text.replace("\\u00fc", "ü")
    wanted = re.findall(
        r"(?:ASK|SAY|RESULT|Zürich)\d|the weather", json.dumps(row, ensure_ascii=False)
    )
    return any(word not in text for word in wanted) or bool(re.search("""['"]text['"]: """, text))


@pytest.fixture(scope="module")
def rendered(propane):
    results = run(propane, [real_template(name) for name in NAMES], list(ROWS.values()))
    return dict(zip(NAMES, results, strict=True))


def check_template(template, results):
    assert "error" not in results
    for (label, row), found in zip(ROWS.items(), results, strict=True):
        text, generations = reference(template, row)
        if label in MARKED and (text is None or lacks_something(text, row)):
            row = as_strings(row)
            text, generations = reference(template, row)
        assert found.get("text") == text, label
        if text is None:
            continue
        prompt = reference(template, row, prompt=True)[0]
        assert found["prompt"] == prompt or (prompt is None and "error" in found["prompt"]), label
        if label in MARKED:
            assert bool(found["dropped"]) == lacks_something(text, row), (label, found["dropped"])
        if found["dropped"]:
            continue
        assert "error" not in found["replies"], label
        if generations:
            assert targets(found) == generations, label
        elif label in MARKED:
            check_replies(found, row, label)


def check_replies(found, row, label):
    learned = [""] * len(row["messages"])
    for (message, _, _), target in zip(found["replies"], targets(found), strict=True):
        learned[message] += target
    for message, target in zip(row["messages"], learned, strict=True):
        said = re.findall(r"SAY\d|Zürich\d", json.dumps(message, ensure_ascii=False))
        assert sorted(re.findall(r"(?:ASK|SAY|RESULT|Zürich)\d", target)) == sorted(said), label


@pytest.mark.parametrize("name", NAMES)
def test_real_template(rendered, name):
    check_template(real_template(name), rendered[name])


# trl's twins of these take in what the generation prompt gives or the next turn's mark, or leave
# out what the prompt does not give.
OTHER_EDGES = ("diffusion_gemma", "glm", "nemotron", "qwen3_5", "qwen3_6", "qwen3_8")
OTHER_EDGES += ("gemma4_v10", "llava_next", "qwen3_thinking_2507")


def test_replies_are_those_of_the_marked_twins(rendered):
    def learned(found):
        return {at for _, begin, end in found["replies"] for at in range(begin, end)}

    compared = 0
    for name in NAMES:
        twin = name.replace(".jinja", "_training.jinja")
        if (
            twin not in NAMES
            or name.startswith(OTHER_EDGES)
            or "endgeneration" in real_template(name)
        ):
            continue
        for label, ours, theirs in zip(ROWS, rendered[name], rendered[twin], strict=True):
            if "text" in ours and ours["text"] == theirs.get("text") and not ours["dropped"]:
                assert learned(ours) == learned(theirs), (name, label)
                compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [
        ([SYSTEM], THOUGHTS, []),
        ([], MARKED["agent"]["messages"][:4], []),
        ([user("ASK0")], MARKED["agent"]["messages"][1:3] * 2, [reply("SAY0"), *TURNS]),
    ],
    ids=["turns", "calls", "one long exchange"],
)
def test_long_chats_have_the_replies_of_short_ones(propane, start, unit, end):
    """A chat with more than 12 replies is searched in excerpts."""
    extra = TOOLS if any("tool_calls" in message for message in unit) else {}
    rows = [{"messages": start + unit * times + end} | extra for times in (3, 11)]
    results = run(propane, [real_template(name) for name in NAMES], rows)
    for name, (short, long) in zip(NAMES, results, strict=True):
        if "text" in short and not short["dropped"] and "endgeneration" not in real_template(name):
            few = targets(short)
            assert targets(long) == few[:2] + few[2:4] * 9 + few[4:], name
            assert all(a[2] <= b[1] for a, b in itertools.pairwise(long["replies"])), name


# One a line, with ⏎ for a line end.
SNIPPETS = (Path(__file__).parent / "jinja_snippets.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def snippets(propane):
    sources = [snippet.replace("⏎", "\n") for snippet in SNIPPETS]
    return list(zip(sources, run(propane, sources, [MARKED["call"]]), strict=True))


@pytest.mark.parametrize("line", range(1, len(SNIPPETS) + 1))
def test_jinja(snippets, line):
    source, results = snippets[line - 1]
    expected = reference(source, MARKED["call"])[0]
    assert (expected is None) == source.startswith("{# raises #}")
    assert (None if "error" in results else results[0].get("text")) == expected, results
