"""A small SentencePiece vocabulary, in llama2.c's tokenizer.bin."""

import itertools
import struct

from families import VOCAB

WORDS = ["th", " t", "he", " th", "the", " the", "at", " c", " cat", "é ", "in", " s", " sat", "on"]
LETTERS = list(" thecasinoé猫.")
# Llama 2 gives runs of spaces one score, the lowest.
SPACES = ["  ", "   ", "    "]


def pieces() -> list[tuple[str, float]]:
    """By id, with their scores, which do not follow the ids."""
    start = ["<unk>", "\n<s>\n", "\n</s>\n"] + [f"<0x{byte:02X}>" for byte in range(256)]
    result = [(piece, 0.0) for piece in start] + [(piece, -1e9) for piece in SPACES]
    result += [(piece, -1.0 - 5 * i % len(WORDS)) for i, piece in enumerate(WORDS)]
    result += [(piece, -100.0) for piece in LETTERS]
    return result + [(chr(0x391 + i), -200.0) for i in range(VOCAB - len(result))]


def tokenizer_bin() -> bytes:
    encoded = [(piece.encode(), score) for piece, score in pieces()]
    records = [struct.pack("<fI", score, len(piece)) + piece for piece, score in encoded]
    return struct.pack("<I", max(len(piece) for piece, _ in encoded)) + b"".join(records)


def encode(text: str) -> list[int]:
    """As SentencePiece does: join the best scoring pair, the leftmost of equals, until none is."""
    table = {piece: (index, score) for index, (piece, score) in enumerate(pieces())}
    parts = []
    for letter in " " + text:
        parts += [letter] if letter in table else [f"<0x{byte:02X}>" for byte in letter.encode()]
    while pairs := [
        (-table[a + b][1], at)
        for at, (a, b) in enumerate(itertools.pairwise(parts))
        if a + b in table
    ]:
        at = min(pairs)[1]
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return [table[part][0] for part in parts]


TEXT = "the cat sat  on the     théé 猫 in that 犬.\nAt the end"
