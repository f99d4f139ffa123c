#!/usr/bin/env bash
# Test and time every GPU path. Usage: benchmarks/gpu.sh [PART]...
#
#   tests      the tests that bear on a GPU, in several processes at once
#   compiled   compiled training steps against eager ones
#   head       the default head's rate, as a short run trains it
#   heads      the default head compiled, at 101 and 1,000 classes
#   defaults   embed and fit-head at Food-101's size
#   food       the same, then 50 epochs with a cold and a warm compiler cache, and streaming
#   others     other backbones, 518 px and tiles
#   quick      tests, head and defaults
#
# With no part, it runs tests, compiled, head, heads, food and others. It needs no network: the
# photos are generated, and the weights are random unless WEIGHTS names a file of ViT-S's.
set -uo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
status=0

speed() {
  echo "== speed $*"
  python -m benchmarks.speed "$@" 2>"$scratch/log" || { status=1; tail -n 20 "$scratch/log"; }
  tr '\r' '\n' <"$scratch/log" | grep -E '100%|failed' | tac | awk -F'[|:]' '!seen[$1, $NF]++' | tac
}

# Each argument is the arguments of one pytest process.
in_parallel() {
  local n pids=() arguments
  for arguments; do
    OMP_NUM_THREADS=2 python -m pytest -q --tb=short -p no:cacheprovider $arguments \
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

run() {
  export TORCHINDUCTOR_CACHE_DIR=$scratch/compiler-$1 TRITON_CACHE_DIR=$scratch/triton-$1
  case $1 in
    tests) in_parallel "tests/test_gpu.py -k not(compiled)" tests/test_devices.py \
      "tests/embed/test_check.py tests/embed/test_tiles.py" tests/cache/test_incremental.py \
      tests/test_evaluate.py tests/heads/test_training.py tests/serve/test_classifier.py tests/formats ;;
    compiled) mapfile -t cases < <(python -m pytest -q --co tests/test_gpu.py -k compiled | grep ::)
      in_parallel "${cases[@]}" ;;
    head) speed heads --default --no-compile ;;
    heads) speed heads --default; speed heads --default --classes 1000 --batch-size 1024 ;;
    defaults) speed defaults --photos 101000 "${weights[@]}" ;;
    food) speed defaults --photos 101000 "${weights[@]}" --also="--epochs 50" \
      --also="--epochs 50 --seed 1" --also="--epochs 2 --batch-size 1024 --memory-gb 0" ;;
    others) for flags in "--backbone vit_base_patch14_dinov2.lvd142m" "--backbone resnet50.a1_in1k" \
      "--size 518" "--size 896x672"; do
        speed embed --photos 4040 --no-baseline --random-weights $flags
      done ;;
    quick) run tests; run head; run defaults ;;
    *) echo "Unknown part: $1" >&2; exit 2 ;;
  esac
  echo "== $1 ended at $SECONDS s"
}

nvidia-smi --query-gpu=name --format=csv,noheader
for part in ${*:-tests compiled head heads food others}; do run "$part"; done
exit $status
