"""A frozen timm model that turns pixels into a class token and a grid of patch tokens."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.backbones import cpu
from stages.backbones.build import build, has_class_token, n_prefix_tokens, patch_side
from stages.backbones.cuda import GraphEngine
from stages.backbones.gate import Gate
from stages.backbones.tiles import Pixels, Tiling, Tokens, tile_size
from stages.devices import has_bf16
from stages.images.edits import keep_patches
from stages.images.encoding import Encoding, Size

__all__ = ["Backbone", "Pixels", "check_size", "nearest_multiple"]

# A CPU's batch should stay in its cache.
PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}
MIN_GRID = 3

Regions = Int[Tensor, "batch patch"]
Apart = tuple[Float[Tensor, "batch region width"], Float[Tensor, "batch patch width"]]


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
        """Without a `dtype`, it takes the fastest arithmetic that the device has."""
        super().__init__()
        self.encoding, self.device = encoding, device
        self._tile = tile_size(encoding)
        model = build(encoding, weights, self._tile).model
        is_sped_up = dtype is None and device.type == "cpu" and cpu.suits(model)
        self.dtype = dtype or (torch.float32 if is_sped_up else _fastest_dtype(device))
        self.model = model.to(self.dtype)
        self._weights = weights if self.dtype == torch.float16 else b""
        patch = patch_side(self.model)
        check_size(encoding, patch)
        self.tiling = Tiling(encoding.size, self._tile, patch)
        self.grid = self.tiling.grid
        self.gate = Gate(encoding.gate, self.grid) if encoding.gate else None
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
        self._fast_model = cpu.sped_up(self.model) if is_sped_up else None
        self.engine: GraphEngine | None = None

    def forward(self, pixels: Pixels) -> Tokens:
        """The plainest path, all at once."""

        def whole(views: Pixels) -> Tokens:
            return self.tiling.stitch(*self._embed_with(self.model, self.tiling.cut(views)))

        return self._gated(self.model, whole, pixels)

    @torch.no_grad()
    def embed(self, pixels: Pixels, plainly: bool = False) -> Tokens:
        """Embed any number of views. A backbone that overflows float16 moves to float32."""
        model, whole = self._ways(plainly)
        pieces = (self._gated(model, whole, views) for views in pixels.split(self.batch_size))
        cls, patches = map(torch.cat, zip(*pieces, strict=True))
        if self.dtype == torch.float16 and not (cls.isfinite().all() and patches.isfinite().all()):
            self.close()
            self.dtype = torch.float32
            self.model = build(self.encoding, self._weights, self._tile).model.to(self.device)
            return self.embed(pixels)
        return cls, patches

    @torch.no_grad()
    def embed_apart(
        self, pixels: Pixels, regions: Regions, n_regions: int, plainly: bool = False
    ) -> Apart:
        """Embed each region as if there were nothing else. Patches of no region give zeros."""
        return self._apart(*self._ways(plainly), pixels, regions, n_regions)

    @torch.no_grad()
    def speed_up(self, n_views: int) -> None:
        """On CUDA, as far as this many views repay."""
        work = n_views * self.grid.n_patches * self.model.num_features**2 / (256 * 384**2)
        batch = self._grey_tile().expand(self.tiles_per_batch, -1, -1, -1)
        self.engine = GraphEngine(self._embed_with, self.model, batch, work)

    def speed_up_float32(self) -> None:
        """On a CPU, with no loss of precision."""
        cpu.pack_linear_layers(self.model)
        if cpu.suits(self.model):
            self._fast_model = cpu.sped_up(self.model, exactly=True)

    def close(self) -> None:
        if self.engine:
            self.engine.close()
        self.engine = None

    @torch.no_grad()
    def blank_tokens(self) -> Tokens:
        """Tokens in the shapes of one view's, from one grey tile."""
        cls, patches = self._embed_with(self.model, self._grey_tile())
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

    def _ways(self, plainly: bool) -> tuple[Any, Callable[[Pixels], Tokens]]:
        """The model to use, and a function that embeds whole views."""
        model = self.model if plainly else self._fast_model or self.model
        embed = (None if plainly else self.engine) or partial(self._embed_with, model)

        def whole(views: Pixels) -> Tokens:
            batches = self.tiling.cut(views).split(self.tiles_per_batch)
            return self.tiling.stitch(*map(torch.cat, zip(*map(embed, batches), strict=True)))

        return model, whole

    def _gated(self, model: Any, whole: Callable[[Pixels], Tokens], pixels: Pixels) -> Tokens:
        cls, patches = whole(pixels)
        if self.gate is None:
            return cls, patches
        cls, patches = self._apart(model, whole, pixels, (~self.gate(patches)).long(), 1)
        return cls[:, 0], patches

    def _apart(
        self,
        model: Any,
        whole: Callable[[Pixels], Tokens],
        pixels: Pixels,
        regions: Regions,
        n_regions: int,
    ) -> Apart:
        """A plain transformer does it in one pass. Others see each region on a grey ground."""
        is_plain = type(model) is VisionTransformer and has_class_token(model)
        if is_plain and self.tiling.n_tiles == 1:
            cls, patches = _attend_within(model, self._normalised(pixels), regions, n_regions)
            return cls, patches * (regions < n_regions)[..., None]
        kept = [regions == region for region in range(n_regions)]
        alone = [whole(keep_patches(pixels, each, self.grid, self.mean)) for each in kept]
        own = [patches * each[..., None] for (_, patches), each in zip(alone, kept, strict=True)]
        return torch.stack([cls for cls, _ in alone], 1), torch.stack(own).sum(0)

    def _embed_with(self, model: Any, tiles: Pixels) -> Tokens:
        tokens = model.forward_features(self._normalised(tiles))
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

    def _normalised(self, pixels: Pixels) -> Pixels:
        return (pixels - self.mean).div_(self.std).to(self.dtype)

    def _grey_tile(self) -> Pixels:
        return self.mean.expand(1, 3, self._tile.height, self._tile.width)


def _attend_within(model: Any, pixels: Pixels, regions: Regions, n_regions: int) -> Apart:
    """Each region gets its own class and register tokens, and attends to nothing but itself."""
    tokens = model.norm_pre(model._pos_embed(model.patch_embed(pixels)))
    n_prefix = n_prefix_tokens(model)
    tokens = torch.cat([*[tokens[:, :n_prefix]] * n_regions, tokens[:, n_prefix:]], 1)
    firsts = torch.arange(n_regions * n_prefix, device=regions.device) // n_prefix
    owners = torch.cat([firsts.expand(regions.shape[0], -1), regions], 1)[:, None]
    mask = (owners[..., None] == owners[..., None, :]).to(tokens.dtype).log()
    for block in model.blocks:
        tokens = block(tokens, attn_mask=mask)
    tokens = model.fc_norm(model.norm(tokens)).float()
    return tokens[:, : len(firsts) : n_prefix], tokens[:, len(firsts) :]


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
