#!/usr/bin/env bash
# Installs a finished build outside the checkout, and uses it there: tests/install/run.sh BUILD [DEB]
set -euo pipefail

source=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
deb=${2:+$(realpath "$2")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export HF_HUB_OFFLINE=1

fail() {
  echo "test-install: $*" >&2
  exit 1
}

# expect PATTERN COMMAND...: the command succeeds, and prints a line that matches.
expect() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} failed:"$'\n'"$output"
  grep -Eq -- "$1" <<<"$output" || fail "${*:2} did not print '$1':"$'\n'"$output"
}

train_with() {
  expect '"steps": ?3' "$1" train --model tiny --data text.txt --out "$2" --steps 3 --seq-len 32 --json
  [[ -s $2/model.safetensors ]] || fail "$1 saved no model"
}

cp "$source/LICENSE" text.txt
cmake --install "$build" --prefix first >/dev/null
mv first prefix # Nothing may depend on where it was put.
expect '^propane [0-9]' prefix/bin/propane --version
train_with prefix/bin/propane run
cmp prefix/share/doc/propane/copyright "$source/LICENSE"

for language in c cpp; do
  cp -R "$source/examples/$language" .
  CFLAGS='-std=c99 -pedantic -Wall -Wextra -Werror' CXXFLAGS='-pedantic -Wall -Wextra -Werror' \
    expect 'files have been written' cmake -S $language -B $language/build -G Ninja \
    -DCMAKE_PREFIX_PATH="$work/prefix"
  expect Linking cmake --build $language/build
done
expect '^y \(fp16\): 38 44 50 56 3.5 3 2.5 2$' c/build/projection
cpp/build/train_and_generate text.txt example >example.txt 2>&1 || fail "$(<example.txt)"
expect '^stopped at step' cat example.txt
expect '^wrote 40 tokens' cat example.txt
# The library and the program have the same defaults, so they measure the same.
read -r _ loss _ tokens _ < <(grep '^loss ' example.txt)
expect "^loss $loss, .* over $tokens tokens" \
  prefix/bin/propane eval --model example --data text.txt --seq-len 64
# An exception from the library is caught by its type.
cpp/build/train_and_generate missing.txt other 2>error.txt && fail "trained on a missing file"
expect '^error: .*missing.txt' cat error.txt

[[ -n $deb ]] || exit 0 # The rest is for Linux.

symbols=$(nm -DC --defined-only prefix/lib*/libpropane.so | cut -d' ' -f3-)
! grep -Ev '^(propane_|((typeinfo|typeinfo name|vtable) for )?propane::v1::)' <<<"$symbols" ||
  fail "libpropane exports the private symbols above"
diff <(grep '^propane_' <<<"$symbols" | sort) \
  <(grep -Eo 'propane_[a-z0-9_]+\(' prefix/include/propane/engine.h | tr -d '(' | sort) ||
  fail "libpropane's C functions are not those of engine.h"

rm -rf prefix/lib/propane # The modules, which the package leaves out.
dpkg-deb --extract "$deb" package
diff <(cd prefix && find . | sort) <(cd package/usr && find . | sort) ||
  fail "the package does not hold what cmake --install gives"
train_with package/usr/bin/propane packaged
LD_LIBRARY_PATH=$(dirname package/usr/lib*/libpropane.so) \
  expect 'package/usr/lib.*libpropane' ldd c/build/projection

depends=$(dpkg-deb --field "$deb" Depends)
[[ $depends != *mpi* ]] || fail "the package depends on MPI: $depends"
for library in $(objdump -p package/usr/bin/propane package/usr/lib*/libpropane.so |
  awk '$1 == "NEEDED" { print $2 }' | sort -u); do
  owner=$(dpkg-query --search "*-linux-gnu/$library" | sed -n '1s/:.*//p')
  [[ ", $depends," == *", $owner"[\ ,]* ]] || fail "$library is of $owner, which is not in: $depends"
done
echo "test-install: passed; the package depends on $depends"
