#!/usr/bin/env bash
# The tests that put each kind of thread to work, for `make test-tsan`: tests/threads.sh BIN
set -euo pipefail
export TSAN_OPTIONS=halt_on_error=1 HF_HUB_OFFLINE=1

run() { "$bin/$1_test" --gtest_brief=1 --gtest_filter="$2"; }
bin=$1

run base '*'
run kernels '*/0:Gemm.TheSameBits*'                        # The pool, on the best SIMD target.
run text 'Tokenizer.ThreadsAndCuts*:Cache.*'
run data 'Documents.*'
run runtime '*AgreesWithTheHost*:*TimedStep*:*HandsOver*:*WhenTheEngineFails'  # The engine's queue.
run cli 'OnATerminal.*:Trace.*:Training.ASignalSaves*'      # The dashboard and the signals.
run cli 'Ranks.Give*:Ranks.AnOverflow*:Ranks.ASignal*'     # The thread that sums gradients.
