"""Cut a large view into tiles for the backbone, and stitch their tokens into one grid."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from stages.images.encoding import Encoding, Size
from stages.images.geometry import Grid

Pixels = Float[Tensor, "batch 3 height width"]
Tokens = tuple[Float[Tensor, "batch width"], Float[Tensor, "batch patch width"]]


def tile_size(encoding: Encoding) -> Size:
    """What the backbone sees at once: a tile, or else the whole view."""
    return Size(*(min(side, encoding.tile or side) for side in encoding.size))


class Tiling(nn.Module):
    """Where a view is no whole number of tiles, the last ones are moved in, and so overlap."""

    rows: Int[Tensor, "tile_row height"]  # The pixel rows of each row of tiles.
    columns: Int[Tensor, "tile_column width"]
    sources: Int[Tensor, " patch"]  # Each patch's place among the tokens of all the view's tiles.

    def __init__(self, view: Size, tile: Size, patch: int) -> None:
        super().__init__()
        self.grid = Grid(view.height // patch, view.width // patch)
        self.tile_grid = within = Grid(tile.height // patch, tile.width // patch)
        tops, tile_row, row = _along(self.grid.rows, within.rows)
        lefts, tile_column, column = _along(self.grid.columns, within.columns)
        self.n_tiles = len(tops) * len(lefts)
        tiles = tile_row[:, None] * len(lefts) + tile_column
        places = row[:, None] * within.columns + column
        self.register_buffer("sources", (tiles * within.n_patches + places).flatten())
        self.register_buffer("rows", patch * tops[:, None] + torch.arange(tile.height))
        self.register_buffer("columns", patch * lefts[:, None] + torch.arange(tile.width))

    def cut(
        self, pixels: Float[Tensor, "batch 3 view_height view_width"]
    ) -> Float[Tensor, "batch*tile 3 height width"]:
        if self.n_tiles == 1:
            return pixels
        tiles = pixels.index_select(2, self.rows.flatten()).index_select(3, self.columns.flatten())
        tiles = tiles.unflatten(3, self.columns.shape).unflatten(2, self.rows.shape)
        return tiles.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

    def stitch(
        self,
        cls: Float[Tensor, "batch*tile width"],
        patches: Float[Tensor, "batch*tile tile_patch width"],
    ) -> tuple[Float[Tensor, "batch width"], Float[Tensor, "batch patch width"]]:
        if self.n_tiles == 1:
            return cls, patches
        width = cls.shape[1]
        by_view = patches.reshape(-1, self.n_tiles * self.tile_grid.n_patches, width)
        return cls.reshape(-1, self.n_tiles, width).mean(1), by_view.index_select(1, self.sources)


def _along(
    n_patches: int, per_tile: int
) -> tuple[Int[Tensor, " tile"], Int[Tensor, " patch"], Int[Tensor, " patch"]]:
    """On one axis: where each tile starts, and each patch's tile and its place in that tile.

    A patch that two tiles see is taken from the one whose centre is nearer.
    """
    starts = torch.arange(0, n_patches, per_tile).clamp_max(n_patches - per_tile)
    places = torch.arange(n_patches)[:, None] - starts
    tiles = (places - (per_tile - 1) / 2).abs().argmin(1)
    return starts, tiles, places.gather(1, tiles[:, None])[:, 0]
