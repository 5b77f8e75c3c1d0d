"""Measures the peak memory of fine-tuning, with LoRA and in full, in propane and in PyTorch.

Each runs in a process of its own, and its peak is the resident set of that whole process: loading
and, for propane, saving are in it. If the hub withholds Qwen3-0.6B, random bf16 weights in its
shapes stand in, which takes the same memory.
"""

import argparse
import array
import json
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from train_step import ROOT, Result, run_child

QWEN3 = "Qwen/Qwen3-0.6B"
RANK = 8
# With LoRA, the frozen weights may stay in bf16; in full, AdamW needs them in fp32.
PEERS = {"lora": ["peft fp32", "peft bf16"], "full": ["PyTorch fp32"]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=QWEN3, help="a hub name or a Hugging Face folder")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--seq-len", type=int, default=256)
    parser.add_argument("--steps", type=int, default=2, help="the second has the moments too")
    parser.add_argument("--device", default="cpu", help="propane's")
    parser.add_argument("--only", choices=PEERS, help="measure only this kind of run")
    parser.add_argument("--no-peers", action="store_true", help="measure only propane")
    parser.add_argument("--propane", default=os.environ.get("PROPANE", ROOT / "build/bin/propane"))
    parser.add_argument("--json", action="store_true")
    # For this script's own child processes.
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    return parser.parse_args()


def train_peer(args: argparse.Namespace) -> None:
    import torch
    import transformers

    dtype = torch.bfloat16 if "bf16" in args.peer else torch.float32
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_pretrained(args.model, dtype=dtype, use_cache=False)
    if "peft" in args.peer:
        import peft

        lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 2e-5, betas=(0.9, 0.95), fused=True)
    for _ in range(args.steps):
        rows = torch.randint(256, (args.batch_size, args.seq_len))
        model(input_ids=rows, labels=rows).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()


def find_model(args: argparse.Namespace, scratch: Path) -> tuple[Path, str]:
    """Its folder, and what to call it."""
    from huggingface_hub import snapshot_download

    if Path(args.model).is_dir():
        return Path(args.model), args.model
    try:
        files = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
        return Path(snapshot_download(args.model, allow_patterns=files)), args.model
    except OSError:
        if args.model != QWEN3:
            raise
    export = ["export", "--model", "qwen3-0.6b", "--format", "hf", "--dtype", "bf16"]
    run_child([args.propane, *export, "--out", scratch / "model"], Result())
    return scratch / "model", f"random weights in the shapes of {QWEN3}"


def propane_command(args: argparse.Namespace, model: Path, scratch: Path) -> list[object]:
    ids = random.choices(range(256), k=args.steps * args.batch_size * args.seq_len + 1)
    (scratch / "tokens.bin").write_bytes(array.array("H", ids).tobytes())
    return [
        *(args.propane, "train", "--model", model, "--data", scratch / "tokens.bin"),
        *("--out", scratch / "run", "--overwrite", "--steps", args.steps, "--val-fraction", 0),
        *("--batch-size", args.batch_size, "--seq-len", args.seq_len, "--device", args.device),
    ]


def peak_gb(command: list[object]) -> float:
    result = Result()
    run_child(command, result)
    return result.peak_gb


def has_bf16() -> bool:
    """Without it, a bf16 step takes PyTorch minutes. A child asks, to keep this process small."""
    code = "import torch; print(torch.ops.mkldnn._is_mkldnn_bf16_supported())"
    return run_child([sys.executable, "-c", code], Result()).strip() == "True"


def measure(args: argparse.Namespace, kind: str, model: Path, scratch: Path) -> dict[str, Any]:
    lora = ["--lora-rank", RANK if kind == "lora" else 0]
    ours = peak_gb([*propane_command(args, model, scratch), *lora])
    peers = {
        peer: peak_gb([sys.executable, *sys.argv, "--model", model, "--peer", peer])
        for peer in ([] if args.no_peers else PEERS[kind])
        if "bf16" not in peer or has_bf16()
    }
    ratio = ours / min(peers.values()) if peers else None
    return {"peak_gb": {"propane": ours, **peers}, "ratio": ratio}


def main() -> None:
    args = parse_arguments()
    if args.peer:
        return train_peer(args)
    with tempfile.TemporaryDirectory() as scratch:
        model, name = find_model(args, Path(scratch))
        kinds = [args.only] if args.only else list(PEERS)
        results = {kind: measure(args, kind, model, Path(scratch)) for kind in kinds}
    if args.json:
        return print(json.dumps({"model": name, **results}))
    print(f"{name}, batch {args.batch_size}, sequence {args.seq_len}, on {args.device}")
    for kind, result in results.items():
        for who, peak in result["peak_gb"].items():
            print(f"{kind:6}{who:16}{peak:8.2f} GB")
        if result["ratio"]:
            print(f"{kind:6}propane takes {result['ratio']:.2f} of the least peer's")


if __name__ == "__main__":
    main()
