"""`serve`, through OpenAI's own client. Every server is on loopback, at a port that it chose."""

import gzip
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
import pytest
from chats import write_rows
from families import add_fields, greedy, random_model
from program import ONE, Propane
from test_generation import BYTES, GREEDY, save_adapter, save_chatter, save_cycle

HELLO = [{"role": "user", "content": "Hello"}]
IDS = {"return_token_ids": True}
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
SHORT = json.dumps({"prompt": "a", "max_tokens": 1}).encode()
ENDLESS = {"model": "m", "prompt": "a", "max_tokens": 10**6, "temperature": 0}
MOST_BODY = 4 << 20

# The client warns at each use of text completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int
    client: openai.OpenAI

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, data, named)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        with self.send(path, body, **headers).getresponse() as response:
            return response.status, json.load(response)

    def exchange(self, request: bytes) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(request)
            return connection.makefile("rb").read()

    def wait_for(self, running: int, waiting: int) -> None:
        want = {"status": "ok", "running": running, "waiting": waiting}
        for _ in range(3000):
            if (health := self.ask("/health")[1]) == want:
                return
            time.sleep(0.02)
        pytest.fail(f"{health} never became {want}")

    def chat(self, messages: Any = HELLO, **options: Any) -> Any:
        options = {"max_tokens": 12, "temperature": 0} | options
        return self.client.chat.completions.create(model="m", messages=messages, **options)

    def complete(self, prompt: Any, **options: Any) -> Any:
        options = {"temperature": 0} | options
        return self.client.completions.create(model="m", prompt=prompt, **options)


@contextmanager
def serve(propane: Propane, model: Path, *flags: object, key: str = "") -> Iterator[Server]:
    words = (propane.path, "serve", "--model", model, "--port", 0, "--json", *ONE, *flags)
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PROPANE_API_KEY": key}
    with subprocess.Popen([str(word) for word in words], env=environment, **pipes) as process:
        try:
            said = json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))
            assert said["url"] == f"http://127.0.0.1:{said['port']}/v1"
            with openai.OpenAI(
                base_url=said["url"],
                api_key=key or "none",
                max_retries=0,
                timeout=60,
                http_client=openai.DefaultHttpxClient(trust_env=False),  # It takes no proxy.
            ) as client:
                yield Server(process, said["port"], client)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def checked(reply: Any) -> Any:
    """The client takes any JSON on trust, so this holds a reply to the client's types."""
    return type(reply).model_validate(reply.to_dict(), strict=True)


@pytest.fixture(scope="module")
def chatter(tmp_path_factory) -> tuple[Path, Any, Any]:
    folder = tmp_path_factory.mktemp("chatter")
    return folder, *save_chatter(folder, "qwen3.jinja")


@pytest.fixture(scope="module")
def server(propane, chatter) -> Iterator[Server]:
    with serve(propane, chatter[0], "--batch-size", 3, "--queue", 9) as running:
        yield running


@pytest.fixture(scope="module")
def cycle(tmp_path_factory) -> Path:
    return save_cycle(tmp_path_factory.mktemp("cycle"), "a猫\x1b\r\né".encode())


def test_greedy_ids_are_the_same_served_in_a_batch_and_alone(propane, chatter, server, tmp_path):
    prompts = ["a", "Once upon", "Once upon a time", "日本語", "x" * 300, "Once upon", "z y" * 30]
    command = ("generate", "--model", chatter[0], *GREEDY, "--max-tokens", 24)
    alone = [propane.json(*command, "--prompt", prompt) for prompt in prompts]
    want = [made["ids"] for made in alone]
    assert want[2] == greedy(chatter[2], alone[2]["prompt_ids"], 24)
    assert len({tuple(ids) for ids in want}) == len(set(prompts))

    file = write_rows(tmp_path / "prompts.jsonl", [{"prompt": prompt} for prompt in prompts])
    batch = propane.json(*command, "--prompts", file, "--batch-size", 4)
    assert [made["ids"] for made in batch["results"]] == want

    def served(prompt: Any) -> list[list[int]]:
        reply = server.complete(prompt, max_tokens=24, extra_body=IDS)
        return [choice.token_ids for choice in reply.choices]

    with ThreadPoolExecutor(len(prompts)) as clients:
        assert [ids for [ids] in clients.map(served, prompts)] == want
    assert served(prompts) == want
    assert served([made["prompt_ids"] for made in alone]) == want
    assert served(alone[1]["prompt_ids"]) == [want[1]]


