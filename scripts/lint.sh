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
  files '*.h' '*.cpp' '*.m' '*.mm' | xargs "clang-format$suffix" -i
  "$PEERS/bin/ruff" format -q .
  exit
fi

files '*.h' '*.cpp' '*.m' '*.mm' | xargs "clang-format$suffix" --dry-run -Werror
"$PEERS/bin/ruff" check -q .
"$PEERS/bin/ruff" format -q --check .
files '*.py' ':!tests/peers' | xargs "$PEERS/bin/mypy"
# One SIMD target is enough: they all share one source.
files '*.cpp' | xargs -n 1 -P "$2" "clang-tidy$suffix" --quiet -p "$1" \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-DHWY_COMPILE_ONLY_STATIC
