"""Tokenizers trained here in each family's configuration, against the tokenizers library."""

import json
import re
from array import array
from pathlib import Path

import pytest
from tokenizer_checks import SAMPLES, assert_same, check_runs, check_samples, run_tokenizer
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters
from tokenizers.trainers import BpeTrainer

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
# Emoji are left out, so that they need their bytes. The runs give long chains of merges.
TRAINING = [text for name, text in SAMPLES.items() if name != "emoji"]
TRAINING += ["a" * 37, "\n" * 21, " " * 19] * 9


def put_first(token: str, token_id: int):
    return processors.TemplateProcessing(f"{token} $A", special_tokens=[(token, token_id)])


def byte_level(*steps, normalizer=None, **options) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitters.Sequence([*steps, splitters.ByteLevel(**options)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = splitters.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TRAINING, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def with_pattern(pattern: str, normalizer=None) -> Tokenizer:
    split = splitters.Split(Regex(pattern), "isolated")
    return byte_level(split, normalizer=normalizer, add_prefix_space=False, use_regex=False)


def llama3() -> Tokenizer:
    spec = json.loads(with_pattern(LLAMA3_PATTERN).to_str())
    # Leaves words that only ignore_merges can reach.
    del spec["model"]["merges"][-400:]
    spec["model"]["ignore_merges"] = True
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    begin = put_first("<|im_start|>", tokenizer.token_to_id("<|im_start|>"))
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), begin]
    )
    return tokenizer