@pytest.mark.parametrize("variables", [{}, {"enable_thinking": False}])
def test_a_chat_is_answered_as_in_transformers(chatter, server, variables):
    _, tokenizer, model = chatter
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Two parts")]
    plain = [{"role": role, "content": content} for role, content in turns]
    prompt = tokenizer.apply_chat_template(plain, add_generation_prompt=True, **variables)
    want = greedy(model, prompt["input_ids"], 12)

    sent = [dict(message) for message in plain]
    sent[0]["role"] = "developer"
    sent[2] |= {"refusal": None, "tool_calls": None, "annotations": []}
    sent[3]["content"] = [{"type": "text", "text": text} for text in ("Two ", "parts")]
    reply = checked(server.chat(sent, extra_body=IDS | {"chat_template_kwargs": variables}))
    [choice] = reply.choices
    assert (choice.token_ids, choice.message.content) == (want, tokenizer.decode(want))
    assert choice.finish_reason == "length"
    read = len(prompt["input_ids"])
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        read,
        12,
        read + 12,
    )


def test_a_stream_holds_what_the_whole_reply_does(server):
    options = {"n": 2, "seed": 5, "temperature": 1, "max_completion_tokens": 9, "max_tokens": 20}
    whole = server.chat(**options)
    usage = {"stream_options": {"include_usage": True}}
    *chunks, last = map(checked, server.chat(stream=True, **options, **usage))
    assert len(chunks) > 4 and {chunk.id for chunk in chunks} == {last.id} != {whole.id}
    assert all(chunk.to_dict()["usage"] is None for chunk in chunks)
    assert (last.choices, last.usage.completion_tokens) == ([], 18)
    assert last.usage.total_tokens == whole.usage.total_tokens

    with server.client.chat.completions.stream(model="m", messages=HELLO, **options) as stream:
        joined = stream.until_done().current_completion_snapshot
    assert joined.usage is None
    for got, want in zip(joined.choices, whole.choices, strict=True):
        assert (got.message.role, got.message.content) == ("assistant", want.message.content)
        assert got.finish_reason == "length"


def test_a_seed_repeats_a_reply_and_no_seed_does_not(propane, chatter, server):
    def texts(**options: Any) -> list[str]:
        reply = checked(server.complete("abc", temperature=1.5, max_tokens=30, **options))
        assert reply.usage.prompt_tokens == 3
        return [choice.text for choice in reply.choices]

    assert len({*texts(n=2), *texts(n=2)}) == 4
    assert texts(seed=-7, n=2) == texts(seed=-7) + texts(seed=-6)
    more = {"top_k": 9, "min_p": 0.1, "repetition_penalty": 1.3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in more.items()]
    flags += ["--temperature=1.5", "--max-tokens=30", "--top-p=0.8", "--seed=3", "--prompt=abc"]
    want = propane.json("generate", "--model", chatter[0], *ONE, *flags)["text"]
    assert texts(seed=3, top_p=0.8, extra_body=more) == [want]


def test_a_reply_ends_at_the_models_end_token(propane, chatter, server, tmp_path):
    [endless] = server.chat(extra_body=IDS).choices
    end = endless.token_ids[3]
    before = endless.token_ids.index(end)
    shutil.copytree(chatter[0], tmp_path, dirs_exist_ok=True)
    add_fields(tmp_path / "generation_config.json", eos_token_id=end)
    with serve(propane, tmp_path) as ending:
        [choice] = ending.chat().choices
    assert (choice.message.content, choice.finish_reason) == (
        endless.message.content[:before],
        "stop",
    )


