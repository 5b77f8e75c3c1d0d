"""Hub names, against a mock hub on loopback and against huggingface_hub's use of the cache."""

import json
import os
import re
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mock_hub import NAME, Hub, checksum
from safetensors.numpy import load, save

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SECRET = "hf_made_up_for_this_test"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture(scope="module")
def local(propane, tmp_path_factory):
    """A folder with story.txt, and a model trained on it."""
    folder = tmp_path_factory.mktemp("local")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "story.txt").write_text("the cat sat on the mat. " * 8)
    flags = ["--data", folder / "story.txt", "--seq-len", 16, "--steps", 2, "--device", "cpu"]
    propane.run("train", "--model", folder / "config.json", "--out", folder / "model", *flags)
    return folder


@pytest.fixture
def evaluate(propane, local):
    def run(model=NAME, status=0):
        flags = ["--data", local / "story.txt", "--seq-len", 16, "--device", "cpu"]
        return propane.run("eval", "--model", model, *flags, "--json", status=status)

    return run


@pytest.fixture
def expected(evaluate, local):
    return evaluate(local / "model").stdout


@pytest.fixture
def hub(local, tmp_path, monkeypatch):
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS]
    files = {name: (local / "model" / name).read_bytes() for name in names}
    server = Hub(files | {"pytorch_model.bin": b"not needed", "README.md": b"nor this"})
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    yield server
    server.stop()


@pytest.fixture
def store(hub):
    hub.store = Hub(hub.files)
    yield hub.store
    hub.store.stop()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub/models--owner--name"


def python(code):
    """In a process of its own, since huggingface_hub reads the environment on import."""
    code = f"from huggingface_hub import *\n{code}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def shard(hub, names):
    tensors = load(hub.files.pop(WEIGHTS))
    places = {tensor: names[i % len(names)] for i, tensor in enumerate(sorted(tensors))}
    for name in names:
        hub.files[name] = save({key: tensors[key] for key in tensors if places[key] == name})
    hub.files[INDEX] = json.dumps({"weight_map": places}).encode()


def test_downloads_what_is_needed_once(propane, hub, evaluate, expected, local):
    propane.run("plan", "--model", NAME, "--batch-size", 1, "--seq-len", 32)
    assert hub.downloads() == ["config.json"]
    assert propane.json("tokenize", "--tokenizer", NAME, local / "story.txt")["ids"][:2] == [
        116,
        104,
    ]
    propane.run("tokenize", "--model", NAME, local / "story.txt")
    assert hub.downloads() == ["config.json", "tokenizer_config.json", "tokenizer.json"]
    assert evaluate().stdout == evaluate().stdout == expected
    assert hub.downloads()[3:] == [WEIGHTS]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train --data typo.txt --out run", "typo.txt: does not exist"),
        ("train --data broken.jsonl --out run --lora-rank 2", "broken.jsonl"),
        ("train --data story.txt --out story.txt/run --seq-len 8", "story.txt is a file"),
        ("train --data story.txt --out taken --seq-len 8", "already holds"),
        ("train --data story.txt --out run --lora-rank 2 --quantize w8", "--quantize"),
        ("eval --data typo.txt", "typo.txt: does not exist"),
        ("eval --data story.txt --seq-len 8 --chip m9", "m9"),
        ("generate --adapter typo", "--adapter typo"),
        ("chat", "has no chat template"),
        ("export --format gguf --out story.txt", "is there already"),
        ("export --format hf --out story.txt/hf", "story.txt is a file"),
        ("logits story.txt --out story.txt", "would overwrite"),
        ("plan --lora-rank 2 --emit story.txt", "story.txt is a file"),
        ("plan --quantize w8 --calibration typo.txt", "typo.txt"),
        ("bench generate --small --chip m9", "m9"),
    ],
)
def test_a_mistake_is_found_before_the_weights_come(
    propane, hub, tmp_path, monkeypatch, line, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "story.txt").write_text("the cat sat on the mat. " * 8)
    (tmp_path / "broken.jsonl").write_text('{"text": "the cat"}\n{"text": \n')
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/config.json").write_text("{}")
    assert words in propane.run(*line.split(), "--model", NAME, status=2).stderr
    assert WEIGHTS not in hub.downloads()


