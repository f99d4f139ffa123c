"""Fields of the stages' settings. The command line and params.yaml are generated from these."""

import math
from collections.abc import Sequence
from dataclasses import field, fields
from typing import Any, get_args, get_type_hints

from cache.errors import PipelineError

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def setting(
    default: Any,
    help: str,
    *,
    least: float = -math.inf,
    most: float = math.inf,
    choices: Sequence[str] = (),
) -> Any:
    rules = {"help": help, "least": least, "most": most, "choices": choices}
    return field(default=default, metadata=rules)


def value_type(kind: type, name: str) -> type:
    hint = get_type_hints(kind)[name]
    return (get_args(hint) or (hint,))[0]


def from_text(kind: type, name: str, text: str) -> Any:
    """Read a setting's value as its type. Text that is not one is left for `check_settings`."""
    wanted = value_type(kind, name)
    try:
        return _TRUTHS[text.lower()] if wanted is bool else wanted(text)
    except (KeyError, ValueError):
        return text


def check_settings(settings: Any) -> None:
    """Refuse a value of the wrong type or out of range, whether from a flag, YAML or Python."""
    hints = get_type_hints(type(settings))
    for entry in fields(settings):
        value, rules = getattr(settings, entry.name), entry.metadata
        kinds = get_args(hints[entry.name]) or (hints[entry.name],)
        if type(value) not in kinds and not (type(value) is int and float in kinds):
            wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
            problem = f"must be {wanted[kinds[0]]}"
        elif value is None:
            continue
        elif rules["choices"] and value not in rules["choices"]:
            problem = f"must be one of {', '.join(rules['choices'])}"
        elif not isinstance(value, str) and not rules["least"] <= value <= rules["most"]:
            problem = f"must be at least {rules['least']:g}"
            problem += f" and at most {rules['most']:g}" if rules["most"] < math.inf else ""
        else:
            continue
        raise PipelineError(f"--{entry.name.replace('_', '-')} {problem}, not {value!r}.")