def test_a_reply_ends_at_a_stop_or_a_length(propane, cycle):
    with serve(propane, cycle, "--context", 32, "--stop", "é") as server:
        for prompt, options, text, reason, tokens in [
            ("a", {}, "猫\x1b\r\n", "stop", 8),
            ("a", {"stop": "\x1b\r"}, "猫", "stop", 5),
            ("a", {"stop": ["\nx", "a"]}, "猫\x1b\r\né", "stop", 9),
            ("a", {"max_tokens": 4}, "猫\x1b", "length", 4),
            ("a", {"max_tokens": 0}, "", "length", 0),
            ("a" * 29, {"max_tokens": 2**40}, "猫", "length", 3),
        ]:
            reply = checked(server.complete(prompt, **options))
            [choice] = reply.choices
            assert (choice.text, choice.finish_reason) == (text, reason)
            assert reply.usage.completion_tokens == tokens
            parts = [chunk.choices[0] for chunk in server.complete(prompt, stream=True, **options)]
            assert "".join(part.text for part in parts) == text
            assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [reason]
        with server.send(TEXT, {"prompt": "a", "stream": True}).getresponse() as response:
            assert response.getheader("Content-Type") == "text/event-stream"
            assert response.read().endswith(b"}\n\ndata: [DONE]\n\n")
        with pytest.raises(openai.BadRequestError, match="32 tokens") as caught:
            server.complete("a" * 32, stream=True)
        assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "prompt")
        with pytest.raises(openai.BadRequestError, match="has no chat template"):
            server.chat()


def test_lengths_have_openais_defaults(server):
    assert server.complete("a").usage.completion_tokens == 16
    assert server.chat(max_tokens=None).usage.total_tokens == 512


@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_an_adapter_is_served(propane, tmp_path, device):
    save_adapter(tmp_path, "qwen3", target_modules="all-linear")
    flags = (*BYTES, "--max-tokens", 8, "--temperature", 0, "--device", device)
    command = ("generate", "--model", tmp_path / "base", "--prompt", "Once", *flags, *ONE)
    adapter = ("--adapter", tmp_path / "adapter")
    with serve(propane, tmp_path / "base", *flags, *adapter) as server:
        [choice] = server.complete("Once", temperature=None, extra_body=IDS).choices
    assert choice.token_ids == propane.json(*command, *adapter)["ids"]
    assert choice.token_ids != propane.json(*command)["ids"]


def test_what_asks_for_nothing_is_harmless(server):
    want = server.chat().choices[0].message.content
    neutral = {"frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "logprobs": False}
    neutral |= {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "n": 1}
    neutral |= {"user": "me", "store": False, "metadata": {"a": "b"}, "stop": [], "top_p": 1}
    assert server.chat(**neutral).choices[0].message.content == want

    types = (openai.types.chat.completion_create_params, openai.types.completion_create_params)
    nulls = {name: None for of in types for name in of.CompletionCreateParamsBase.__annotations__}
    status, reply = server.ask(
        CHAT, nulls | {"messages": HELLO, "temperature": 0, "max_tokens": 12}
    )
    assert (status, reply["choices"][0]["message"]["content"]) == (200, want)


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        (CHAT, "tools", [{"type": "function", "function": {"name": "f"}}]),
        (CHAT, "tool_choice", "required"),
        (CHAT, "response_format", {"type": "json_object"}),
        (CHAT, "logprobs", True),
        (CHAT, "frequency_penalty", 0.5),
        (CHAT, "logit_bias", {"5": 100}),
        (CHAT, "reasoning_effort", "low"),
        (CHAT, "temprature", 1),
        (CHAT, "temperature", 2.5),
        (CHAT, "top_p", "1"),
        (CHAT, "max_tokens", 0),
        (CHAT, "n", 13),
        (CHAT, "stream", "yes"),
        (CHAT, "stream_options", 3),
        (CHAT, "stop", ""),
        (CHAT, "stop", ["a"] * 17),
        (CHAT, "chat_template_kwargs", []),
        (CHAT, "messages", None),
        (CHAT, "messages", []),
        (CHAT, "messages", ["Hello"]),
        (CHAT, "messages", [{"role": "user"}]),
        (CHAT, "messages", [{"role": "narrator", "content": "Hello"}]),
        (CHAT, "messages", [{"role": "tool", "content": "3", "tool_call_id": "a"}]),
        (CHAT, "messages", [{"role": "user", "content": [{"type": "image_url"}]}]),
        (TEXT, "logprobs", 0),
        (TEXT, "echo", True),
        (TEXT, "best_of", 2),
        (TEXT, "suffix", "end"),
        (TEXT, "messages", HELLO),
        (TEXT, "prompt", None),
        (TEXT, "prompt", []),
        (TEXT, "prompt", [5, 301]),
        (TEXT, "prompt", [5, "a"]),
        (TEXT, "prompt", ["a"] * 13),
    ],
)
def test_a_parameter_is_refused_by_name(server, path, name, value):
    body = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    with pytest.raises(openai.BadRequestError) as caught:
        server.client.post(path.removeprefix("/v1"), body=body | {name: value}, cast_to=object)
    error = openai.types.ErrorObject.model_validate(caught.value.body, strict=True)
    assert (error.type, error.param) == ("invalid_request_error", name)
    assert name in error.message and "row" not in error.message


