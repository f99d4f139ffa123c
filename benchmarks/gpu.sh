#!/usr/bin/env bash
# Test and time every GPU path. Usage: benchmarks/gpu.sh [PART]...
#
#   tests      the tests that bear on a GPU, in several processes at once
#   compiled   compiled training steps against eager ones
#   head       the default head's rate without compiling, at 101 and 1,000 classes
#   heads      the same, compiled from a cold cache
#   defaults   embed and fit-head at Food-101's size, with each one's rate
#   food       the same, then 50 epochs, and 2 epochs streamed from the store
#   others     a convolutional backbone, tiles, and the commands that follow a fit
#   quick      tests and defaults
#
# With no part, it runs tests, food, compiled, heads and others. It stops after LIMIT seconds, 570
# unless set, and fails if anything is left. It needs no network: the photos are generated, and the
# weights are random unless WEIGHTS names a file of ViT-S's.
set -uo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
status=0

# Python, for no longer than the time that is left.
limited() {
  local left=$((${LIMIT:-570} - SECONDS))
  ((left > 0)) && timeout --foreground --signal=INT --kill-after=5 "$left" python "$@" && return
  ((SECONDS < ${LIMIT:-570})) || echo "Out of time: python $*" >&2
  return 1
}

speed() {
  echo "== speed $*"
  limited -m benchmarks.speed "$@" 2>"$scratch/log" || { status=1; tail -n 20 "$scratch/log"; }
  tr '\r' '\n' <"$scratch/log" | grep -E '100%|failed' | tac | awk -F'[|:]' '!seen[$1, $NF]++' | tac
}

# Each argument is the arguments of one pytest process.
in_parallel() {
  local n pids=() arguments
  for arguments; do
    OMP_NUM_THREADS=2 limited -m pytest -q --tb=short --show-capture=stderr --disable-warnings -p no:cacheprovider $arguments \
      >"$scratch/test${#pids[@]}" 2>&1 &
    pids+=($!)
  done
  for n in "${!pids[@]}"; do
    echo "== pytest ${*:n+1:1}"
    if wait "${pids[n]}"; then tail -n 1 "$scratch/test$n"; else status=1; tail -n 60 "$scratch/test$n"; fi
  done
}

weights=(--random-weights)
[[ ${WEIGHTS:-} ]] && weights=(--weights "$(realpath "$WEIGHTS")")

heads() {
  speed heads --default "$@"
  speed heads --default --classes 1000 --batch-size 1024 "$@"
}

food() {
  wait
  rm -rf "$scratch"/food/{features,runs}
  speed defaults --photos 101000 --keep "$scratch/food" "${weights[@]}" "$@"
}

run() {
  export TORCHINDUCTOR_CACHE_DIR=$scratch/compiler-$1 TRITON_CACHE_DIR=$scratch/triton-$1
  case $1 in
    tests) in_parallel "tests/test_gpu.py -k not(compiled)" tests/test_devices.py \
      "tests/embed/test_check.py tests/embed/test_tiles.py" tests/cache/test_incremental.py \
      tests/test_evaluate.py tests/heads/test_training.py tests/serve/test_classifier.py tests/formats \
      tests/embed/test_loader.py tests/embed/test_hiding.py tests/explain/test_say.py tests/decide/test_folds.py \
      "tests/decide/test_review.py tests/decide/test_threshold.py" ;;
    compiled) mapfile -t cases < <(python -m pytest -q --co tests/test_gpu.py -k compiled | grep ::)
      in_parallel "${cases[@]}" ;;
    head) heads --no-compile ;;
    heads) heads ;;
    defaults) food ;;
    food) food --also="--epochs 50" --also="--epochs 2 --batch-size 1024 --memory-gb 0" ;;
    others) speed embed --photos 4040 --no-baseline --random-weights --backbone resnet50.a1_in1k
      speed embed --photos 404 --no-baseline --random-weights --size 896x672
      speed decisions --photos 10100 "${weights[@]}" ;;
    quick) run tests; run defaults ;;
    *) echo "Unknown part: $1" >&2; exit 2 ;;
  esac
  echo "== $1 ended at $SECONDS s"
}

nvidia-smi --query-gpu=name --format=csv,noheader
parts=${*:-tests food compiled heads others}
if [[ $parts =~ ^(tests|quick) && $parts =~ quick|defaults|food ]]; then  # Draw while the tests run.
  limited -m benchmarks.speed photos --photos 101000 --keep "$scratch/food" &
fi
for part in $parts; do run "$part"; done
exit $status
