# embed always runs, because only it can see a changed photo or a lost chunk. It rewrites
# features/dvc.json, the cache's manifest, and the later stages rerun only if that has changed.
# Outputs persist so that DVC does not delete what a stage would resume from.
stages:
  embed:
    cmd: pipeline embed --pointer features/dvc.json
    always_changed: true
    params:
      - embed
    outs:
      - features/dvc.json: {persist: true}

  fit-head:
    cmd: pipeline fit-head --features features/dvc.json --out runs/dvc
    deps:
      - features/dvc.json
      - stages/fit_head
      - stages/backbones/gate.py
      - stages/backbones/weights.py
      - stages/data/__init__.py
      - stages/data/features.py
      - stages/data/folds.py
      - stages/data/intervals.py
      - stages/data/rates.py
      - stages/data/truth.py
      - stages/images
      - stages/models
      - stages/console.py
      - stages/devices.py
      - stages/kmeans.py
      - stages/settings.py
      - cache
    params:
      - fit_head
    outs:
      - runs/dvc/model.json: {persist: true}
      - runs/dvc/model.safetensors: {persist: true}
      - runs/dvc/curves.csv: {persist: true}

  threshold:
    cmd: pipeline threshold --run runs/dvc
    deps:
      - runs/dvc/model.json
      - stages/decide/threshold.py
      - stages/backbones/gate.py
      - stages/data/__init__.py
      - stages/data/features.py
      - stages/data/intervals.py
      - stages/data/rates.py
      - stages/data/truth.py
      - stages/images
      - stages/models
      - stages/console.py
      - stages/kmeans.py
      - stages/settings.py
      - cache
    outs:
      - runs/dvc/thresholds.json: {persist: true}

  evaluate:
    cmd: pipeline evaluate --run runs/dvc
    deps:
      - runs/dvc/model.json
      - runs/dvc/thresholds.json
      - stages/evaluate
      - stages/backbones/gate.py
      - stages/data/__init__.py
      - stages/data/features.py
      - stages/data/intervals.py
      - stages/data/rates.py
      - stages/data/truth.py
      - stages/explanations/fonts.py
      - stages/images
      - stages/models
      - stages/console.py
      - stages/devices.py
      - stages/kmeans.py
      - stages/settings.py
      - stages/spreadsheet.py
      - cache
    outs:
      - runs/dvc/predictions.parquet: {persist: true}
      - runs/dvc/classes.json: {persist: true}
      - runs/dvc/classes.csv: {persist: true}
      - runs/dvc/groups.csv: {persist: true}
      - runs/dvc/plots: {persist: true}
    metrics:
      - runs/dvc/metrics.json: {persist: true}

  review:
    cmd: pipeline review --run runs/dvc
    deps:
      - features/dvc.json
      - runs/dvc/model.json
      - stages/decide/next_labels.py
      - stages/decide/review.py
      - stages/backbones/gate.py
      - stages/data/__init__.py
      - stages/data/features.py
      - stages/data/folds.py
      - stages/data/intervals.py
      - stages/data/rates.py
      - stages/data/truth.py
      - stages/images
      - stages/models
      - stages/console.py
      - stages/devices.py
      - stages/kmeans.py
      - stages/settings.py
      - stages/spreadsheet.py
      - cache
    outs:
      - runs/dvc/label-errors.csv: {persist: true}
      - runs/dvc/label-next.csv: {persist: true}

  explain:
    cmd: pipeline explain --run runs/dvc
    deps:
      - runs/dvc/model.json
      - runs/dvc/predictions.parquet
      - runs/dvc/label-errors.csv
      - stages/explain
      - stages/backbones
      - stages/data/__init__.py
      - stages/data/features.py
      - stages/data/folds.py
      - stages/data/intervals.py
      - stages/data/rates.py
      - stages/data/truth.py
      - stages/explanations
      - stages/images
      - stages/models
      - stages/console.py
      - stages/devices.py
      - stages/kmeans.py
      - stages/settings.py
      - cache
    outs:
      - runs/dvc/exemplars: {persist: true}
      - runs/dvc/report: {persist: true}

plots:
  - runs/dvc/curves.csv: {x: epoch, y: loss}
  - runs/dvc/plots/confusion.png
  - runs/dvc/plots/curves.png
  - runs/dvc/plots/roc.png
  - runs/dvc/plots/precision-recall.png
  - runs/dvc/plots/reliability.png
