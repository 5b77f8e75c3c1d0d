#!/usr/bin/env bash
# Installs what is missing from the named groups: scripts/setup.sh build lint peers ...
set -euo pipefail

PEERS=${PEERS:-$HOME/.cache/propane/peers}

fail() {
  echo "setup: $*" >&2
  exit 2
}

apt_install() {
  local missing=() package sudo=()
  command -v apt-get >/dev/null || fail "no apt-get here; install these by hand: $*"
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "setup: installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

brew_install() {
  local formula
  command -v brew >/dev/null || fail "Homebrew is missing; install it, or these by hand: $*"
  for formula in "$@"; do
    brew list --versions "$formula" >/dev/null || brew install "$formula"
  done
}

on_macos() { [[ $(uname) == Darwin ]]; }

# Prints the name of a conda front end, or fails if there is none.
find_conda() { command -v micromamba || command -v mamba || command -v conda; }

setup_build() {
  if on_macos; then
    brew_install cmake ninja pkgconf highway fmt nlohmann-json cli11 xxhash googletest \
      google-benchmark fortune
  else
    apt_install g++ make cmake ninja-build pkg-config mold libdnnl-dev libhwy-dev libfmt-dev \
      nlohmann-json3-dev libcli11-dev libxxhash-dev libgtest-dev libgmock-dev librapidcheck-dev \
      libbenchmark-dev fortunes fortunes-min
  fi
}

setup_lint() {
  if on_macos; then
    brew_install llvm@19
  else
    apt_install clang-19 clang-tidy-19 clang-format-19 libomp-19-dev
  fi
}

# The outside references, in an environment of their own. The product never needs them.
setup_peers() {
  local conda packages=(transformers safetensors numpy coremltools pytest ruff mypy)
  [[ $(cat "$PEERS/installed" 2>/dev/null) != "${packages[*]}" ]] || return 0
  if [[ ! -x $PEERS/bin/python ]]; then
    # conda-forge has a PyTorch without CUDA, which is a tenth of the download.
    if conda=$(find_conda); then
      "$conda" create -q -y -p "$PEERS" -c conda-forge python=3.12 pytorch-cpu pip
    else
      on_macos || apt_install python3-venv
      python3 -m venv "$PEERS"
    fi
  fi
  "$PEERS/bin/python" -m pip install -q torch "${packages[@]}"
  echo "${packages[*]}" >"$PEERS/installed"
}

for group in "$@"; do
  declare -F "setup_$group" >/dev/null || fail "there is no group called $group"
  "setup_$group"
done
