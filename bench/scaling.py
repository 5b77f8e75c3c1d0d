"""Shows how time and memory grow at ten times the batch, the length and the data."""

import argparse
import json
import os
import random
import string
import tempfile
import time
from pathlib import Path

from runs import PROPANE, Result, random_tokens, run_child, train

Growth = dict[str, float]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="stories110m")
    parser.add_argument("--seq-len", type=int, default=256)
    parser.add_argument("--steps", type=int, default=3, help="timed, after one more")
    parser.add_argument("--rounds", type=int, default=3, help="in which the shapes take turns")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="for the data")
    parser.add_argument("--data-mb", type=int, default=10)
    parser.add_argument("--propane", default=PROPANE)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def matmul_flops(config: dict[str, int], rows: int, seq: int) -> float:
    """Of a Llama's step, with the half of attention that the mask leaves."""
    dim, layers = config["hidden_size"], config["num_hidden_layers"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer = dim * (2 * queries + 2 * keys + 3 * config["intermediate_size"]) + seq * queries
    return 6.0 * rows * seq * (layers * layer + dim * config["vocab_size"])


def growth(arithmetic: float, small: Result, large: Result) -> Growth:
    time_ratio = large.median_ms / small.median_ms
    return {"arithmetic": arithmetic, "time": time_ratio, "memory": large.peak_gb / small.peak_gb}


def grow_rows(args: argparse.Namespace, folder: Path) -> dict[str, Growth]:
    """Each batch has rows of a quarter, a half, three quarters and the whole of a length."""
    shapes = {"": (1, 100), "rows": (10, 100), "length of the rows": (1, 1000)}
    results, flops = {name: Result() for name in shapes}, {}
    for name, (repeats, longest) in list(shapes.items()) * args.rounds:
        lengths = [longest * quarters // 4 for quarters in (1, 2, 3, 4)] * repeats
        rows = [{"input_ids": random.choices(range(256), k=length + 1)} for length in lengths]
        (folder / "rows.json").write_text(json.dumps(rows))
        flags = {"--model": args.model, "--data": folder / "rows.json", "--steps": args.steps + 1}
        flags |= {"--batch-size": len(rows), "--seq-len": longest}
        train(args.propane, folder / "run", flags, 1, results[name])
        config = json.loads((folder / "run/config.json").read_text())
        flops[name] = sum(matmul_flops(config, 1, length) for length in lengths)
    return {
        name: growth(flops[name] / flops[""], results[""], results[name]) for name in shapes if name
    }


def grow_step(args: argparse.Namespace, folder: Path) -> dict[str, Growth]:
    shapes = {
        "": (1, args.seq_len),
        "batch": (10, args.seq_len),
        "sequence": (1, 10 * args.seq_len),
    }
    results = {name: Result() for name in shapes}
    data = random_tokens(folder, 10 * args.seq_len * (args.steps + 1) + 1)
    for name, (rows, seq) in list(shapes.items()) * args.rounds:
        flags = {"--model": args.model, "--data": data, "--steps": args.steps + 1}
        flags |= {"--batch-size": rows, "--seq-len": seq}
        train(args.propane, folder / "run", flags, 1, results[name])
    config = json.loads((folder / "run/config.json").read_text())
    flops = {name: matmul_flops(config, *shape) for name, shape in shapes.items()}
    return {
        name: growth(flops[name] / flops[""], results[""], results[name]) for name in shapes if name
    }


def grow_data(args: argparse.Namespace, folder: Path) -> Growth:
    """Of a whole run of one step, which tokenizes the text first."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # So that no tokens are cached yet.
    words = [
        "".join(random.choices(string.ascii_lowercase, k=random.randint(2, 9)))
        for _ in range(20_000)
    ]
    # So small that the data is most of the cost, with room for any tokenizer's ids.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 160_000, **sizes}
    model = folder / "config.json"
    model.write_text(json.dumps(config))
    results = []
    for megabytes in (args.data_mb, 10 * args.data_mb):
        with (folder / "text.txt").open("w") as text:
            while text.tell() < megabytes * 1e6:
                text.write(" ".join(random.choices(words, k=100)) + "\n")
        flags = {"--model": model, "--tokenizer": args.tokenizer, "--data": folder / "text.txt"}
        results.append(Result())
        start = time.perf_counter()
        train(args.propane, folder / "run", {**flags, "--steps": 1, "--seq-len": 8}, 1, results[-1])
        results[-1].step_ms.append(1000 * (time.perf_counter() - start))
    return growth(10, *results)


def main() -> None:
    args = parse_arguments()
    # The hub's cache stays where it is, and the tokenizer is in it before anything is timed.
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    run_child([args.propane, "tokenize", "--tokenizer", args.tokenizer, __file__], Result())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = grow_step(args, folder) | grow_rows(args, folder) | {"data": grow_data(args, folder)}
    if args.json:
        print(json.dumps(rows))
        return
    print(f"{'Ten times the':20}{'arithmetic':>12}{'time':>8}{'memory':>8}")
    for what, row in rows.items():
        print(f"{what:20}{row['arithmetic']:12.1f}{row['time']:8.1f}{row['memory']:8.2f}")


if __name__ == "__main__":
    main()
