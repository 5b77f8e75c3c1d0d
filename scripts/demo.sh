#!/usr/bin/env bash
# Trains the tiny preset on the fortune files and prints a sample: scripts/demo.sh PROPANE FOLDER
set -euo pipefail

propane=$1
folder=$2
fortunes=/usr/share/games/fortunes
[[ $(uname) != Darwin ]] || fortunes=$(brew --prefix fortune)/share/games/fortunes

mkdir -p "$folder"
# Plain ASCII prose, with a blank line for each "%" that parts two fortunes.
(cd "$fortunes" && cat people wisdom work literature science education love) |
  LC_ALL=C tr -cd '\t\n -~' | sed 's/^%$//' >"$folder/fortunes.txt"

"$propane" train --model tiny --data "$folder/fortunes.txt" --out "$folder/model" --overwrite \
  --steps 500 --batch-size 12 --seq-len 64 --lr 3e-3 --warmup 30 --val-fraction 0.02
"$propane" generate --model "$folder/model" --prompt "The secret of " --max-tokens 300 \
  --context 64 --temperature 0.6
