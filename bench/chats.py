"""Times one epoch of LoRA on chats of uneven length, on the CPU, in propane and in peft.

Both get the same rows in the same order, with a loss on the replies alone. peft pads each batch to
its longest row, and has fused AdamW, its fastest precision and tcmalloc. Each runs in a process of
its own, in alternating rounds. Only the steps are timed; peak memory is that of the whole process.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from runs import PROPANE, Result, run_child, run_peer, torch_precisions, train

WORDS = """the a my your order parcel card account was is has not never still late wrong lost
charged again today yesterday please can you help check send refund change address password we will
have sent found it and but so thanks sorry for with to from after before week"""
# Each has the ranges of words in the system prompt, the user's message and the reply.
JOBS = {
    "chats": ((17, 17), (4, 130), (7, 98)),
    "long-prompt": ((295, 295), (5, 20), (5, 20)),
    "mixed": ((0, 0), (5, 750), (5, 750)),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--job", choices=JOBS, default="chats")
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lora-rank", type=int, default=8)
    parser.add_argument("--seq-len", type=int, help="propane's cap, which should not matter")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--alone", action="store_true", help="leave peft out")
    parser.add_argument("--propane", default=PROPANE)
    # For this script's own child processes.
    parser.add_argument("--torch-mode", help=argparse.SUPPRESS)
    parser.add_argument("--tokens", help=argparse.SUPPRESS)
    return parser.parse_args()


def write_chats(args: argparse.Namespace, path: Path) -> None:
    rng = random.Random(1)

    def text(low: int, high: int, share: float) -> str:
        # Short messages are the most common, as in real chats.
        return " ".join(
            rng.choices(WORDS.split(), k=round(max(low, 1) * (high / max(low, 1)) ** share))
        )

    system, user, reply = JOBS[args.job]
    opening = [{"role": "system", "content": text(*system, 0) if system[1] else "Help."}]
    with path.open("w") as file:
        for row in range(args.rows):
            size = rng.random() if row > 0 else 1
            other = size if args.job == "mixed" else rng.random()
            turns = [
                {"role": "user", "content": text(*user, size)},
                {"role": "assistant", "content": text(*reply, other)},
            ]
            print(json.dumps({"messages": opening + turns}), file=file)


def time_peft(args: argparse.Namespace) -> list[float]:
    import peft
    import torch
    import transformers

    torch.set_num_threads(args.threads)
    bf16 = args.torch_mode == "bf16"
    models: Any = transformers.AutoModelForCausalLM
    base = models.from_pretrained(args.model, dtype=torch.bfloat16 if bf16 else torch.float32)
    rank = args.lora_rank
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    model = peft.get_peft_model(base, lora).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 3e-4, betas=(0.9, 0.95), fused=True)
    rows, times = json.loads(Path(args.tokens).read_text())["rows"], []
    for first in range(0, len(rows), args.batch_size):
        batch = rows[first : first + args.batch_size]
        start = time.perf_counter()
        ids = torch.zeros(len(batch), max(len(row["ids"]) for row in batch), dtype=torch.long)
        labels = torch.full_like(ids, -100)
        for i, row in enumerate(batch):
            own = ids[i, : len(row["ids"])] = torch.tensor(row["ids"])
            labels[i, : len(own)] = own.where(torch.tensor(row["mask"]).bool(), -100)
        # Padding is on the right, so the causal mask hides it. Another would slow PyTorch.
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            model(ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(1000 * (time.perf_counter() - start))
    return times


def measure(args: argparse.Namespace, folder: Path) -> dict[str, Result]:
    data, tokens = folder / "chats.jsonl", folder / "tokens.json"
    write_chats(args, data)
    listing = ["tokenize", "--model", args.model, "--rows", data, "--mask-prompt", "--json"]
    tokens.write_text(run_child([args.propane, *listing], Result()))
    rows = json.loads(tokens.read_text())["rows"]
    lengths = [len(row["ids"]) for row in rows]
    print(
        f"{len(rows)} rows of {min(lengths)} to {max(lengths)} tokens: {sum(lengths)} in all, ",
        end="",
    )
    print(f"{sum(sum(row['mask']) for row in rows)} with a target")
    flags = {
        "--model": args.model,
        "--data": data,
        "--epochs": 1,
        "--batch-size": args.batch_size,
        "--lora-rank": args.lora_rank,
        "--threads": args.threads,
    } | ({"--seq-len": args.seq_len} if args.seq_len else {})
    modes = [] if args.alone else torch_precisions()
    results = {"propane": Result()} | {f"peft {mode}": Result() for mode in modes}
    for _ in range(args.rounds):
        train(
            args.propane,
            folder / "run",
            flags,
            0,
            results["propane"],
            "--mask-prompt",
            "--no-shuffle",
        )
        for mode in modes:
            run_peer(["--torch-mode", mode, "--tokens", tokens], results[f"peft {mode}"])
    return results


def main() -> None:
    args = parse_arguments()
    if args.torch_mode:
        print(json.dumps(time_peft(args)))
        return
    with tempfile.TemporaryDirectory() as folder:
        results = measure(args, Path(folder))
    seconds = {}
    for name, result in results.items():
        # Each step is the same in every round, so the median of each leaves disturbances out.
        steps = len(result.step_ms) // args.rounds
        seconds[name] = (
            sum(statistics.median(result.step_ms[i::steps]) for i in range(steps)) / 1000
        )
        print(f"{name:12}{seconds[name]:8.1f} s{result.peak_gb:8.2f} GB")
    if peers := [name for name in results if name != "propane"]:
        best = min(peers, key=seconds.__getitem__)
        ratio = seconds[best] / seconds["propane"]
        memory = results["propane"].peak_gb / results[best].peak_gb
        print(f"propane is {ratio:.2f} times as fast as {best}, in {memory:.2f} of its memory")


if __name__ == "__main__":
    main()
