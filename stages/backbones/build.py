"""Build the timm model that an encoding names, and see that its weights fit it."""

import re
import threading
from collections import UserDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import safetensors.torch
import timm
from torch import nn
from torch.overrides import TorchFunctionMode

from cache.errors import PipelineError
from stages.backbones.arguments import for_timm
from stages.console import some
from stages.images.encoding import Encoding, Size

# Layers that play no part in making tokens.
_DISPENSABLE = re.compile(r"(head\w*|fc|classif\w*|last_linear|decoder\w*|mask_token|aux\w*)\b")
# The argument that gives a transformer a layer, by a part of the layer's name.
_ARGUMENT_FOR = {
    ".ls1.": "init_values=1e-5",
    "reg_token": "reg_tokens=N",
    ".q_norm.": "qk_norm=true",
    "norm_pre.": "pre_norm=true",
    "attn_pool.": "global_pool=map",
    "fc_norm.": "global_pool=avg",
}
_building = threading.Lock()


class Built(NamedTuple):
    model: Any  # timm's models share a protocol, and no base class.
    unused: list[str]  # Weights for layers that the model lacks.


def build(encoding: Encoding, weights: bytes, size: Size) -> Built:
    """Build a model for inputs of `size`, on the CPU and in float32."""
    name = encoding.backbone
    try:
        state = safetensors.torch.load(weights)
    except safetensors.SafetensorError as error:
        raise PipelineError(
            f"The weights of {name} are not a whole .safetensors file ({error}). Other formats "
            "are pickles, which can run code: convert them with safetensors.torch.save_file."
        ) from error
    try:
        with _NoRandomInit(), _misfits() as (missing, unused):
            model = _create(encoding, state, size)
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise PipelineError(
            f"Cannot build {name} at {size} px from its weights: {reason}. Check --backbone, "
            "--backbone-args, --weights and --size."
        ) from error
    if missing:
        raise PipelineError(
            f"The weights do not fit {name}: they lack {some(missing, 3)}. {_cure(unused)}"
        )
    return Built(model.eval().requires_grad_(False), unused)


def refuse_unused(name: str, unused: list[str]) -> None:
    """timm drops such weights, and what is left still gives tokens, though not the right ones."""
    if unused:
        raise PipelineError(
            f"The weights hold layers that {name} lacks: {some(unused, 3)}. {_cure(unused)}"
        )


def patch_side(model: Any) -> int:
    """How many pixels apart the model's tokens are."""
    if levels := getattr(model, "feature_info", None):
        return int(levels[-1]["reduction"])
    return int(getattr(getattr(model, "patch_embed", None), "patch_size", (1,))[0])


def has_class_token(model: Any) -> bool:
    return getattr(model, "cls_token", None) is not None and n_prefix_tokens(model) > 0


def n_prefix_tokens(model: Any) -> int:
    return getattr(model, "num_prefix_tokens", 0)


def _create(encoding: Encoding, state: dict[str, Any], size: Size) -> Any:
    name = encoding.architecture or encoding.backbone
    options: dict[str, Any] = for_timm(encoding.arguments or {}) | {
        "pretrained": True,
        "pretrained_cfg_overlay": {"state_dict": _Uncopied(state), "custom_load": False},
        "num_classes": 0,
    }
    try:
        model: Any = timm.create_model(name, img_size=(size.height, size.width), **options)
    except TypeError as error:
        if "img_size" not in str(error):
            raise
        model = timm.create_model(name, **options)  # A convolutional network takes any size.
    del model.pretrained_cfg["state_dict"]  # Or it would hold a second copy of the weights.
    return model


def _cure(unused: list[str]) -> str:
    needed = [cure for part, cure in _ARGUMENT_FOR.items() if any(part in key for key in unused)]
    if needed:
        return f"Pass --backbone-args {','.join(needed)}, or as the model's card says."
    return "Check --backbone, --backbone-args and --weights against the model's card."


@contextmanager
def _misfits() -> Iterator[tuple[list[str], list[str]]]:
    """Collect the missing and the unused keys of models that are made and loaded in this block.

    timm renames a checkpoint's keys and loads them in one call, and does not return what was
    left over. So each module gets a hook as it is made.
    """
    missing: list[str] = []
    unused: list[str] = []
    builder = threading.get_ident()

    def collect(module: nn.Module, keys: Any) -> None:
        missing.extend(keys.missing_keys)
        unused.extend(sorted(key for key in keys.unexpected_keys if not _DISPENSABLE.match(key)))
        keys.missing_keys.clear()
        keys.unexpected_keys.clear()

    with _building, ExitStack() as hooks:

        def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
            if threading.get_ident() == builder:
                hooks.enter_context(parent.register_load_state_dict_post_hook(collect))

        hooks.enter_context(nn.modules.module.register_module_module_registration_hook(watch))
        yield missing, unused


class _Uncopied(UserDict[str, Any]):
    """timm makes a deep copy of a model's settings, which would copy all the weights in them."""

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return dict(self)


class _NoRandomInit(TorchFunctionMode):
    """Skip the drawing of a new model's random weights, which takes longer than loading."""

    DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "trunc_normal_")
    # These make timm's truncated normal from a uniform. A buffer may need them, and is not loaded.
    SHAPING = ("erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in self.DRAWS or (name in self.SHAPING and isinstance(args[0], nn.Parameter)):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})
