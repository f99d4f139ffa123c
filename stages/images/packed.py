"""Photos that lie end to end on a GPU, and a Triton kernel that crops them as Pillow would."""

import numpy as np
import torch
import triton
import triton.language as tl
from jaxtyping import Int, UInt8
from torch import Tensor

from stages.devices import current
from stages.images.encoding import Size
from stages.images.pixels import Cropped, Crops, PhotoBatch

ROWS, COLUMNS = 8, 32  # Of the pixels that one program makes.


class PackedBatch(PhotoBatch):
    def __init__(
        self,
        data: UInt8[Tensor, " byte"],
        places: Int[np.ndarray, "batch 3"],
        shapes: Int[np.ndarray, "batch 2"],
        sizes: Int[np.ndarray, "batch 2"],
    ) -> None:
        """A photo's place is its first byte, and the steps to its next pixel and next channel.

        Its shape is the width and height of its pixels here.
        """
        super().__init__(sizes, data.device)
        self._data, self._places, self._shapes = data, places, shapes

    def _cropped(self, crops: Crops, size: Size) -> Cropped:
        data, places, (widths, heights) = self._data, self._places, self._shapes.T
        across, down = (np.full(len(crops), side) for side in size)
        for axis, (n_columns, n_rows) in enumerate([(widths, heights), (across, down)]):
            areas = across * n_rows
            starts = 3 * (areas.cumsum() - areas)
            table = self._tensor(
                np.column_stack([places, n_columns, heights, starts, n_rows]), np.int64
            )
            spans, out = self._tensor(crops[:, axis, [axis, 2]]), data.new_empty(3 * areas.sum())
            programs = -(-int(n_rows.max()) // ROWS), -(-size.width // COLUMNS), len(crops)
            _resample[programs](
                data, out, table, spans, size.width, axis == 0, ROWS, COLUMNS, enable_fp_fusion=True
            )
            data, places = out, np.column_stack([starts, np.ones_like(starts), areas])
        return data.view(-1, 3, size.height, size.width)


def warm_up(device: torch.device) -> None:
    """Compile the kernel, or raise whatever stands in the way."""
    one, pixel = np.ones((1, 2), int), torch.zeros(3, dtype=torch.uint8, device=device)
    with current(device):
        PackedBatch(pixel, np.array([[0, 3, 1]]), one, one)._cropped(np.eye(2, 3)[None], Size(1, 1))


@triton.jit(do_not_specialize=["n_columns"])
def _resample(
    data: tl.tensor,
    out: tl.tensor,
    table: tl.tensor,
    spans: tl.tensor,
    n_columns: tl.int32,
    ACROSS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Antialiased bicubic along one axis.

    Pillow rounds after each axis, and in smooth regions a backbone notices that.
    """
    photo = tl.program_id(2)
    entry = table + 7 * photo
    source, target = data + tl.load(entry), out + tl.load(entry + 5)
    to_pixel, to_channel = tl.load(entry + 1).to(tl.int32), tl.load(entry + 2).to(tl.int32)
    width, height = tl.load(entry + 3).to(tl.int32), tl.load(entry + 4).to(tl.int32)
    n_rows = tl.load(entry + 6).to(tl.int32)
    scale, shift = tl.load(spans + 2 * photo), tl.load(spans + 2 * photo + 1)
    y = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    x = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    wanted = (y < n_rows) & (x < n_columns)
    if ACROSS:
        at, n_new, n_old, line, step = x, n_columns, width, y * width, 1
    else:
        at, n_new, n_old, line, step = y, n_rows, height, x, width

    centre = (((2 * at + 1) / n_new - 1) * scale + shift + 1) * n_old / 2 - 0.5
    stretch = tl.maximum(tl.abs(scale) * n_old / n_new, 1.0)
    first = tl.floor(centre - 2 * stretch).to(tl.int32) + 1
    total = tl.zeros_like(centre)
    red = tl.zeros((ROWS, COLUMNS), tl.float32)
    green, blue = red, red
    for tap in range(tl.ceil(4 * stretch).to(tl.int32)):
        old = first + tap
        gap = tl.minimum(tl.abs(old - centre) / stretch, 2.0)
        weight = tl.where(gap < 1, (3 * gap - 5) * gap * gap + 2, (2 - gap) * (2 - gap) * (1 - gap))
        is_inside = (old >= 0) & (old < n_old)
        total += tl.where(is_inside, weight, 0.0)
        pixel, is_read = source + (line + old * step) * to_pixel, wanted & is_inside
        red += weight * tl.load(pixel, is_read, 0)
        green += weight * tl.load(pixel + to_channel, is_read, 0)
        blue += weight * tl.load(pixel + 2 * to_channel, is_read, 0)
    pixel, area = target + y * n_columns + x, n_rows * n_columns
    total = tl.where(at < n_new, total, 1.0)
    tl.store(pixel, _rounded(red / total), wanted)
    tl.store(pixel + area, _rounded(green / total), wanted)
    tl.store(pixel + 2 * area, _rounded(blue / total), wanted)


@triton.jit
def _rounded(values: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values + 0.5, 0.0), 255.0).to(tl.uint8)