@pytest.mark.parametrize(
    "line",
    [
        "train --data story.txt --out run --seq-len 8 --steps 1",
        "train --data story.txt --out run --seq-len 8 --steps 1 --lora-rank 2",
        "generate --max-tokens 1",
        "export --format hf --out hf",
        "logits story.txt --out logits.npy",
        "plan --quantize w8 --calibration story.txt --seq-len 32",
    ],
)
def test_the_weights_come_when_they_are_needed(propane, hub, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "story.txt").write_text("the cat sat on the mat. " * 8)
    shard(hub, ["a.safetensors", "b.safetensors"])
    propane.run(*line.split(), "--model", NAME)
    assert hub.downloads()[-2:] == ["a.safetensors", "b.safetensors"]


def test_huggingface_hub_reads_our_cache(hub, evaluate, monkeypatch):
    evaluate()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    found = python(
        f"import os; print(os.path.getsize(hf_hub_download('{NAME}', '{WEIGHTS}')))\n"
        "cache = scan_cache_dir(); print(cache.warnings, [r.nb_files for r in cache.repos])"
    )
    assert found.stdout == f"{len(hub.files[WEIGHTS])}\n[] [4]\n"


def test_we_read_huggingface_hubs_cache(hub, evaluate, expected, monkeypatch):
    python(f"for file in {list(hub.files)}: hf_hub_download('{NAME}', file)")
    hub.requests.clear()
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert evaluate().stdout == expected
        assert hub.requests == []
    assert evaluate().stdout == expected
    assert hub.downloads() == []


def test_hub_cache_variable_wins(hub, evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "elsewhere"))
    evaluate()
    assert (tmp_path / "elsewhere/models--owner--name/refs/main").read_text() == hub.commit
    assert not (tmp_path / "home").exists()


