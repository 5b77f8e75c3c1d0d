"""Trains a small model and continues prompts: python train_and_generate.py book.txt run"""

import argparse

import propane


def log(step: propane.Step) -> None:
    # Or wandb.log(step.scalars(), step=step.step).
    if step.val_loss is not None:
        print(f"step {step.step}/{step.steps}: loss {step.loss:.3f}, val_loss {step.val_loss:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=500)
    args = parser.parse_args()

    # Ctrl-C saves the run, and the same command goes on from there.
    propane.train(
        "tiny",
        args.data,
        args.out,
        steps=args.steps,
        seq_len=64,
        lr=1e-3,
        eval_every=100,
        resume=True,
        on_step=log,
    )
    model = propane.Model(args.out)
    for result in model.generate(["The ", "A "], max_tokens=60):
        print(result.text)


if __name__ == "__main__":
    main()
