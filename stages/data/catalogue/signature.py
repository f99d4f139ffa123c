"""A photo's perceptual signature, and the test of whether two show the same shot."""

import numpy as np
from PIL import Image

DECODE_SIDE = 40
GREY_SIDE = 20
COLOUR_SIDE = 4
SIGNATURE_BYTES = GREY_SIDE**2 + 2 * COLOUR_SIDE**2
N_FREQUENCIES = 8
# A 3% shift scores about 0.06. Different shots among 8,489 real photos start at 0.16.
MAX_MISMATCH = 0.11
MAX_COLOUR_DIFFERENCE = 32
EPSILON = 1e-3


def signature(image: Image.Image) -> bytes:
    """A grey thumbnail, followed by two smaller ones of chroma."""
    small = image.resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    grey, *chroma = small.convert("YCbCr").split()
    planes = [grey, *(plane.reduce(GREY_SIDE // COLOUR_SIDE) for plane in chroma)]
    return b"".join(plane.tobytes() for plane in planes)


def sketch(signatures: np.ndarray) -> np.ndarray:
    """Short unit vectors that lie close for similar layouts: whitened low frequencies."""
    frequency = np.arange(N_FREQUENCIES)
    cosines = np.cos(np.pi * np.outer(frequency, np.arange(GREY_SIDE) + 0.5) / GREY_SIDE)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    basis = np.kron(cosines, cosines) * np.hypot.outer(frequency, frequency).reshape(-1, 1)
    grey = _grey(signatures).reshape(len(signatures), GREY_SIDE**2)
    return _unit(grey @ basis.T.astype(np.float32), axis=1)


def same_shot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair agrees in colour, and in detail once a small movement is allowed for."""
    chroma = np.s_[:, GREY_SIDE**2 :]
    colour_difference = np.abs(first[chroma].astype(np.int16) - second[chroma]).max(axis=1)
    mismatch = _mismatch(_detail(first), _detail(second))
    return (colour_difference <= MAX_COLOUR_DIFFERENCE) & (mismatch < MAX_MISMATCH)


def _mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The share of two pictures' energy in the part of their difference that no warp explains.

    A small affine warp changes a picture by a sum of six fields, its gradients times 1, x and y,
    so one linear regression finds the best warp. The border, where content enters, is left out.
    """

    def inside(pictures: np.ndarray) -> np.ndarray:
        return pictures[:, 1:-1, 1:-1].reshape(len(pictures), -1)

    ramp = np.linspace(-0.5, 0.5, GREY_SIDE, dtype=np.float32)
    gradients = np.gradient((first + second) / 2, axis=(1, 2))
    fields = np.stack([inside(g * by) for g in gradients for by in (1, ramp, ramp[:, None])], 1)
    difference = inside(first - second)[..., None]
    ridge = EPSILON * np.eye(6, dtype=np.float32)
    warp = np.linalg.solve(fields @ fields.mT + ridge, fields @ difference)
    unexplained = ((difference - fields.mT @ warp) ** 2).sum(axis=(1, 2))
    return (unexplained + EPSILON) / (inside(first**2 + second**2).sum(axis=1) + EPSILON)


def _detail(signatures: np.ndarray) -> np.ndarray:
    """The thumbnails without their lighting: less their local mean, and of unit energy."""
    from scipy.ndimage import uniform_filter

    grey = _grey(signatures)
    return _unit(grey - uniform_filter(grey, (1, 5, 5), mode="nearest"), axis=(1, 2))


def _grey(signatures: np.ndarray) -> np.ndarray:
    grey = signatures[:, : GREY_SIDE**2].astype(np.float32).reshape(-1, GREY_SIDE, GREY_SIDE)
    return grey - grey.mean(axis=(1, 2), keepdims=True)


def _unit(values: np.ndarray, axis: int | tuple[int, int]) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=axis, keepdims=True) + EPSILON)
