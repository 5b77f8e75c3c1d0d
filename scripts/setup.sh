#!/usr/bin/env bash
# Installs what is missing from the named groups: scripts/setup.sh build lint peers ...
set -euo pipefail

PEERS=${PEERS:-$HOME/.cache/propane/peers}
LLAMA_CPP=${LLAMA_CPP:-$HOME/.cache/propane/llama}
OLLAMA=${OLLAMA:-$HOME/.cache/propane/ollama}
MACOS_TOOLS=${MACOS_TOOLS:-$HOME/.cache/propane/macos}
ARM_ROOT=${ARM_ROOT:-$HOME/.cache/propane/arm64}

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
    brew_install cmake ninja pkgconf highway fmt nlohmann-json cli11 xxhash pcre2 utf8proc libcsv \
      flatbuffers cpp-httplib
  else
    apt_install g++ make cmake ninja-build pkg-config mold libhwy-dev libfmt-dev \
      nlohmann-json3-dev libcli11-dev libxxhash-dev libpcre2-dev libutf8proc-dev libcsv-dev \
      libcurl4-openssl-dev libssl-dev libedit-dev libflatbuffers-dev libcpp-httplib-dev
  fi
}

setup_mpi() {
  if on_macos; then brew_install open-mpi; else apt_install libopenmpi-dev openmpi-bin; fi
}

setup_test() {
  if on_macos; then
    brew_install googletest google-benchmark
  else
    apt_install libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev
  fi
}

setup_package() {
  ! on_macos || fail "this builds a Debian package; on a Mac, see docs/api.md"
  apt_install dpkg-dev file
}

setup_lint() {
  if on_macos; then
    brew_install llvm@19
  else
    apt_install clang-19 clang-tidy-19 clang-format-19 libopenblas-dev
  fi
}

# PyTorch's tuning guide advises tcmalloc, so the benchmarks give it that.
setup_bench() {
  on_macos || apt_install libtcmalloc-minimal4
}

setup_fuzz() {
  if on_macos; then
    brew_install llvm@19
  else
    apt_install clang-19 libclang-rt-19-dev llvm-19
  fi
}

# The outside references, in an environment of their own. The product never needs them.
setup_peers() {
  local conda packages=(transformers peft safetensors numpy coremltools pytest ruff mypy
    nanobind openai datasets)
  local templates=trl==1.20.0 # For the chat templates among its files; it is never imported.
  [[ $(cat "$PEERS/installed" 2>/dev/null) != "${packages[*]} $templates" ]] || return 0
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
  "$PEERS/bin/python" -m pip install -q --no-deps "$templates"
  echo "${packages[*]} $templates" >"$PEERS/installed"
}

# The Python package is tested on the peers' interpreter, beside their PyTorch.
setup_python() {
  setup_peers
  on_macos || [[ -d $PEERS/conda-meta ]] || apt_install python3-dev
}

# Installs a package in a folder of its own, unless the folder has that program.
conda_install() {
  local conda folder=$1 program=$2 package=$3
  [[ ! -x $folder/bin/$program ]] || return 0
  conda=$(find_conda) || fail "$program comes from conda-forge; install micromamba, mamba or conda"
  "$conda" create -q -y -p "$folder" -c conda-forge "$package"
}

# conda-forge has ggml only as a part of llama.cpp.
install_llama_cpp() { conda_install "$LLAMA_CPP" llama-tokenize 'llama.cpp=9222=cpu*'; }

# llama.cpp and Ollama, which judge the GGUF files that propane writes.
setup_llama() {
  install_llama_cpp
  conda_install "$OLLAMA" ollama 'ollama=*=cpu*'
}

setup_ggml() {
  if on_macos; then brew_install ggml; else install_llama_cpp; fi
}

# A Vulkan driver that runs on the CPU.
setup_lavapipe() { apt_install mesa-vulkan-drivers; }

# GNUstep, for the stand-in framework.
setup_driver() {
  ! on_macos || fail "the stand-in is for Linux; on a Mac, run propane doctor"
  apt_install gobjc++ libgnustep-base-dev
}

# A compiler for macOS, with the headers of libraries as new as Homebrew's.
setup_macos() {
  local conda packages=(zig=0.15 actionlint fmt=12 libhwy=1.4 nlohmann_json=3 cli11=2 xxhash
    libcurl openssl pcre2 libutf8proc libedit flatbuffers cpp-httplib)
  ! on_macos || fail "this check is for Linux; on a Mac, run make test"
  apt_install make libopenblas-dev libcsv-dev
  [[ $(cat "$MACOS_TOOLS/installed" 2>/dev/null) != "${packages[*]}" ]] || return 0
  conda=$(find_conda) || fail "zig comes from conda-forge; install micromamba, mamba or conda"
  "$conda" create -q -y -p "$MACOS_TOOLS" -c conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$MACOS_TOOLS/installed"
}

# A cross compiler and qemu, and Debian's arm64 libraries, unpacked where they disturb nothing.
setup_arm() {
  local deb state=$ARM_ROOT/apt
  local packages=(libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libgtest-dev
    libgmock-dev libbenchmark-dev libopenblas-serial-dev libstdc++6)
  ! on_macos || fail "this check is for Linux; on a Mac, make test runs on NEON"
  apt_install g++-aarch64-linux-gnu qemu-user make cmake ninja-build pkg-config
  [[ $(cat "$ARM_ROOT/installed" 2>/dev/null) != "${packages[*]}" ]] || return 0
  mkdir -p "$state"/{lists,archives}/partial
  touch "$state/status"
  local apt=(apt-get -qq -y -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
  for deb in "$state"/archives/*.deb; do dpkg-deb -x "$deb" "$ARM_ROOT"; done
  rm -r "$state"
  echo "${packages[*]}" >"$ARM_ROOT/installed"
}

for group in "$@"; do
  declare -F "setup_$group" >/dev/null || fail "there is no group called $group"
  "setup_$group"
done
