"""Arguments for a backbone's constructor. They are data: none is evaluated or imported."""

import json
import re
from contextlib import suppress
from typing import Any

from cache.errors import PipelineError

MLP_LAYERS = ("Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked")  # timm takes its other layers by name.
# Those that we set ourselves, and those with which timm would read files or wrap the model.
RESERVED = re.compile(
    r"img_size|num_classes|pretrained\w*|checkpoint_path|cache_dir|model_name|features_only"
    r"|device|dtype"
)
_WORDS = {"true": True, "false": False, "none": None}


def parse_arguments(text: str) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is a number, a word, or a list of numbers in brackets."""
    arguments = {}
    for pair in filter(str.strip, re.split(r",(?![^\[(]*[\])])", text)):
        name, _, value = (part.strip() for part in pair.partition("="))
        if RESERVED.fullmatch(name):
            raise PipelineError(f"--backbone-args cannot set {name}. Leave it out.")
        try:
            arguments[name] = _parse_value(value)
        except ValueError:
            raise PipelineError(
                f"Cannot read {pair.strip()!r} in --backbone-args. Give numbers, words or lists, "
                "as in init_values=1e-5,act_layer=silu,depths=[2,2,6,2]."
            ) from None
    return arguments


def _parse_value(text: str) -> Any:
    with suppress(ValueError):
        return int(text)
    if word := re.fullmatch(r"""(['"]?)([A-Za-z_]\w*|)\1""", text) if text else None:
        return _WORDS.get(word[2].lower(), word[2])
    with suppress(ValueError):
        return float(text)
    return json.loads(text.replace("(", "[").replace(")", "]"))


def for_timm(arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn the names of layers into what timm's constructors take."""
    from timm import layers

    resolved = dict(arguments)
    if isinstance(activation := arguments.get("act_layer"), str):
        resolved["act_layer"] = activation.lower()
    if mlp := arguments.get("mlp_layer"):
        if mlp not in MLP_LAYERS:
            raise PipelineError(f"mlp_layer must be one of {', '.join(MLP_LAYERS)}, not {mlp!r}.")
        resolved["mlp_layer"] = getattr(layers, mlp)
    return resolved