def test_lists_its_model_and_knows_its_paths(chatter, server):
    [model] = map(checked, server.client.models.list())
    assert model.id == str(chatter[0]) == server.chat().model
    assert server.client.models.retrieve(model.id).id == model.id
    with pytest.raises(openai.NotFoundError) as caught:
        server.client.models.retrieve("other")
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError):
        server.client.embeddings.create(model="m", input="a")
    assert [server.ask(CHAT)[0], server.ask("/health", SHORT)[0]] == [405, 405]


def test_a_body_is_json_of_a_limited_size(server):
    def chunks(body: bytes) -> Iterator[bytes]:
        return (body[at : at + 50_000] for at in range(0, len(body), 50_000))

    full = SHORT.ljust(MOST_BODY)
    form = {"Content_Type": "application/x-www-form-urlencoded"}  # This is curl's default.
    for body, headers, want in [
        (full, form, 200),
        (chunks(full), {}, 200),
        (SHORT, {"Content_Type": "multipart/form-data; boundary=a", "Range": "bytes=0-3"}, 200),
        (SHORT, {"Accept_Encoding": "gzip, br"}, 200),
        (full + b" ", {}, 413),
        (chunks(full + b" "), {}, 413),
        (b"", {"Content_Length": str(10**30)}, 413),
        (gzip.compress(SHORT), {"Content_Encoding": "gzip"}, 415),
        *((bad, {}, 400) for bad in (b"", b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 10**5)),
    ]:
        status, reply = server.ask(TEXT, body, **headers)
        assert (status, "error" in reply) == (want, want != 200), (headers, reply)


