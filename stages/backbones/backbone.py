"""A frozen timm model that turns pixels into a class token and a grid of patch tokens."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.backbones.build import build, has_class_token, n_prefix_tokens, patch_side
from stages.backbones.tiles import Tiling, tile_size
from stages.devices import Graphed, has_bf16, or_eagerly
from stages.images.encoding import Encoding, Size

# A CPU's batch should stay in its cache.
PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}
MIN_GRID = 3

Pixels = Float[Tensor, "batch 3 height width"]
Tokens = tuple[Float[Tensor, "batch width"], Float[Tensor, "batch patch width"]]


class Backbone(nn.Module):
    """Takes RGB in 0..1, and returns float32 tokens from after the final norm."""

    mean: Float[Tensor, "3 1 1"]
    std: Float[Tensor, "3 1 1"]

    def __init__(
        self,
        encoding: Encoding,
        weights: bytes,
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.encoding, self.device = encoding, device
        self.dtype = dtype or _fastest_dtype(device)
        self._tile = tile_size(encoding)
        self.model = build(encoding, weights, self._tile).model.to(self.dtype)
        self._weights = weights if self.dtype == torch.float16 else b""
        patch = patch_side(self.model)
        check_size(encoding, patch)
        self.tiling = Tiling(encoding.size, self._tile, patch)
        self.grid = self.tiling.grid
        self.tiles_per_batch = max(1, PIXELS_PER_BATCH[device.type] // math.prod(self._tile))
        self.batch_size = max(1, self.tiles_per_batch // self.tiling.n_tiles)
        for name in ("mean", "std"):
            values = getattr(encoding, name) or self.model.pretrained_cfg[name]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32)[:, None, None])
        if device.type == "cpu" and self.dtype == torch.bfloat16:
            for module in self.model.modules():  # Plain products are twice as fast as flash here.
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False
        self.to(device).eval()
        self._graphed: Graphed[Tokens] | None = None

    def forward(self, pixels: Pixels) -> Tokens:
        return self.tiling.stitch(*self.embed_tiles(self.tiling.cut(pixels)))

    def embed(self, pixels: Pixels) -> Tokens:
        """Embed any number of views. A backbone that overflows float16 moves to float32."""
        tokens = self._in_batches(self._replay if self._graphed else self.embed_tiles, pixels)
        if self.dtype == torch.float16 and not all(part.isfinite().all() for part in tokens):
            self.close()
            self.dtype = torch.float32
            self.model = build(self.encoding, self._weights, self._tile).model.to(self.device)
            return self.embed(pixels)
        return tokens

    def embed_plainly(self, pixels: Pixels) -> Tokens:
        """As `embed`, with nothing of what `speed_up` adds."""
        return self._in_batches(self.embed_tiles, pixels)

    @torch.no_grad()
    def speed_up(self, compile: bool) -> None:
        """Have `embed` replay a CUDA graph of one whole batch, to which it pads smaller ones."""
        embed: Callable[[Pixels], Tokens] = self.embed_tiles
        if compile:
            embed = or_eagerly(torch.compile(embed, dynamic=False), embed)
        self._graphed = Graphed(lambda inputs: embed(inputs["tiles"]), self.device, n_eager=1)
        for _ in range(2):  # Capture it now, before other threads use the device.
            self._replay(self._grey_tile())

    def close(self) -> None:
        if self._graphed:
            self._graphed.close()
        self._graphed = None

    def embed_tiles(self, pixels: Pixels) -> Tokens:
        model = self.model
        tokens = model.forward_features(((pixels - self.mean) / self.std).to(self.dtype))
        if tokens.ndim == 4:
            channels_last = getattr(model, "output_fmt", None) == "NHWC"
            tokens = (tokens if channels_last else tokens.movedim(1, -1)).flatten(1, 2)
        pooled = model.forward_head(tokens, True) if self.encoding.attention_pool else None
        if final_norm := getattr(model, "fc_norm", None):  # Where pooling models keep it.
            tokens = final_norm(tokens)
        patches = tokens[:, n_prefix_tokens(model) :].float()
        if pooled is None:
            pooled = tokens[:, 0] if has_class_token(model) else patches.mean(1)
        cls = pooled.float()
        if self.encoding.token_norm:
            cls, patches = (F.layer_norm(part, cls.shape[1:]) for part in (cls, patches))
        return cls, patches

    @torch.no_grad()
    def blank_tokens(self) -> Tokens:
        """Tokens in the shapes of one view's, from one grey tile."""
        cls, patches = self.embed_tiles(self._grey_tile())
        if patches.shape[1:] != (self.tiling.tile_grid.n_patches, cls.shape[1]):
            raise PipelineError(
                f"{self.encoding.backbone} does not give an even grid of tokens of one width. "
                "Choose another --backbone."
            )
        if min(self.grid) < MIN_GRID:
            raise PipelineError(
                f"--size {self.encoding.size} gives fewer than {MIN_GRID} patches a side, too few "
                "to find parts in. Raise it."
            )
        return cls, patches[:, :1].expand(1, self.grid.n_patches, -1)

    @torch.no_grad()
    def _in_batches(self, embed: Callable[[Pixels], Tokens], pixels: Pixels) -> Tokens:
        batches = self.tiling.cut(pixels).split(self.tiles_per_batch)
        return self.tiling.stitch(*map(torch.cat, zip(*map(embed, batches), strict=True)))

    def _replay(self, tiles: Pixels) -> Tokens:
        assert self._graphed
        padded = F.pad(tiles, (0, 0, 0, 0, 0, 0, 0, self.tiles_per_batch - len(tiles)))
        cls, patches = self._graphed({"tiles": padded})
        return cls[: len(tiles)].clone(), patches[: len(tiles)].clone()

    def _grey_tile(self) -> Pixels:
        return self.mean.expand(1, 3, self._tile.height, self._tile.width)


def check_size(encoding: Encoding, patch: int) -> None:
    for flag, size in (("--size", encoding.size), ("--tile", Size(encoding.tile, encoding.tile))):
        if size.width % patch or size.height % patch:
            raise PipelineError(
                f"{flag} {size} is not a multiple of {encoding.backbone}'s patch of {patch} px. "
                f"Try {Size(*(nearest_multiple(side, patch) for side in size))}."
            )


def nearest_multiple(side: int, patch: int) -> int:
    return max(1, round(side / patch)) * patch


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if has_bf16(device):
        return torch.bfloat16
    return torch.float32 if device.type == "cpu" else torch.float16
