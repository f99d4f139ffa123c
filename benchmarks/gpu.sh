#!/usr/bin/env bash
# Every test and speed figure that needs a GPU. Usage: benchmarks/gpu.sh [tests|heads|embed|whole]...
# With no network, pass WEIGHTS=FILE.safetensors; random weights serve for timing.
set -euo pipefail
cd "$(dirname "$0")/.."
weights=(${WEIGHTS:+--weights "$(realpath "${WEIGHTS:-.}")"})
speed() { echo "== speed $*"; python -m benchmarks.speed "$@"; }

for part in ${*:-tests heads embed whole}; do
  case $part in
    tests) python -m pytest -q tests/test_gpu.py tests/test_evaluate.py tests/heads tests/embed/test_views.py \
      tests/serve --deselect tests/heads/test_priors.py::test_the_default_finds_the_demos_birds ;;
    heads) speed heads; speed heads --classes 1000 --batch-size 1024 ;;
    embed) speed embed --photos 20200 "${weights[@]}" ;;
    # Food-101's counts. The second run finds the compiler's cache warm.
    whole) TORCHINDUCTOR_CACHE_DIR=$(mktemp -d) && export TORCHINDUCTOR_CACHE_DIR
      for _ in cold warm; do speed whole --photos 101000 "${weights[@]}"; done ;;
    *) echo "Unknown part: $part" >&2; exit 2 ;;
  esac
done
