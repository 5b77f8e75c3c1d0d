#!/usr/bin/env bash
# Installs the Python package in a fresh environment outside the checkout, and tests it there.
#   scripts/test_python.sh wheel|source|git [BUILD]
# That is from a wheel, by `pip install .`, or by `pip install git+file://...` and so as last
# committed. With BUILD, pip packages what is compiled there rather than compile it all again.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PEERS=${PEERS:-$HOME/.cache/propane/peers}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$PEERS/bin/python" -m venv "$work/venv"
pip=("$work/venv/bin/pip" --quiet)

settings=()
if [[ -n ${2:-} ]]; then
  cmake --install "$2" --prefix "$work/prefix" >/dev/null
  settings=(--config-settings="cmake.args=-DPROPANE_PREFIX=$work/prefix;-DPROPANE_WERROR=ON")
fi

case ${1:-} in
  wheel)
    "${pip[@]}" wheel --no-deps --wheel-dir "$work" "$root" ${settings[@]+"${settings[@]}"}
    package=$(echo "$work"/propane_ane-*.whl)
    ;;
  source) package=$root ;;
  git) package=git+file://$root ;;
  *) echo "usage: $0 wheel|source|git [BUILD]" >&2 && exit 2 ;;
esac

"${pip[@]}" install pytest
"${pip[@]}" install "$package" ${settings[@]+"${settings[@]}"}
rm -rf "$work/prefix" # The package must not need it.
cd "$work"
venv/bin/python -m pytest -q "$root/tests/python" "$root/examples/python"
