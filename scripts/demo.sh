#!/usr/bin/env bash
# Scores a small model on the sample task, tunes it, and scores it again:
# scripts/demo.sh PROPANE FOLDER
set -euo pipefail

propane=$1
folder=$2
base=HuggingFaceTB/SmolLM2-135M-Instruct
data=(--data examples/tickets --mask-prompt)
ticket="My parcel is two weeks late"

say() { printf '\n== %s\n' "$*"; }

say "$base (a download of 270 MB) is asked to route 40 support tickets. Expect none right."
"$propane" eval --model $base "${data[@]}" --split test --generate
say "It is tuned on 160 others, for about a minute. Expect val_loss to fall from 7.5 to under 0.1."
"$propane" train --model $base "${data[@]}" --lora-rank 8 --out "$folder" --overwrite
say "The same 40 tickets again. Expect about 34 right."
"$propane" eval --model "$folder" "${data[@]}" --split test --generate
say "A new ticket: $ticket"
"$propane" generate --model "$folder" --chat --temperature 0 --prompt "$ticket"
say "Try your own with \`$propane chat --model $folder\`, and then read docs/tutorial.md."
