"""Texts that are hard to tokenize, and the comparison with the tokenizers library."""

import json
import random
import subprocess
import unicodedata
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from program import ROOT, Propane
from tokenizers import Tokenizer

MEGABYTE = 1 << 20

ACCENTS = "Crème brûlée à São Paulo, Ångström, Việt Nam, ἀρχή, йод, 한국어 がぎぐ"
SAMPLES = {
    "prose": (ROOT / "LICENSE").read_text() + "I'M sure he'LL say it's 'theirs'; don’t.\r\n\r\n",  # noqa: RUF001
    "code": (ROOT / "src/text/utf8.cpp").read_text() + "def f(x):\n\tif x:\n\t\treturn  {}\n  \n ",
    "digits": "1 12 123 1234 1234567890 3.14159 1,000,000 2e-5 x86_64 ١٢٣٤ ²³ ½ Ⅻ  7\n\n8",
    "cjk": "神经网络的训练很慢。今日は、いい天気ですね！안녕하세요, 세계。𠮷野家\u3000全角",  # noqa: RUF001
    "emoji": "ok 👍🏽 👨\u200d👩\u200d👧\u200d👦🇧🇷 ❤\ufe0f!😀😀\n🫠",
    "accents": ACCENTS,
    "decomposed": unicodedata.normalize("NFD", ACCENTS) + " q\u0307\u0323 \u0958, \u212b \ufb01n",
    "blanks": "  a \u00a0b\u2003\u2003c\u180e\u180e d\x85\x85e\x0b\x0c\x1c\x1f f\u2028 \u2581g  ",
    "empty": "",
    "space": " ",
}
RUNS = {
    "one letter": "a" * MEGABYTE,
    "blank lines": "\n" * MEGABYTE,
    # The patterns of Llama 3 and Qwen step back over all of it.
    "spaces": " " * (MEGABYTE // 4) + "x",
}


def texts_for(reference: Tokenizer) -> dict[str, str]:
    """The samples, the added tokens in each kind of company, and a shuffle of bits of them all."""
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    special = "".join(f"{t}a{t} b {t}{t}  {t}, c\n{t}\n{t[:-1]} " for t in added)
    texts = {**SAMPLES, "special": special}
    rng = random.Random(0)
    sources = [text for text in texts.values() if text]
    bits = []
    # Enough for several threads.
    for _ in range(20_000):
        source = rng.choice(sources)
        start = rng.randrange(len(source))
        bits.append(source[start : start + rng.randint(1, 16)])
    return {**texts, "shuffle": "".join(bits)}


def run_tokenizer(
    program: Path, tokenizer: Path, texts: dict[str, str], folder: Path
) -> dict[str, Any]:
    files = [folder / f"{name}.txt" for name in texts]
    for file, text in zip(files, texts.values(), strict=True):
        file.write_bytes(text.encode())
    command = [program.with_name("run_tokenizer"), tokenizer, *files]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return dict(zip(texts, map(json.loads, lines), strict=True))


def assert_same(got: Sequence[object], want: Sequence[object], what: str) -> None:
    """Names the first difference: pytest would take minutes to show a long one."""
    if got != want:
        pairs = enumerate(zip(got, want, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(want)))
        near = slice(max(at - 3, 0), at + 4)
        raise AssertionError(f"{what} at {at}: {got[near]!r}, and not {want[near]!r}")


def check_samples(program: Path, tokenizer: Path, folder: Path) -> None:
    reference = Tokenizer.from_file(str(tokenizer))
    texts = texts_for(reference)
    for name, got in run_tokenizer(program, tokenizer, texts, folder).items():
        text = texts[name]
        want = reference.encode(text, add_special_tokens=False)
        assert_same(got["ids"], want.ids, f"ids of {name}")
        assert got["same_when_cut"], name
        decoded = reference.decode(want.ids, skip_special_tokens=False)
        assert_same(got["decoded"], decoded, f"decoded {name}")
        assert got["offsets"] == sorted(got["offsets"]), name
        if name in ("prose", "code", "cjk", "emoji", "special"):
            bytes_before = [0, *accumulate(len(c.encode()) for c in text)]
            starts = [bytes_before[start] for start, _ in want.offsets]
            assert_same(got["offsets"], starts, f"offsets of {name}")
        if name == "digits":
            assert got["before"] + got["ids"] + got["after"] == reference.encode(text).ids
            assert got["size"] == reference.get_vocab_size()


def check_runs(propane: Propane, tokenizer: Path, folder: Path) -> None:
    reference = Tokenizer.from_file(str(tokenizer))
    for name, text in RUNS.items():
        file = folder / "run.txt"
        file.write_bytes(text.encode())
        got = propane.json("tokenize", "--tokenizer", tokenizer, file)["ids"]
        want = reference.encode_batch_fast([text], add_special_tokens=False)[0].ids
        assert_same(got, want, name)
