"""Time the CPU path beside its fastest peer, OpenVINO, in one run.

    python -m benchmarks.peer rate [N_PHOTOS]      views a second, on generated 512 px JPEGs
    python -m benchmarks.peer whole DATASET ROOT   from photos to a test score

In `whole`, the peer is one process that converts the backbone, embeds each photo once, and fits a
logistic regression to the class tokens. It explains nothing.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision import transforms as T

from benchmarks.serving import seconds
from benchmarks.speed import DEFAULTS, command, count_views, generate
from stages.backbones.runtime import openvino
from stages.data.datasets import ReadOptions, load_dataset
from stages.data.features import Features
from stages.devices import has_bf16

SIDE, N_TIMED = 224, 500


def converted() -> Any:
    """A queue with a stream for each core, in the fastest precision that the CPU has."""
    model = timm.create_model(DEFAULTS.backbone, pretrained=True, img_size=SIDE).eval()
    model.forward = model.forward_features
    example = torch.zeros(1, 3, SIDE, SIDE)
    graph = openvino.convert_model(torch.export.export(model, (example,)), input=[*example.shape])
    options = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": torch.get_num_threads()}
    options["INFERENCE_PRECISION_HINT"] = "bf16" if has_bf16(torch.device("cpu")) else "f32"
    return openvino.AsyncInferQueue(openvino.compile_model(graph, "CPU", options))


def class_tokens(queue: Any, views: Iterable[torch.Tensor]) -> np.ndarray:
    found = {}
    queue.set_callback(
        lambda done, n: found.update({n: done.get_output_tensor().data[0, 0].copy()})
    )
    for number, view in enumerate(views):
        queue.start_async(view[None].numpy(), number)
    queue.wait_all()
    return np.stack([found[number] for number in sorted(found)])


def rate(folder: Path, n_photos: str = "1010") -> None:
    """The peer runs before and after us, so that a busy spell favours neither."""
    photos, queue = generate(folder / "photos", int(n_photos)), converted()
    views = [torch.randn(3, SIDE, SIDE)] * N_TIMED
    class_tokens(queue, views[:10])
    before = seconds(lambda: class_tokens(queue, views))
    embedding, cache = command(folder, "embed", "--dataset", photos, "--probes", 0)
    after, n_views = (
        seconds(lambda: class_tokens(queue, views)),
        count_views(Features(folder / cache)),
    )
    ours, theirs = n_views / embedding, 2 * N_TIMED / (before + after)
    print(f"embed, whole command, {n_views} views: {ours:.1f} views/s")
    print(f"OpenVINO, bare backbone: {theirs:.1f} views/s; ours is {ours / theirs:.2f}x")


def probe(folder: Path, name: str, root: str) -> None:
    dataset = load_dataset(name, Path(root), folder, ReadOptions())
    normalise = T.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    view = T.Compose([T.Resize(256, Image.BICUBIC), T.CenterCrop(SIDE), T.ToTensor(), normalise])
    photos = (Image.open(dataset.root / photo.path).convert("RGB") for photo in dataset.photos)
    tokens = class_tokens(converted(), map(view, photos))
    labels, splits = np.array([(photo.label, photo.split) for photo in dataset.photos]).T
    fitted = LogisticRegression(max_iter=1000).fit(
        tokens[splits == "train"], labels[splits == "train"]
    )
    print(100 * fitted.score(tokens[splits == "test"], labels[splits == "test"]))


def whole(folder: Path, name: str, root: str) -> None:
    root = str(Path(root).resolve())
    embedding, _ = command(folder, "embed", "--dataset", name, "--root", root)
    fitting, _ = command(folder, "fit-head")
    scoring, printed = command(folder, "evaluate", "--json")
    ours, start = embedding + fitting + scoring, time.perf_counter()
    top1 = json.loads(printed)["top1"]
    print(f"ours: {embedding:.0f} + {fitting:.0f} + {scoring:.0f} = {ours:.0f} s, top-1 {top1:.1f}")
    line = [sys.executable, "-m", "benchmarks.peer", "probe", name, root]
    top1 = float(subprocess.run(line, check=True, capture_output=True).stdout)
    theirs = time.perf_counter() - start
    print(
        f"OpenVINO: {theirs:.0f} s, top-1 {top1:.1f}; ours takes {ours / theirs:.2f} times as long"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, whole, probe)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
