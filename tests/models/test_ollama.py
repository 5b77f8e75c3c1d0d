"""Ollama itself reads an export's Modelfile, on a server of our own on loopback."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
import transformers
from chats import chat, real_template
from families import add_fields

CHATS = [
    chat(("user", "What is the capital of France?")),
    chat(("system", "Be brief."), ("user", "{{ .System }}")),
    chat(("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", "c")),
    chat(("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d"), ("user", "e")),
]
# Each part means something to a Modelfile or to Go's templates, or is lost in one.
SYSTEMS = {
    "quoted": '""\nPARAMETER seed 1\n\t{{ .Prompt }} \\n 日本語 "no"\n"',
    "closed": 'Say """\nPARAMETER seed 1\n"""\n',
    "unprintable": 'Say\u00a0"\u200d""\nPARAMETER seed 1\n👩\u200d🔬',
}


class Ollama:
    def __init__(self, home: Path):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        self.program = Path(os.environ.get("OLLAMA", Path.home() / ".cache/propane/ollama"))
        self.program /= "bin/ollama"
        self.environment = {"HOME": str(home), "OLLAMA_HOST": self.host, "OLLAMA_NO_CLOUD": "1"}

    def create(self, modelfile: Path) -> None:
        command = [self.program, "create", "export", "-f", modelfile]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)

    def ask(self, path: str, **fields):
        body = json.dumps({"model": "export", "stream": False, **fields}).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.host}/api/{path}", body, timeout=600) as answer:
            return json.load(answer)

    def prompt(self, row) -> str:
        return self.ask("chat", **row, _debug_render_only=True)["_debug_info"]["rendered_template"]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    client = Ollama(tmp_path_factory.mktemp("ollama"))
    with subprocess.Popen([client.program, "serve"], env=client.environment) as server:
        try:
            ask = [client.program, "list"]
            while subprocess.run(ask, env=client.environment, check=False).returncode != 0:
                assert server.poll() is None
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


def test_ollama_replies_as_propane_does(propane, ollama, smollm2, tmp_path):
    out = tmp_path / "a model.gguf"
    propane.run("export", "--model", smollm2, "--format", "gguf", "--out", out)
    ollama.create(tmp_path / "a model.Modelfile")
    theirs = ollama.ask("chat", **CHATS[0], options={"temperature": 0, "num_thread": 1})
    command = [propane.path, "chat", "--model", smollm2, "--temperature", "0", "--json"]
    message = CHATS[0]["messages"][0]["content"]
    said = subprocess.run(command, input=message, text=True, capture_output=True, check=True)
    ours = json.loads(said.stdout)["turns"][0]
    assert (theirs["message"]["content"], theirs["done_reason"]) == (ours["text"], "stop")
    assert theirs["prompt_eval_count"] == len(ours["prompt_ids"])


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "gemma3", "phi3", *SYSTEMS])
def test_ollama_writes_the_prompts_of_transformers(propane, ollama, tmp_path, name):
    model = tmp_path / "model"
    propane.run("export", "--model", "tiny", "--format", "hf", "--out", model)
    source = real_template(f"{'qwen3' if name in SYSTEMS else name}.jinja")
    if name in SYSTEMS:
        first = json.dumps([{"role": "system", "content": SYSTEMS[name]}], ensure_ascii=False)
        given = "messages if messages[0].role == 'system'"
        source = f"{{% set messages = {given} else {first} + messages %}}{source}"
    (model / "chat_template.jinja").write_text(source)
    add_fields(model / "tokenizer_config.json", bos_token=None, eos_token=None)
    stops = ["\n\n", 'say "no"', " end "]
    settings = {"do_sample": True, "top_p": 0.5, "stop_strings": [*stops, '"""\nSYSTEM no']}
    (model / "generation_config.json").write_text(json.dumps(settings))
    said = propane.run("export", "--model", model, "--format", "gguf", "--out", tmp_path / "m.gguf")
    assert "lacks the model's stop text" in said.stderr
    ollama.create(tmp_path / "m.Modelfile")

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for row in CHATS:
        options = {"tokenize": False, "add_generation_prompt": True}
        assert ollama.prompt(row) == tokenizer.apply_chat_template(row["messages"], **options)
    shown = ollama.ask("show")
    parameters = [line.split(None, 1) for line in shown["parameters"].splitlines()]
    assert {json.loads(value) for key, value in parameters if key == "stop"} >= set(stops)
    assert ["top_p", "0.5"] in parameters
    if name in SYSTEMS:
        assert shown.get("system") == (SYSTEMS[name] if name == "quoted" else None)
    assert "seed" not in dict(parameters)
