"""Times a whole training step on the CPU, in propane and in each of PyTorch's modes.

Both train the same architecture on random tokens, with clipping and AdamW. Each runs in a process
of its own, in alternating rounds, so that a change in the machine's load touches all alike. Peak
memory is that of the whole process, loading and saving included.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from runs import PROPANE, Result, random_tokens, run_child, run_peer, torch_precisions, train

ONLY_AVX2 = {
    "PROPANE_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="stories110m", help="as for propane")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--seq-len", type=int, default=256)
    parser.add_argument("--lora-rank", type=int, default=0, help="against peft, on bf16 files")
    parser.add_argument("--warm-up", type=int, default=2, help="untimed steps in a round")
    parser.add_argument("--steps", type=int, default=6, help="timed steps in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--fp32", action="store_true", help="hold both to fp32")
    parser.add_argument("--avx2", action="store_true", help="hold both to AVX2")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    parser.add_argument("--propane", default=PROPANE)
    parser.add_argument("--json", action="store_true")
    # For this script's own child processes.
    parser.add_argument("--torch-mode", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    return parser.parse_args()


def torch_model(args: argparse.Namespace, bf16: bool) -> Any:
    import torch
    import transformers

    models: Any = transformers.AutoModelForCausalLM
    if not args.lora_rank:
        config = transformers.AutoConfig.from_pretrained(args.folder, use_cache=False)
        return models.from_config(config, attn_implementation="sdpa", dtype=torch.float32)
    import peft

    dtype = torch.bfloat16 if bf16 else torch.float32
    base = models.from_pretrained(args.folder, dtype=dtype, use_cache=False)
    rank = args.lora_rank
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(base, lora)


def time_torch(args: argparse.Namespace) -> list[float]:
    import torch

    bf16 = "bf16" in args.torch_mode
    torch.set_num_threads(args.threads)
    model = torch_model(args, bf16)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 3e-4, betas=(0.9, 0.95), fused=True)

    def find_loss(rows: torch.Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = model(rows[:, :-1]).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    forward = torch.compile(find_loss) if "compiled" in args.torch_mode else find_loss
    times = []
    for _ in range(args.warm_up + args.steps):
        rows = torch.randint(model.config.vocab_size, (args.batch_size, args.seq_len + 1))
        start = time.perf_counter()
        forward(rows).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(1000 * (time.perf_counter() - start))
    return times[args.warm_up :]


def default_precision(propane: object) -> str:
    """What `--precision auto` takes on this CPU."""
    report = json.loads(run_child([propane, "doctor", "--part", "cpu", "--json"], Result()))
    return next(str(c["data"]["precision"]) for c in report["parts"]["cpu"] if c["name"] == "gemm")


def measure(args: argparse.Namespace, folder: Path) -> dict[str, Result]:
    peer = "peft" if args.lora_rank else "PyTorch"
    modes = [
        f"{peer} {each}" for each in (["fp32"] if args.fp32 or args.avx2 else torch_precisions())
    ]
    modes += [f"{mode}, compiled" for mode in modes if args.compile]
    precision = "fp32" if args.fp32 else default_precision(args.propane)
    ours = Result()
    results = {f"propane {precision}": ours} | {mode: Result() for mode in modes}
    model, peers_model = args.model, folder / "run"
    if args.lora_rank:
        model = peers_model = folder / "base"
        export = ["export", "--model", args.model, "--format", "hf", "--dtype", "bf16"]
        run_child([args.propane, *export, "--out", model], Result())
    steps = args.warm_up + args.steps
    flags = {
        "--model": model,
        "--data": random_tokens(folder, steps * args.batch_size * args.seq_len + 1),
        "--steps": steps,
        "--batch-size": args.batch_size,
        "--seq-len": args.seq_len,
        "--lora-rank": args.lora_rank,
        "--threads": args.threads,
        "--precision": precision,
    }
    for _ in range(args.rounds):
        train(args.propane, folder / "run", flags, args.warm_up, ours)
        for mode in modes:
            run_peer(["--torch-mode", mode, "--folder", peers_model], results[mode])
    return results


def report(args: argparse.Namespace, results: dict[str, Result]) -> None:
    ours, *peers = results
    best = min(peers, key=lambda name: results[name].median_ms)
    ratio = results[best].median_ms / results[ours].median_ms
    memory = results[ours].peak_gb / results[best].peak_gb
    if args.json:
        modes = {n: {"step_ms": r.median_ms, "peak_gb": r.peak_gb} for n, r in results.items()}
        figures = {"best_peer": best, "ratio": ratio, "memory_ratio": memory}
        print(json.dumps({"model": args.model, "modes": modes, **figures}))
        return
    print(f"{args.model}, batch {args.batch_size}, sequence {args.seq_len}, {args.threads} threads")
    print(f"{'':32}{'median ms':>10}{'least':>10}{'most':>10}{'peak GB':>10}")
    for name, r in results.items():
        times = "".join(f"{ms:10.1f}" for ms in (r.median_ms, min(r.step_ms), max(r.step_ms)))
        print(f"{name:32}{times}{r.peak_gb:10.2f}")
    print(f"{ours} is {ratio:.2f} times as fast as {best}, in {memory:.2f} of its memory")


def main() -> None:
    args = parse_arguments()
    if args.torch_mode:
        print(json.dumps(time_torch(args)))
        return
    if args.avx2:
        os.environ.update(ONLY_AVX2)
    with tempfile.TemporaryDirectory() as folder:
        report(args, measure(args, Path(folder)))


if __name__ == "__main__":
    main()