def test_bad_http_gets_an_error_in_json(server):
    start = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
    for request, status in [
        (b"Hello\r\n\r\n", b"400"),
        (start + b"\r\n", b"411"),
        (start + b"Cookie: a\r\n" * 6000 + b"\r\n", b"400"),
        (start + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", b"400"),
    ]:
        head, body = server.exchange(request).split(b"\r\n\r\n")
        assert (head.split()[1], set(json.loads(body))) == (status, {"error"})


def test_a_web_page_cannot_use_it(server):
    own = f"localhost:{server.port}"
    for host in (own, "LOCALHOST", "[::1]:9", "127.0.0.1"):
        assert server.ask(TEXT, SHORT, Host=host)[0] == 200
    assert server.ask(TEXT, SHORT, Origin=f"http://{own}")[0] == 200
    for host in ("site.example", "localhost.example", "127.0.0.1.example:80", f"{own}@a.example:1"):
        assert server.ask(TEXT, SHORT, Host=host)[0] == 403
        assert server.ask("/health", Host=host)[0] == 403
    for origin in ("null", f"http://site.example:{server.port}", "http://localhost:1"):
        assert server.ask(TEXT, SHORT, Origin=origin)[0] == 403

    # The body of a refused request is not read as another request.
    inner = b" " * 8192 + b"\r\nGET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n"
    outer = b"POST / HTTP/1.1\r\nHost: localhost\r\nOrigin: null\r\nContent-Length: %d\r\n\r\n"
    answer = server.exchange(outer % len(inner) + inner)
    assert answer.startswith(b"HTTP/1.1 403") and answer.count(b"HTTP/1.1") == 1


@pytest.mark.parametrize("flags", [(), ("--api-key", "from-the-flag")])
def test_a_key_is_needed_once_there_is_one(propane, cycle, flags):
    key = flags[1] if flags else "from-the-environment"
    with serve(propane, cycle, *flags, key="from-the-environment") as server:
        assert server.client.with_options(api_key=key).models.list().data
        for wrong in {key[:-1], key + key, key.upper(), "from-the-environment"} - {key}:
            with pytest.raises(openai.AuthenticationError) as caught:
                server.client.with_options(api_key=wrong).completions.create(model="m", prompt="a")
            assert caught.value.code == "invalid_api_key" and wrong not in caught.value.message
        assert [server.ask("/v1/models")[0], server.ask("/health")[0]] == [401, 200]
        server.process.terminate()
        assert "from-the" not in server.process.stdout.read() + server.process.stderr.read()


def test_refuses_to_start_wrongly(propane, chatter, server, tmp_path, monkeypatch):
    def refusal(model: Path, *flags: object) -> str:
        return propane.run("serve", "--model", model, "--port", 0, *flags, status=2).stderr

    monkeypatch.delenv("PROPANE_API_KEY", raising=False)
    absent = tmp_path / "absent"  # With no model, nothing would listen even if a check were lost.
    assert "add --api-key" in refusal(absent, "--host", "0.0.0.0")
    assert "--api-key: is empty" in refusal(absent, "--api-key", "")
    said = refusal(absent, "--api-key", "my secret")
    assert "no space" in said and "secret" not in said
    assert str(absent) in refusal(chatter[0], "--chat-template", absent)
    assert "in use" in refusal(chatter[0], "--host", "localhost", "--port", server.port)


@pytest.mark.parametrize("streams", [False, True])
def test_the_queue_is_limited_and_a_client_that_leaves_frees_its_place(propane, cycle, streams):
    with serve(propane, cycle, "--batch-size", 1, "--queue", 1) as server:
        running = server.send(TEXT, ENDLESS | {"stream": streams})
        server.wait_for(running=1, waiting=0)
        waiting = server.send(TEXT, ENDLESS | {"stream": streams})
        server.wait_for(running=1, waiting=1)
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            server.complete("a", stream=streams)
        waiting.close()
        server.wait_for(running=1, waiting=0)

        patient = server.send(TEXT, {"prompt": "a", "max_tokens": 3, "temperature": 0})
        server.wait_for(running=1, waiting=1)
        running.close()
        assert json.load(patient.getresponse())["choices"][0]["text"] == "猫"
        server.wait_for(running=0, waiting=0)


def test_a_models_failure_ends_only_its_requests(propane, tmp_path):
    model = random_model("llama2", vocab_size=256, eos_token_id=None, tie_word_embeddings=False)
    # Only the embedding of "!" has a first channel, and the logits overflow on it.
    for name, weight in model.named_parameters():
        if "o_proj" in name or "down_proj" in name:
            weight.data[0] = 0
    model.model.embed_tokens.weight.data[:, 0] = 0
    model.model.embed_tokens.weight.data[ord("!"), 0] = 100
    model.lm_head.weight.data[:, 0] = 3e38
    model.save_pretrained(tmp_path)
    with serve(propane, tmp_path, "--batch-size", 2) as server:
        want = server.complete("a", max_tokens=3).choices[0].text
        with pytest.raises(openai.InternalServerError, match="not finite"):
            server.complete("!")
        with pytest.raises(openai.APIError, match="not finite"):
            list(server.complete("!", stream=True))
        assert server.complete("a", max_tokens=3).choices[0].text == want


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_tells_every_client_and_ends_it(propane, cycle, number):
    with serve(propane, cycle, "--batch-size", 2) as server:
        silent = socket.create_connection(("127.0.0.1", server.port))
        stream = server.client.completions.create(**ENDLESS, stream=True)
        assert next(stream).choices[0].text == "猫"
        others = [server.send(TEXT, ENDLESS) for _ in range(2)]
        server.wait_for(running=2, waiting=1)
        server.process.send_signal(number)
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
        assert [other.getresponse().status for other in others] == [503, 503]
        assert server.process.wait(60) == 0
        silent.close()
