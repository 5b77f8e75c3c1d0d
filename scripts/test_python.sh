#!/usr/bin/env bash
# Installs the Python package in a fresh environment outside the checkout, and tests it there.
#   scripts/test_python.sh wheel BUILD   from a wheel of what BUILD has already compiled
#   scripts/test_python.sh source        by `pip install .`
#   scripts/test_python.sh git           by `pip install git+file://...`, so as last committed
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PEERS=${PEERS:-$HOME/.cache/propane/peers}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$PEERS/bin/python" -m venv "$work/venv"
pip=("$work/venv/bin/pip" --quiet)

case ${1:-} in
  wheel)
    cmake --install "$2" --prefix "$work/prefix" >/dev/null
    "${pip[@]}" wheel --no-deps --wheel-dir "$work" "$root" \
      --config-settings="cmake.args=-DPROPANE_PREFIX=$work/prefix;-DPROPANE_WERROR=ON"
    rm -r "$work/prefix" # The wheel must not need it.
    package=$(echo "$work"/propane_ane-*.whl)
    ;;
  source) package=$root ;;
  git) package=git+file://$root ;;
  *) echo "usage: $0 wheel BUILD | source | git" >&2 && exit 2 ;;
esac

"${pip[@]}" install "$package" pytest
cd "$work"
venv/bin/python -m pytest -q "$root/tests/python" "$root/examples/python"
