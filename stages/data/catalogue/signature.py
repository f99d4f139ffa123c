"""A photo's perceptual signature, and the test of whether two show the same shot."""

import numpy as np
from PIL import Image

DECODE_SIDE = 40
GREY_SIDE = 20
COLOUR_SIDE = 4
SIGNATURE_BYTES = GREY_SIDE**2 + 2 * COLOUR_SIDE**2
N_FREQUENCIES = 8
MAX_MISMATCH = 0.11  # Above what a small shift scores, and below what different shots do.
MAX_COLOUR_DIFFERENCE = 32
BLUR = 0.7  # In pixels of the thumbnail.
EPSILON = 1e-3


def signature(image: Image.Image) -> bytes:
    """A grey thumbnail, followed by two smaller ones of chroma."""
    small = image.resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    grey, *chroma = small.convert("YCbCr").split()
    planes = [grey, *(plane.reduce(GREY_SIDE // COLOUR_SIDE) for plane in chroma)]
    return b"".join(plane.tobytes() for plane in planes)


def corner_tints(signatures: np.ndarray) -> np.ndarray:
    """Each photo's luma and two chromas, as the median over its four corners."""
    grey = signatures[:, : GREY_SIDE**2].reshape(-1, 1, GREY_SIDE, GREY_SIDE)
    chroma = signatures[:, GREY_SIDE**2 :].reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE)
    corners = [planes[..., [0, 0, -1, -1], [0, -1, 0, -1]] for planes in (grey, chroma)]
    return np.median(np.concatenate(corners, axis=1), axis=-1)


def is_grey(signatures: np.ndarray) -> np.ndarray:
    """Whether each photo lacks colour, whatever mode it is stored in."""
    return np.abs(signatures[:, GREY_SIDE**2 :].astype(np.int16) - 128).max(axis=1) <= 1


def stacked(signatures: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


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


def scene_sketch(signatures: np.ndarray, scene: np.ndarray) -> np.ndarray:
    """Unit vectors of what sets photos apart from the mean of their scene, however it has moved."""
    usual = _smooth_detail(scene)
    differences = _inside(_smooth_detail(signatures) - usual)
    movements = np.linalg.qr(_warp_fields(usual)[0].T).Q
    return _unit((differences - differences @ movements @ movements.T) / EPSILON, axis=1)


def fine_mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs from one scene, whose differences are far smaller than `same_shot` can tell."""
    return _mismatch(_smooth_detail(first), _smooth_detail(second), EPSILON**2)


def _mismatch(first: np.ndarray, second: np.ndarray, floor: float = EPSILON) -> np.ndarray:
    """The share of two pictures' energy in the part of their difference that no warp explains.

    One linear regression finds the best warp.
    """
    fields, difference = _warp_fields((first + second) / 2), _inside(first - second)[..., None]
    ridge = floor * np.eye(6, dtype=np.float32)
    warp = np.linalg.solve(fields @ fields.mT + ridge, fields @ difference)
    unexplained = ((difference - fields.mT @ warp) ** 2).sum(axis=(1, 2))
    return (unexplained + floor) / (_inside(first**2 + second**2).sum(axis=1) + floor)


def _warp_fields(pictures: np.ndarray) -> np.ndarray:
    """A small affine warp adds a sum of six fields to a picture: its gradients times 1, x and y."""
    ramp = np.linspace(-0.5, 0.5, GREY_SIDE, dtype=np.float32)
    gradients = np.gradient(pictures, axis=(1, 2))
    return np.stack([_inside(g * by) for g in gradients for by in (1, ramp, ramp[:, None])], 1)


def _inside(pictures: np.ndarray) -> np.ndarray:
    """Flat, and without the border, where content enters."""
    return pictures[:, 1:-1, 1:-1].reshape(len(pictures), -1)


def _smooth_detail(signatures: np.ndarray) -> np.ndarray:
    """Blurred, so that a warp is more nearly linear and noise counts for less."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(_detail(signatures), (0, BLUR, BLUR), mode="nearest")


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
