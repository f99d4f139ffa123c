"""Store a cache and models of the current format: `python -m tests.formats.make v3`.

Run it once for each new format version. A released version's folder never changes.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import pipeline
from stages.models.model import Model
from tests import tiny

HEADS = {
    "grounded": {"hidden": 16, "parts": 2, "evidence": "object", "masks": 0},
    "findings": {"hidden": 16, "clean_class": "blue", "masks": 0},
    "masks": {"hidden": 16, "parts": 2, "clean": False},
    "comfe": {"recipe": "paper", "hidden": 16, "layers": 1},
    "pdiscoformer": {"head": "pdiscoformer", "parts": 2, "masks": 0},
    "linear": {"head": "linear"},
}
STORAGES = ("int4", "int8", "fp16")


def answers(run, cache):
    """What a model makes of every image in a cache."""
    model = Model.load(run, torch.device("cpu"))
    features = model.open_features(cache)
    _, _, inference = next(model.infer(features, features.images["id"].to_numpy()))
    found = [
        inference.probabilities,
        inference.novelty[:, None],
        inference.output.evidence.mean(1, True),
    ]
    return torch.cat(found, 1).flatten().double().round(decimals=5).tolist()


def make(out):
    tiny.save_photos(Path("discs/train"), range(4), ("blue", "red"))
    tiny.save_photos(Path("discs/test"), [9], ("blue", "red"))
    for photo in list(Path("discs/train").glob("*/*.jpg")):
        is_coloured = np.ptp(np.asarray(Image.open(photo)), axis=2) > 100
        Image.fromarray(is_coloured).save(photo.with_name(f"{photo.stem}_mask.png"))
    weights = tiny.save_weights(Path("tiny.safetensors"))
    backbone = {"backbone": tiny.BACKBONE, "weights": weights, "size": 48}
    for storage in STORAGES:
        pipeline.embed(
            "discs", out=f"made/{storage}", storage=storage, images_per_chunk=8, **backbone
        )
    for name, settings in HEADS.items():
        pipeline.fit_head("made/int4", out=f"made/{name}", epochs=10, holdout=0.25, **settings)
        card = json.loads(Path("made", name, "model.json").read_text())
        card["features"] = "/features/int4"  # As on another machine.
        Path("made", name, "model.json").write_text(json.dumps(card, indent=1))
    expected = {
        f"{name} {storage}": answers(Path("made", name), f"made/{storage}")
        for name in HEADS
        for storage in STORAGES
    }
    Path("made/expected.json").write_text(json.dumps(expected))
    # The backbone is megabytes of random numbers. The rest save time, or name this machine.
    unwanted = ("backbone-*", "source.json", "survey.parquet", "checked.json", ".lock")
    shutil.copytree("made", out, ignore=shutil.ignore_patterns(*unwanted))


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        make(folder)
