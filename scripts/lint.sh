#!/usr/bin/env bash
# Runs every linter, with warnings as errors: scripts/lint.sh BUILD JOBS, or --fix to reformat.
set -euo pipefail
cd "$(dirname "$0")/.."

PEERS=${PEERS:-$HOME/.cache/propane/peers}
suffix=-19
if [[ $(uname) == Darwin ]]; then
  PATH=$(brew --prefix llvm@19)/bin:$PATH
  suffix=
fi

files() { git ls-files --cached --others --exclude-standard -- "$@"; }

if [[ ${1:-} == --fix ]]; then
  files '*.h' '*.c' '*.cpp' '*.m' '*.mm' | xargs "clang-format$suffix" -i
  "$PEERS/bin/ruff" format -q .
  exit
fi

files '*.h' '*.c' '*.cpp' '*.m' '*.mm' | xargs "clang-format$suffix" --dry-run -Werror
"$PEERS/bin/ruff" check -q .
"$PEERS/bin/ruff" format -q --check .
files '*.py' '*.pyi' ':!tests/peers' ':!tests/models' ':!tests/gpu' ':!tests/python' \
  ':!tests/support' | xargs "$PEERS/bin/mypy"
files '*.cpp' | xargs "$PEERS/bin/python" scripts/tidy.py --build "$1" --jobs "$2" --suffix="$suffix"
