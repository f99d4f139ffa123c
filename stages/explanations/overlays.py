"""Draw a view's maps on the pixels of the photo that they came from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy  # Its submodules load when first used, which spares predict their start-up.
import torch
from jaxtyping import Bool, Float, Shaped, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.explanations import parts
from stages.explanations.lettering import badge
from stages.images.geometry import Grid, centres, inside, invert, over_photo, transform
from stages.images.pixels import Picture

TILE = 128  # A close-up's side.
CLOSE_UP_MARGIN, CLOSEST = 1.3, 3  # Of the part's extent, and in patches.
TINT, SHADE, VEIL = 0.55, 0.4, 0.8
HEAT_OPACITY = 0.7
POINTS_PER_PATCH = 14  # Along each side, in a heatmap.
EVIDENCE_COLOUR = "#00d5ff"
UNCROPPED = 0.99  # The view's share of each side of the photo.

Size = tuple[int, int]


class Window(NamedTuple):
    """A piece of a photo, whose own edges are at -1 and 1."""

    left: float = -1
    top: float = -1
    right: float = 1
    bottom: float = 1


class FramedPhoto:
    """An upright photo, and the place in it of the view that the model saw."""

    def __init__(self, picture: Picture, affine: Float[Tensor, "2 3"], grid: Grid) -> None:
        self.grid = grid
        self.picture, self.size, self._affine = picture, picture.size, affine[None]

    def fitted(self, most: Size) -> Size:
        """The largest size with the photo's shape that fits in `most`."""
        scale = min(limit / side for limit, side in zip(most, self.size, strict=True))
        width, height = (max(1, round(side * scale)) for side in self.size)
        return width, height

    def plain(self, size: Size) -> Image.Image:
        return self._cut(Window(), size)

    def with_parts(
        self, maps: Float[Tensor, "patch part"], evidence: Float[Tensor, " patch"], size: Size
    ) -> Image.Image:
        """Each part tinted, outlined and numbered."""
        fields, seen = self._spread(torch.cat([maps, evidence[:, None]], 1), Window(), size)
        lead, winner = (t.numpy() for t in parts.claims(fields[..., :-1], fields[..., -1]).max(-1))
        picture, places = _greyed(self.plain(size)), {}
        for part in np.intersect1d(winner[(lead > 0) & seen], parts.found(maps, evidence)).tolist():
            region = (lead > 0) & seen & (winner == part)
            _paint(picture, parts.colour(part), region, TINT)
            _paint(picture, parts.colour(part), _outline(region))
            places[part] = _heart(region)
        _paint(picture, "white", ~seen, VEIL)
        for part, place in places.items():
            badge(picture, place, part, radius=max(7, max(size) // 36))
        return picture

    def with_heat(
        self, support: Float[Tensor, " patch"], evidence: Float[Tensor, " patch"], size: Size
    ) -> Image.Image:
        """A grey photo, warmer where the support is higher, with the evidence outlined."""
        fields, seen = self._spread(torch.stack([support, evidence], 1), Window(), size)
        heat, strength = fields.permute(2, 0, 1).numpy()
        picture = _greyed(self.plain(size))
        _paint(picture, Image.fromarray(heat_colours(heat)), heat * seen, HEAT_OPACITY)
        _paint(picture, EVIDENCE_COLOUR, _outline((strength > parts.IN_EVIDENCE) & seen))
        _paint(picture, "white", ~seen, VEIL)
        return picture

    @property
    def is_cropped(self) -> bool:
        """Whether the model saw only some of the photo."""
        return bool(self._affine[0].diagonal().abs().min() < UNCROPPED)

    def over_photo(self, values: Float[Tensor, " patch"]) -> Float[np.ndarray, "y x"]:
        """Patches' values on a finer grid that spans the whole photo."""
        fine = self.grid.finer(POINTS_PER_PATCH)
        return over_photo(values[None], self.grid, self._affine, fine)[0].numpy()

    def close_up(self, claim: Float[Tensor, " patch"], part: int) -> Image.Image:
        """A square around the largest piece of a part that wins some patch, outlined."""
        window, size = self._around(claim > 0), (TILE, TILE)
        fields, seen = self._spread(claim[:, None], window, size)
        picture, region = self._cut(window, size), (fields[..., 0].numpy() > 0) & seen
        _paint(picture, "white", ~region, SHADE)
        _paint(picture, parts.colour(part), _outline(region))
        return picture

    def _around(self, won: Bool[Tensor, " patch"]) -> Window:
        size = torch.tensor(self.size)
        pieces, _ = scipy.ndimage.label(won.view(self.grid), np.ones((3, 3)))
        largest = torch.from_numpy(pieces.ravel() == np.bincount(pieces.ravel())[1:].argmax() + 1)
        points = transform(self._affine, self.grid.centres()[None, largest])[0] * size
        patch = self._affine[0].diagonal() * size * 2 / torch.tensor(self.grid[::-1])
        extent = float((points.amax(0) - points.amin(0) + patch).max()) / 2
        reach = min(max(CLOSE_UP_MARGIN * extent, CLOSEST * float(patch.max())), min(self.size))
        centre = points.mean(0).clamp(reach - size, size - reach)
        return Window(*((centre - reach) / size).tolist(), *((centre + reach) / size).tolist())

    def _cut(self, window: Window, size: Size) -> Image.Image:
        box = (np.clip(window, -1, 1) + 1) / 2 * (self.picture.image.size * 2)
        return self.picture.image.resize(size, Image.Resampling.BICUBIC, tuple(box))

    def _spread(
        self, values: Float[Tensor, "patch channel"], window: Window, size: Size
    ) -> tuple[Float[Tensor, "height width channel"], Bool[np.ndarray, "height width"]]:
        """Read patches' values at a window's pixels, and say which of those the model saw."""
        to_view = invert(self._affine)[0]  # An evaluation view is never rotated.
        steps = [
            (low + (centres(n, values.device) + 1) / 2 * (high - low)) * row[axis] + row[2]
            for axis, (n, low, high, row) in enumerate(
                zip(size, window[:2], window[2:], to_view, strict=True)
            )
        ]
        points = torch.stack(torch.meshgrid(*steps, indexing="xy"), -1)
        square = values.float().T.unflatten(1, self.grid)
        fields = F.grid_sample(square[None], points[None], "bilinear", "border", False)
        return fields[0].permute(1, 2, 0), inside(points).numpy()


def heat_colours(heat: Float[np.ndarray, "*place"]) -> UInt8[np.ndarray, "*place 3"]:
    from matplotlib import colormaps

    return colormaps["inferno"](0.2 + 0.75 * heat, bytes=True)[..., :3]


def save_jpeg(picture: Image.Image, path: Path, comment: bytes = b"") -> None:
    """Without subsampling, which would smear the outlines."""
    picture.save(path, "JPEG", quality=88, subsampling=0, comment=comment)


def _paint(
    picture: Image.Image,
    paint: str | Image.Image,
    amount: Shaped[np.ndarray, "height width"],
    opacity: float = 1.0,
) -> None:
    """`amount` is from 0 to 1 at each pixel."""
    picture.paste(
        paint, mask=Image.fromarray((amount * np.float32(255 * opacity)).astype(np.uint8))
    )


def _greyed(photo: Image.Image) -> Image.Image:
    """Without its own colours, a photo cannot be mistaken for a part's."""
    return photo.convert("L").convert("RGB")


def _outline(region: Bool[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    """A region's outermost two pixels."""
    return region & ~scipy.ndimage.binary_erosion(region, iterations=2, border_value=1)


def _heart(region: Bool[np.ndarray, "height width"]) -> tuple[int, int]:
    """The x and y of the point that lies deepest in a region."""
    depth = scipy.ndimage.distance_transform_cdt(np.pad(region, 1))[1:-1, 1:-1]
    y, x = divmod(int(depth.argmax()), region.shape[1])
    return x, y
