"""The usual alternative: fine-tune a ResNet-18, and explain it with class activation maps.

    python -m benchmarks.finetune CACHE

It reads the cache's photos, splits and masks, and is judged as `pipeline evaluate` judges a head.
"""

import sys
import time

import numpy as np
import timm
import torch
from torch.nn import functional as F

from stages.data.features import Features, photos_folder
from stages.data.truth import Truth
from stages.devices import choose_device, has_bf16
from stages.evaluate.explanations import Measures
from stages.images.decode import decode
from stages.images.geometry import Grid

SIDE, GRID = 224, Grid(7, 7)
N_STEPS, BATCH_SIZE, LEARNING_RATE = 300, 32, 1e-3


def main(features: Features) -> None:
    torch.manual_seed(0)
    device, start, folder = choose_device(), time.perf_counter(), photos_folder(features.store)
    photos = [decode(folder / path).image for path in features.images["path"].to_pylist()]
    pixels = torch.tensor(np.stack([photo.resize((SIDE, SIDE)) for photo in photos]))
    labels = torch.from_numpy(features.labels(features.classes))
    model = timm.create_model("resnet18.a1_in1k", True, num_classes=len(features.classes))
    model.to(device, memory_format=torch.channels_last)
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))

    def scores(batch: torch.Tensor) -> torch.Tensor:
        """For each class and place. Their mean over places is the logits."""
        inputs = ((batch / 255 - mean) / std).permute(0, 3, 1, 2).to(device)
        with torch.autocast(device.type, torch.bfloat16, has_bf16(device)):
            return model.fc(model.forward_features(inputs).flatten(2).mT).mT.float().cpu()

    train, test = (torch.from_numpy(features.ids(split)) for split in ("train", "test"))
    chances = 1 / labels[train].bincount()[labels[train]]
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, N_STEPS)
    for step in range(N_STEPS):
        ids = train[torch.multinomial(chances, BATCH_SIZE, replacement=True)]
        batch = pixels[ids].flip(2) if step % 2 else pixels[ids]
        optimiser.zero_grad()
        F.cross_entropy(scores(batch).mean(2), labels[ids]).backward()
        optimiser.step()
        schedule.step()
    seconds = time.perf_counter() - start

    model.eval()
    with torch.no_grad():
        maps = torch.cat([scores(pixels[ids]) for ids in test.split(BATCH_SIZE)])
    answers = maps.mean(2).argmax(1)
    heatmaps = maps[range(len(test)), answers]
    heatmaps -= heatmaps.amin(1, keepdim=True)
    measures = Measures(Truth(features.annotations), GRID, 1)
    measures.add_heatmaps(test.numpy(), heatmaps, torch.eye(2, 3).expand(len(test), -1, -1))
    hits = (answers == labels[test]).float()
    by_class = labels[test].bincount(hits) / labels[test].bincount()
    results = {"top1": 100 * hits.mean(), "mean_class_accuracy": 100 * by_class.nanmean()}
    for name, value in (results | measures.results() | {"seconds": seconds}).items():
        print(f"{name} {value:.1f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Features(sys.argv[1]))