def sentencepiece(scheme: str | None, split: bool = False, fallback: bool = True) -> Tokenizer:
    trained = Tokenizer(models.BPE())
    trained.normalizer = normalizers.Replace(" ", "▁")
    trained.pre_tokenizer = splitters.Split(Regex("▁*[^▁]{0,40}"), "isolated")
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)] if fallback else []
    special = ["<unk>", "<s>", "</s>"]
    trainer = BpeTrainer(vocab_size=1500, special_tokens=special + byte_tokens, show_progress=False)
    trained.train_from_iterator(TRAINING, trainer)
    vocab = trained.get_vocab()
    # As transformers converts a SentencePiece model: every way to make a piece is a merge.
    halves = [(p[:i], p[i:]) for p in sorted(vocab, key=vocab.get) for i in range(1, len(p))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    tokenizer = Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=fallback)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = put_first("<s>", 1)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    if scheme is None:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), trained.normalizer])
    else:
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme=scheme, split=split)
    if not fallback:
        tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def with_flags(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_tokens(
        [
            AddedToken("[left]", lstrip=True, normalized=False),
            AddedToken("[right]", rstrip=True, normalized=False),
            AddedToken("[right]a", normalized=False),
            AddedToken("-word-", single_word=True, normalized=False),
            AddedToken("two words", normalized=True),
            AddedToken("Cre\u0300me", normalized=True),
        ]
    )
    return tokenizer


FAMILIES = {
    "gpt2": lambda: byte_level(add_prefix_space=False),
    "smollm2": lambda: byte_level(splitters.Digits(individual_digits=True), add_prefix_space=False),
    "llama3": llama3,
    "qwen": lambda: with_pattern(QWEN_PATTERN, normalizers.NFC()),
    "llama2": lambda: sentencepiece(None),
    "llama2-metaspace": lambda: sentencepiece("first"),
}
VARIATIONS = {
    "prefix-space": lambda: byte_level(add_prefix_space=True),
    "numbers-prefix-space": lambda: byte_level(splitters.Digits(), add_prefix_space=True),
    "other-pattern": lambda: with_pattern(r"[a-z]+ [a-z]+|^\s+|\d*", normalizers.NFD()),
    "nfkc": lambda: with_pattern(QWEN_PATTERN, normalizers.NFKC()),
    "metaspace-split": lambda: sentencepiece("always", split=True),
    "unknowns": lambda: sentencepiece("always", fallback=False),
    "qwen-flags": lambda: with_flags(FAMILIES["qwen"]()),
    "llama2-flags": lambda: with_flags(FAMILIES["llama2"]()),
    "metaspace-flags": lambda: with_flags(FAMILIES["llama2-metaspace"]()),
}


def save(name: str, folder: Path) -> Path:
    path = folder / "tokenizer.json"
    (FAMILIES | VARIATIONS)[name]().save(str(path))
    return path


@pytest.mark.parametrize("name", FAMILIES | VARIATIONS)
def test_ids_offsets_and_decoded_text(propane, tmp_path, name):
    check_samples(propane.path, save(name, tmp_path), tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_megabyte_of_one_character(propane, tmp_path, name):
    check_runs(propane, save(name, tmp_path), tmp_path)


def test_merges_spelled_as_strings(propane, tmp_path):
    path = save("gpt2", tmp_path)
    spec = json.loads(path.read_text())
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    path.write_text(json.dumps(spec))
    check_samples(propane.path, path, tmp_path)


def test_every_old_character_is_normalized_and_split_alike(propane, tmp_path):
    """The libraries know different versions of Unicode, but all of them know 3.2."""
    from unicodedata import ucd_3_2_0 as old

    known = (c for c in map(chr, range(0x3400)) if old.category(c) != "Cn")
    text = "".join(f"a{c}{c} 1{c}\u0323," for c in known)
    path = save("qwen", tmp_path)
    got = run_tokenizer(propane.path, path, {"all": text}, tmp_path)["all"]
    assert_same(got["ids"], Tokenizer.from_file(str(path)).encode(text).ids, "ids")
    assert got["same_when_cut"]


@pytest.mark.parametrize("model", [models.WordPiece, models.Unigram, models.WordLevel])
def test_other_models_are_refused_by_name(propane, tmp_path, model):
    path = tmp_path / "tokenizer.json"
    Tokenizer(model()).save(str(path))
    error = propane.run("tokenize", "--tokenizer", path, __file__, status=2).stderr
    assert re.search(f'tokenizer.json: model.type is "{model.__name__}"', error)


def test_a_large_corpus_is_cached_with_the_ids_of_the_whole(propane, tmp_path, monkeypatch):
    """With 152K ids, as Qwen has, and saved as Windows saves text."""
    spec = json.loads(FAMILIES["qwen"]().to_str())
    shift = 150_000
    vocab = {token: token_id + shift for token, token_id in spec["model"]["vocab"].items()}
    spec["model"]["vocab"] = {f"unused {i}": i for i in range(shift)} | vocab
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(spec))
    page = "<|endoftext|>".join(SAMPLES.values()).replace("\r", "") + "<|endoftext|>"
    copies = (5 << 20) // len(page.encode())
    (tmp_path / "book.txt").write_bytes((page * copies).replace("\n", "\r\n").encode("utf-16"))

    # The model is too small for the ids, which ends the run once they are cached.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = ["--model", "tiny", "--tokenizer", path, "--data", tmp_path / "book.txt"]
    for is_first in (True, False):
        messages = propane.run("eval", *flags, status=2).stderr
        assert "outside the model's vocabulary" in messages
        assert ("tokenizing" in messages) == is_first
    (cached,) = (tmp_path / "cache/propane/tokens").iterdir()
    want = Tokenizer.from_file(str(path)).encode(page).ids * copies
    assert_same(array("i", cached.read_bytes()[:-8]).tolist(), want, "ids")


@pytest.mark.parametrize("name", ["llama3", "llama2"])
@pytest.mark.parametrize("prompt", ["", "The software is"])
def test_generation_starts_stops_and_reads_as_in_transformers(propane, tmp_path, name, prompt):
    import reference
    import torch

    tokenizer = Tokenizer.from_file(str(save(name, tmp_path)))
    config = reference.config_of("llama", tied=False) | {"vocab_size": tokenizer.get_vocab_size()}
    model = reference.make_model(config)
    # Only whole characters, since the library repairs broken ones in more than one way.
    with torch.no_grad():
        for token_id in range(config["vocab_size"]):
            model.lm_head.weight[token_id] *= "\ufffd" not in tokenizer.decode([token_id])
    start = tokenizer.encode(prompt).ids

    def greedy() -> list[int]:
        made = model.generate(torch.tensor([start]), max_new_tokens=20, do_sample=False)
        return made[0, len(start) :].tolist()

    model.generation_config.eos_token_id = [0, greedy()[12]]
    model.save_pretrained(tmp_path)
    want = greedy()
    assert 1 < len(want) <= 13

    flags = ["--prompt", prompt, "--max-tokens", 20, "--temperature", 0]
    got = propane.json("generate", "--model", tmp_path, *flags)
    assert got["ids"] == want
    assert prompt + got["text"] == tokenizer.decode(
        start[1:] + want[:-1], skip_special_tokens=False
    )
