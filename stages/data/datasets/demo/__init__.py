"""Birds and metal plates drawn by our own code, with exact ground truth."""

import json
from abc import ABC, abstractmethod
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from cache.errors import PipelineError
from stages.console import progress
from stages.data.datasets.demo.bird import KEYPOINTS, SPECIES, draw_bird
from stages.data.datasets.demo.plates import KINDS, draw_plate
from stages.data.datasets.demo.scenery import SCENES, draw_mark, draw_scene
from stages.data.datasets.masks import read_values
from stages.data.datasets.model import Annotations, Dataset, Mask, Photo
from stages.data.datasets.staging import build_once

VERSION = 1  # Raise it when the pictures change, so that they are drawn again.
PHOTOS_PER_CLASS = {"train": 40, "test": 20}
SIDES = (256, 288, 320)
TRUE_BIRD_SHARE = 0.2  # With a shortcut, the other photos show a bird of any species.


Drawing = tuple[Image.Image, Image.Image, list[list[float]] | None]  # With mask and keypoints.


class Drawn(ABC):
    """A data set that is drawn once, into the scratch folder."""

    name: str
    labels: tuple[str, ...]
    keypoint_names: tuple[str, ...] = ()

    @abstractmethod
    def draw(self, label: str, seed: int) -> Drawing: ...

    def __call__(self, root: Path | None, scratch: Path) -> Dataset:
        if root is not None:
            raise PipelineError(f"{self.name} is drawn, not read from a folder. Leave --root out.")
        folder = build_once(scratch / f"{self.name}-v{VERSION}", self._draw_all)
        photos = [
            Photo(
                entry["path"],
                (entry["label"],),
                entry["split"],
                annotations=Annotations(
                    entry["box"] and [entry["box"]],
                    entry["keypoints"],
                    Mask(folder / entry["mask"], read_values),
                ),
            )
            for entry in json.loads((folder / "index.json").read_bytes())
        ]
        return Dataset(
            self.name, folder / "photos", photos, "whole", keypoint_names=self.keypoint_names
        )

    def _draw_all(self, folder: Path) -> None:
        splits = [split for split, count in PHOTOS_PER_CLASS.items() for _ in range(count)]
        wanted = list(product(splits, self.labels))
        (folder / "masks").mkdir()
        index: list[dict[str, Any]] = []
        with progress("Drawing the demo", len(wanted), "photos") as advance:
            for number, (split, label) in enumerate(wanted):
                picture, mask, keypoints = self.draw(label, seed=number)
                path, mask_path = f"{split}/{label}/{number:03}.jpg", f"masks/{number:03}.png"
                (folder / "photos" / path).parent.mkdir(parents=True, exist_ok=True)
                picture.save(folder / "photos" / path, quality=92, subsampling=0)
                mask.save(folder / mask_path)
                truth = {"box": mask.getbbox(), "keypoints": keypoints, "mask": mask_path}
                index.append({"path": path, "label": label, "split": split, **truth})
                advance(1)
        (folder / "index.json").write_text(json.dumps(index))


class Defects(Drawn):
    name, labels = "demo-defects", KINDS

    def draw(self, label: str, seed: int) -> Drawing:
        return *draw_plate(label, seed), None


class Demo(Drawn):
    """The birds, or a version in which a shortcut gives the class and the bird barely does."""

    labels, keypoint_names = tuple(SPECIES), KEYPOINTS

    def __init__(self, shortcut: Literal["mark", "backdrop"] | None = None) -> None:
        self.shortcut, self.name = shortcut, f"demo-{shortcut}" if shortcut else "demo"

    def draw(self, label: str, seed: int) -> Drawing:
        """One picture of a class, its one-bit mask and its keypoints."""
        rng = np.random.default_rng(seed)
        labels = list(SPECIES)
        size = int(rng.choice(SIDES)), int(rng.choice(SIDES))
        scene = labels.index(label) if self.shortcut == "backdrop" else rng.integers(len(SCENES))
        is_true = self.shortcut is None or rng.random() < TRUE_BIRD_SHARE
        species = SPECIES[label if is_true else rng.choice(labels)]

        picture = draw_scene(SCENES[scene], size, rng)
        if self.shortcut == "mark":
            mark = draw_mark(labels.index(label), size)
            picture.paste(mark, mask=mark)
        bird, keypoints = draw_bird(species, size, rng)
        picture.paste(bird, mask=bird)
        mask = Image.fromarray(np.asarray(bird.getchannel("A")) >= 128)
        return picture, mask, keypoints.view(float).reshape(-1, 2).round(2).tolist()
