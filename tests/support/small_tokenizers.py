"""Small tokenizers in each family's configuration, and model folders that hold them."""

import functools
import json
from pathlib import Path
from typing import Any

from program import Propane
from tokenizer_checks import SAMPLES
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


def gemma() -> Tokenizer:
    """No space goes before a text, and runs of white space are added tokens as well as pieces."""
    tokenizer = sentencepiece(None)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = splitters.Split(" ", "merged_with_previous")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    runs = ["\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁▁"]
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
    tokenizer.add_special_tokens(["<start_of_turn>", "<end_of_turn>"])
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
    "gemma": gemma,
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


@functools.cache
def _text_of(name: str) -> str:
    return str((FAMILIES | VARIATIONS)[name]().to_str())


def spec_of(name: str) -> Any:
    """The contents of a tokenizer.json, for a test to change."""
    return json.loads(_text_of(name))


def added(text: str, **options: object) -> dict[str, object]:
    flags = dict.fromkeys(["normalized", "single_word", "lstrip", "rstrip"], False)
    return {"content": text, "special": True, **flags, **options}


def save_model(propane: Propane, folder: Path, files: dict[str, Any], **config: object) -> Path:
    """Random weights, with `files` (by stem) exactly as given, as another tool would leave them."""
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2}
    if config.setdefault("model_type", "llama") != "gpt2":
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    text = json.dumps(
        {"vocab_size": 1536, "bos_token_id": None, "eos_token_id": None, **sizes} | config
    )
    seed = folder.with_suffix(".json")
    seed.write_text(text)
    propane.run("export", "--model", seed, "--format", "hf", "--out", folder)
    (folder / "config.json").write_text(text)
    for stem, contents in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(contents))
    return folder