def test_variables_within_a_path_are_expanded(hub, evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("PART", "p")
    monkeypatch.setenv("HF_HOME", "$SCRATCH/${PART}x/$PARTx/${PART")
    evaluate()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    found = python(f"print(hf_hub_download('{NAME}', '{WEIGHTS}'))").stdout
    assert found.startswith(f"{tmp_path}/px/$PARTx/${{PART/hub/")


def test_does_without_symbolic_links(hub, evaluate, expected, cache, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    assert evaluate().stdout == expected
    assert not any(path.is_symlink() for path in cache.rglob("*"))
    assert (cache / "snapshots" / hub.commit / WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert not list(cache.glob("blobs/*"))


def test_progress_can_be_hidden(hub, evaluate, tmp_path, monkeypatch):
    hub.files["config.json"] += b" " * 1_000_000
    assert "downloading" in evaluate().stderr
    monkeypatch.setenv("HF_HOME", str(tmp_path / "other"))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    assert "downloading" not in evaluate().stderr


def test_timeouts_come_from_their_variables(hub, evaluate, monkeypatch):
    hub.delays = {("HEAD", "config.json"): 2.5}
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    assert "config.json: Timeout was reached; asking again" in evaluate().stderr
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "soon")
    assert "HF_HUB_DOWNLOAD_TIMEOUT: is 'soon'" in evaluate(status=2).stderr


@pytest.mark.parametrize(
    ("method", "faults", "waits"),
    [
        ("HEAD", [(503, {}), (502, {})], [1, 2]),
        ("HEAD", [(429, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": "9"})], [2]),
        ("GET", [(429, {"RateLimit": '"api";r=7;t=9', "Retry-After": "0"})] * 2, [1, 1]),
    ],
)
def test_waits_out_a_passing_fault(hub, evaluate, expected, method, faults, waits):
    hub.faults[method, WEIGHTS] = list(faults)
    result = evaluate()
    assert result.stdout == expected
    assert [int(s) for s in re.findall(r"asking again in (\d+) s", result.stderr)] == waits


def test_gives_up_after_five_retries(hub, evaluate):
    hub.refusal = (503, {"Retry-After": "0"})
    assert "cannot be reached (HTTP status 503)" in evaluate(status=2).stderr
    assert len(hub.requests) == 6


def test_a_fault_over_a_cached_file_does_not_bar_the_rest(propane, hub, evaluate, expected):
    propane.run("plan", "--model", NAME, "--batch-size", 1, "--seq-len", 32)
    hub.faults["HEAD", "config.json"] = [(429, {})]
    result = evaluate()
    assert result.stdout == expected
    assert "asking again" not in result.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"X-Error-Code": "EntryNotFound"},
        {"X-Repo-Commit": "1" * 40},
        {"X-Repo-Commit": "1" * 40, "X-Error-Code": "EntryNotFound"},
    ],
)
def test_marks_a_file_absent_when_huggingface_hub_does(hub, evaluate, cache, tmp_path, headers):
    file = "chat_template.jinja"
    hub.files[file] = b"{{ messages }}"
    hub.faults["HEAD", file] = [(404, headers)] * 2
    said = evaluate().stderr
    theirs = tmp_path / "theirs"
    with pytest.raises(subprocess.CalledProcessError):
        python(f"hf_hub_download('{NAME}', '{file}', cache_dir='{theirs}')")
    mark = f".no_exist/{hub.commit}/{file}"
    assert (cache / mark).exists() == (theirs / cache.name / mark).exists() == (len(headers) == 2)
    assert (f"going on without {file}" in said) == (len(headers) < 2)
    evaluate()
    assert (cache / "snapshots" / hub.commit / file).exists()
    assert not (cache / mark).exists()


def test_named_chat_templates_come_too(hub, evaluate, cache):
    folder = "additional_chat_templates"
    for name in ["tool_use.jinja", "notes.txt", "../../outside.jinja"]:
        hub.files[f"{folder}/{name}"] = b"{{ tools }}"
    evaluate()
    assert [file for file in hub.downloads() if folder in file] == [f"{folder}/tool_use.jinja"]
    template = cache / "snapshots" / hub.commit / folder / "tool_use.jinja"
    assert template.read_text() == "{{ tools }}"


def test_half_a_tokenizer_is_never_taken_for_whole(hub, evaluate, monkeypatch):
    hub.faults["HEAD", "chat_template.jinja"] = [(403, {})]
    assert "its chat_template.jinja is not in the cache" in evaluate(status=2).stderr
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "its tokenizer.json is not in the cache" in evaluate(status=2).stderr


def test_shards_come_through_their_index(hub, evaluate, expected):
    shard(hub, ["a.safetensors", "b.safetensors"])
    hub.files["other.safetensors"] = b"not in the index"
    assert evaluate().stdout == expected
    assert hub.downloads()[-3:] == [INDEX, "a.safetensors", "b.safetensors"]


@pytest.mark.parametrize("in_file", [False, True])
def test_token_goes_to_the_hub_alone(
    hub, store, evaluate, expected, tmp_path, monkeypatch, in_file
):
    if in_file:
        (tmp_path / "home").mkdir()
        (tmp_path / "home/token").write_text(SECRET + "\n")
    else:
        monkeypatch.setenv("HF_TOKEN", SECRET)
    result = evaluate("owner/old-name")
    assert result.stdout == expected
    assert {request.authorization for request in hub.requests} == {f"Bearer {SECRET}"}
    assert [(r.file, r.authorization) for r in store.requests] == [(WEIGHTS, None)]
    assert SECRET not in result.stderr + evaluate("owner/missing", status=2).stderr


def test_the_token_can_be_withheld(hub, evaluate, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")
    evaluate()
    python(f"hf_hub_download('{NAME}', 'README.md')")
    assert {request.authorization for request in hub.requests} == {None}
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in evaluate("owner/private", status=2).stderr


def test_says_that_a_login_has_expired(hub, evaluate, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    hub.refusal = (401, {"X-Error-Message": "Bad login"})
    words = "has expired or is not valid (HTTP status 401: Bad login); run `hf auth login`"
    assert words in evaluate(status=2).stderr


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_uses_a_proxy(hub, store, evaluate, expected, monkeypatch, variable):
    store.url, proxy = hub.url, store.url  # The second server answers in the first one's name.
    monkeypatch.setenv(variable, proxy)
    assert evaluate().stdout == expected
    assert hub.requests == []
    assert WEIGHTS in store.downloads()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    store.requests.clear()
    evaluate()
    assert hub.requests != []
    assert store.requests == []


def test_trusts_only_the_named_authority(hub, evaluate, expected, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = Hub(hub.files, tls)
    monkeypatch.setenv("HF_ENDPOINT", secure.url)
    try:
        assert "certificate" in evaluate(status=2).stderr
        assert secure.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert evaluate().stdout == expected
    finally:
        secure.stop()


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_goes_on_after_a_cut(hub, store, evaluate, expected, ignores_ranges):
    store.cuts, store.ignores_ranges = [1000, 3000], ignores_ranges
    assert evaluate().stdout == expected
    third = "bytes=3000-" if ignores_ranges else "bytes=4000-"
    assert [request.range for request in store.requests] == [None, "bytes=1000-", third]


def test_half_a_file_is_never_taken_for_whole(hub, evaluate, expected, cache, monkeypatch):
    hub.cuts = [5000] + [0] * 6
    assert f"{NAME}/{WEIGHTS}: the download was cut after 5000 of" in evaluate(status=2).stderr
    assert not (cache / "snapshots" / hub.commit / WEIGHTS).is_symlink()
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert f"its {WEIGHTS} is not in the cache" in evaluate(status=2).stderr
    assert evaluate().stdout == expected
    assert [r.range for r in hub.requests if r.method == "GET"][-1] == "bytes=5000-"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not have the checksum"),
        (lambda data: data + b"more", "sent more than"),
        (lambda data: data[:100], "sent too little"),
    ],
)
def test_refuses_wrong_bytes(hub, evaluate, cache, damage, words):
    hub.damage = damage
    assert words in evaluate(status=2).stderr
    assert not (cache / "blobs" / checksum(WEIGHTS, hub.files[WEIGHTS])).exists()


def test_checks_small_files_too(hub, evaluate):
    hub.headers = {"ETag": '"' + "0" * 40 + '"'}
    assert "config.json: what arrived does not have the checksum" in evaluate(status=2).stderr


def test_mends_a_damaged_cache(hub, evaluate, expected, cache):
    evaluate()
    blob = cache / "blobs" / checksum(WEIGHTS, hub.files[WEIGHTS])
    blob.write_bytes(b"cut")
    blob.with_suffix(".incomplete").write_bytes(b"not how it starts")
    assert evaluate().stdout == expected


def test_processes_share_one_download(hub, evaluate, expected):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: evaluate().stdout, range(3))) == {expected}
    assert hub.downloads().count(WEIGHTS) == 1


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "is gated (HTTP status 401); accept its terms"),
        ((401, {"X-Error-Code": "RepoNotFound"}), "no such model"),
        ((404, {}), "no such model"),
        ((403, {}), "refuses access"),
        ((501, {}), "cannot be reached (HTTP status 501)"),
        ((429, {"Retry-After": "86400"}), "limits the rate of requests"),
        ((302, {"Location": f"/{NAME}/resolve/main/config.json"}), "too many redirects"),
        ((200, {}), "no valid commit or checksum"),
    ],
)
def test_says_why_there_is_no_model(hub, evaluate, refusal, words):
    hub.refusal = refusal
    assert words in evaluate(status=2).stderr


