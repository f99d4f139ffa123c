"""A backbone and photos small enough that a whole stage takes a second."""

import numpy as np
from PIL import Image, ImageDraw

from stages.images.encoding import Encoding, Size

BACKBONE, SIZE = "test_vit.r160_in1k", 80
COLOURS = {"blue": (30, 60, 230), "green": (30, 200, 60), "red": (230, 40, 30)}


def save_weights(path, seed=0):
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(seed)
    safetensors.torch.save_file(timm.create_model(BACKBONE).state_dict(), path)
    return path


def draw_photo(label, seed):
    """A disc in the class's colour, on grey blotches, in a frame of a random shape."""
    rng = np.random.default_rng([seed, *label.encode()])
    size = tuple(rng.integers(90, 140, 2).tolist())
    blotches = Image.fromarray(rng.integers(60, 200, (6, 6), dtype=np.uint8))
    photo = blotches.resize(size, Image.Resampling.BICUBIC).convert("RGB")
    centre, radius = rng.uniform(0.3, 0.7, 2) * size, rng.uniform(22, 32)
    colour = COLOURS.get(label, (240, 220, 30))
    ImageDraw.Draw(photo).ellipse([*(centre - radius), *(centre + radius)], colour)
    return photo


def save_photos(folder, seeds, labels=tuple(COLOURS)):
    for label in labels:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            draw_photo(label, seed).save(folder / label / f"{seed}.jpg", quality=90)
    return folder


def encoding(size=SIZE, framing="whole", backbone=BACKBONE, **options):
    size = Size(size, size) if isinstance(size, int) else Size(*size)
    return Encoding(backbone, "", size, framing, **options)
