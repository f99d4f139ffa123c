"""A frozen timm vision transformer that turns pixels into a class token and patch tokens."""

import math
from typing import Any

import safetensors.torch
import timm
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cache.errors import PipelineError
from stages.console import some
from stages.devices import has_bf16
from stages.images.encoding import Encoding, Size
from stages.images.geometry import Grid

TOKENS_PER_BATCH = {"cpu": 1024, "mps": 8192, "cuda": 32768}  # A CPU's should stay in its cache.
TYPICAL_PATCH = 14
MIN_GRID = 3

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
        self.batch_size = batch_size(encoding.size, device)
        self.model = _create_model(encoding, weights).to(device, self.dtype)
        self._weights = weights if self.dtype == torch.float16 else b""
        for name in ("mean", "std"):
            values = torch.tensor(self.model.pretrained_cfg[name], device=device)
            self.register_buffer(name, values[:, None, None])
        if device.type == "cpu" and self.dtype == torch.bfloat16:
            for module in self.model.modules():  # Plain products are twice as fast as flash here.
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False
        self.eval().requires_grad_(False)
        rows, columns = self.model.patch_embed.patch_size
        self.grid = Grid(encoding.size.height // rows, encoding.size.width // columns)

    def forward(self, pixels: Float[Tensor, "batch 3 height width"]) -> Tokens:
        tokens = self.model.forward_features(((pixels - self.mean) / self.std).to(self.dtype))
        if tokens.ndim == 4:
            channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
            tokens = (tokens if channels_last else tokens.movedim(1, -1)).flatten(1, 2)
        if final_norm := getattr(self.model, "fc_norm", None):  # Where pooling models keep it.
            tokens = final_norm(tokens)
        n_prefix = getattr(self.model, "num_prefix_tokens", 0)
        patches = tokens[:, n_prefix:].float()
        has_class_token = getattr(self.model, "cls_token", None) is not None and n_prefix > 0
        return tokens[:, 0].float() if has_class_token else patches.mean(1), patches

    @torch.no_grad()
    def embed(self, pixels: Float[Tensor, "batch 3 height width"]) -> Tokens:
        """Embed any number of views. A backbone that overflows float16 moves to float32."""
        cls, patches = zip(*map(self._embed_batch, pixels.split(self.batch_size)), strict=True)
        tokens = torch.cat(cls), torch.cat(patches)
        if self.dtype == torch.float16 and not all(part.isfinite().all() for part in tokens):
            self.dtype = torch.float32
            self.model = _create_model(self.encoding, self._weights).to(self.device).eval()
            return self.embed(pixels)
        return tokens

    def _embed_batch(self, pixels: Float[Tensor, "batch 3 height width"]) -> Tokens:
        n_views = len(pixels)
        if self.device.type == "cuda":  # One shape means one compilation, and the same kernels.
            pixels = nn.functional.pad(pixels, (0, 0, 0, 0, 0, 0, 0, self.batch_size - n_views))
        cls, patches = self(pixels)
        return cls[:n_views], patches[:n_views]

    def blank_tokens(self) -> Tokens:
        """Embed one grey view, to learn the tokens' shapes."""
        width, height = self.encoding.size
        with torch.no_grad():
            cls, patches = self(self.mean.expand(1, 3, height, width))
        if self.grid.n_patches != patches.shape[1]:
            raise PipelineError(
                f"{self.encoding.backbone} does not give a grid of patches. Choose another "
                "--backbone."
            )
        if min(self.grid) < MIN_GRID:
            raise PipelineError(
                f"--size {self.encoding.size} gives fewer than {MIN_GRID} patches a side, too few "
                "to find parts in. Raise it."
            )
        return cls, patches


def batch_size(size: Size, device: torch.device) -> int:
    return max(1, TOKENS_PER_BATCH[device.type] * TYPICAL_PATCH**2 // math.prod(size))


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if has_bf16(device):
        return torch.bfloat16
    return torch.float32 if device.type == "cpu" else torch.float16


class _NoRandomInit(TorchFunctionMode):
    """Leave NaN where a new model would draw random weights, which takes longer than loading."""

    DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "trunc_normal_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name not in (*self.DRAWS, "erfinv_"):  # timm's truncated normal is erfinv of a uniform.
            return func(*args, **kwargs)
        tensor = args[0] if args else kwargs["tensor"]
        if name in self.DRAWS:
            tensor.detach().fill_(math.nan)
        return tensor


def _create_model(encoding: Encoding, weights: bytes) -> Any:
    name, size = encoding.backbone, encoding.size
    try:
        state = safetensors.torch.load(weights)
    except safetensors.SafetensorError as error:
        raise PipelineError(
            f"The weights of {name} are not a whole .safetensors file ({error}). Other formats "
            "are pickles, which can run code: convert them with safetensors.torch.save_file."
        ) from error
    try:
        with _NoRandomInit():
            model: Any = timm.create_model(
                name,
                pretrained=True,
                pretrained_cfg_overlay={"state_dict": state, "custom_load": False},
                img_size=(size.height, size.width),
                num_classes=0,
            )
    except TypeError as error:
        raise PipelineError(
            f"{name} is not a vision transformer that takes an image size. Choose another "
            "--backbone."
        ) from error
    except (RuntimeError, AssertionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise PipelineError(
            f"The weights do not fit {name} at {size} px: {reason}. Check --backbone, --weights "
            "and --size."
        ) from error
    if unset := [
        key for key, weight in model.named_parameters() if weight.flatten()[:1].isnan().any()
    ]:
        raise PipelineError(
            f"The weights do not fit {name}: they lack {some(unset, 3)}. Check --backbone and "
            "--weights."
        )
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", (1,))[0]
    if size.width % patch or size.height % patch:
        raise PipelineError(
            f"--size {size} is not a multiple of {name}'s patch of {patch} px. Try "
            f"{Size(*(max(1, round(side / patch)) * patch for side in size))}."
        )
    return model