def test_says_which_file_is_missing(hub, evaluate):
    del hub.files[WEIGHTS]
    assert f"has no {WEIGHTS} on the hub" in evaluate(status=2).stderr


def test_offline_with_nothing_cached(hub, evaluate, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    assert "HF_HUB_OFFLINE is set" in evaluate(status=2).stderr
    assert hub.requests == []


def test_a_mistyped_path_stays_private(hub, evaluate, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    for path in ["runs/typo", "./a/b", "a/b/c", "a/config.json"]:
        assert "is no file, folder or preset" in evaluate(path, status=2).stderr
    assert hub.requests == []


def test_the_cache_serves_when_the_hub_is_down(propane, hub, evaluate, expected):
    evaluate()
    hub.commit = "2" * 40  # Of which only the config comes.
    propane.run("plan", "--model", NAME, "--batch-size", 1, "--seq-len", 32)
    hub.stop()
    result = evaluate()
    assert result.stdout == expected
    assert "cannot be reached" in result.stderr
    assert "so using the cache" in result.stderr


def test_a_new_commit_reuses_unchanged_files(hub, evaluate, expected, cache):
    evaluate()
    hub.commit = "2" * 40
    hub.files["config.json"] += b"\n"
    hub.requests.clear()
    assert evaluate().stdout == expected
    assert hub.downloads() == ["config.json"]
    assert (cache / "refs/main").read_text() == hub.commit


@pytest.mark.parametrize("where", ["ETag", "X-Repo-Commit", INDEX])
def test_names_from_the_server_stay_in_the_cache(hub, evaluate, tmp_path, where):
    outside = "../../../../outside.safetensors"
    if where == INDEX:
        shard(hub, [outside])
    else:
        hub.headers = {where: outside}
    message = evaluate(status=2).stderr
    assert ("not the name of a file" if where == INDEX else "no valid commit") in message
    assert not list(tmp_path.rglob("outside*"))
