"""Make the data sets that test a prior's honesty, in Oxford Pets' layout, with exact masks.

    python -m benchmarks.hard_sets DATA OUT

DATA holds `oxford-iiit-pet` and `food-101`. Embed a set with `--dataset pets --root OUT/NAME`, and
all but `corners` with `--framing whole`.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

SIDE = 256
OBJECT, BACKGROUND = 1, 2

Example = tuple[Image.Image, Image.Image, str]  # The photo, its trimap and its class.


class Examples:
    def __init__(self, data: Path) -> None:
        self.pets = data / "oxford-iiit-pet"
        self.rng = np.random.default_rng(0)
        self.meals = sorted((data / "food-101" / "images").glob("*/*.jpg"))
        self.dishes = sorted({meal.parent for meal in self.meals})
        self.rng.shuffle(self.meals)
        self.tested = set((self.pets / "annotations" / "test.txt").read_text().split()[::4])
        self.breeds = sorted({name.rpartition("_")[0] for name in self.tested})

    def corners(self, name: str) -> Example:
        """A pet at half the frame's side, in a corner of a photo of food."""
        return self._paste(name, 1, SIDE // 2, self.rng.integers(2, size=2))

    def edges(self, name: str) -> Example:
        """A pet at the very edge of a frame three times as wide as it is high."""
        return self._paste(name, 3, SIDE * 3 // 4, [self.rng.integers(2), self.rng.random()])

    def empties(self, name: str) -> Example:
        """A camera trap: a pet anywhere, or in half of the frames, nothing."""
        if self.rng.random() < 0.5:
            return *self._backdrop(1), "Empty"
        return self._paste(name, 1, SIDE * 5 // 8, self.rng.random(2))

    def decoys(self, name: str) -> Example:
        """A pet anywhere on a dish. In training each breed has its own, and in testing another."""
        breed = self.breeds.index(name.rpartition("_")[0])
        dish = self.dishes[(breed + (name in self.tested) * self.rng.integers(1, 3)) % 3]
        self.meals.sort(key=lambda meal: meal.parent == dish)  # The last is taken next.
        return self._paste(name, 1, SIDE * 4 // 7, self.rng.random(2))

    def tissue(self, name: str) -> Example:
        """Stained cells from edge to edge. Their size and shape give the class."""
        kind = self.rng.integers(3)
        radii = np.array([(6, 6), (7.5, 7.5), (8.5, 5)][kind])
        photo = Image.new("RGB", (SIDE, SIDE), tuple(self.rng.integers(190, 250, 3).tolist()))
        stain = self.rng.integers([70, 20, 100], [150, 80, 180])
        for centre in self.rng.random((self.rng.integers(150, 300), 2)) * SIDE:
            reach = radii * self.rng.lognormal(0, 0.2, 2)
            colour = tuple((stain + self.rng.integers(0, 60)).tolist())
            ImageDraw.Draw(photo).ellipse([*(centre - reach), *(centre + reach)], colour)
        photo = photo.filter(ImageFilter.GaussianBlur(1))
        return photo, Image.new("L", photo.size, OBJECT), ["Small", "Large", "Flat"][kind]

    def _backdrop(self, n_wide: int) -> tuple[Image.Image, Image.Image]:
        photo = Image.new("RGB", (SIDE * n_wide, SIDE))
        for column in range(n_wide):
            meal = ImageOps.fit(Image.open(self.meals.pop()), (SIDE, SIDE))
            photo.paste(meal, (column * SIDE, 0))
        return photo, Image.new("L", photo.size, BACKGROUND)

    def _paste(self, name: str, n_wide: int, side: int, where: np.ndarray | list) -> Example:
        photo, trimap = self._backdrop(n_wide)
        outline = Image.open(self.pets / "annotations" / "trimaps" / f"{name}.png").convert("L")
        box = outline.point(lambda value: value != BACKGROUND).getbbox()
        pet = Image.open(self.pets / "images" / f"{name}.jpg").convert("RGB").crop(box)
        pet = ImageOps.contain(pet, (side, side))
        outline = outline.crop(box).resize(pet.size, Image.Resampling.NEAREST)
        corner = tuple(((np.array(photo.size) - pet.size) * where).astype(int).tolist())
        photo.paste(pet, corner, outline.point(lambda value: 255 * (value != BACKGROUND)))
        trimap.paste(outline, corner)
        return photo, trimap, name.rpartition("_")[0]


def write_set(pets: Path, out: Path, draw: Callable[[str], Example], step: int) -> None:
    (out / "images").mkdir(parents=True)
    (out / "annotations" / "trimaps").mkdir(parents=True)
    classes: dict[str, int] = {}
    for split in ("trainval", "test"):
        lines = []
        listed = (pets / "annotations" / f"{split}.txt").read_text().splitlines()[::step]
        for number, line in enumerate(listed, 1000 * (split == "test")):
            photo, trimap, label = draw(line.split()[0])
            photo.save(out / "images" / f"{label}_{number}.jpg", quality=92)
            trimap.save(out / "annotations" / "trimaps" / f"{label}_{number}.png")
            lines.append(f"{label}_{number} {classes.setdefault(label, len(classes) + 1)} 1 1\n")
        (out / "annotations" / f"{split}.txt").write_text("".join(lines))


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    for name, step in {"corners": 1, "edges": 2, "empties": 1, "tissue": 2, "decoys": 1}.items():
        examples = Examples(data)
        write_set(examples.pets, out / name, getattr(examples, name), step)
