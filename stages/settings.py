"""Fields of the stages' settings. The command line and params.yaml are generated from these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, get_args, get_type_hints

from cache.errors import PipelineError

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Setting:
    """One flag, which is also a keyword and a line of params.yaml."""

    name: str
    kinds: tuple[type, ...]  # Text is read as the first.
    default: Any
    help: str
    min: float = -math.inf
    max: float = math.inf
    choices: Sequence[str] = ()

    def from_text(self, text: str) -> Any:
        """Text that is not of the setting's type is left for `check` to refuse."""
        try:
            return _TRUTHS[text.lower()] if self.kinds[0] is bool else self.kinds[0](text)
        except (KeyError, ValueError):
            return text

    def check(self, value: Any) -> None:
        """Refuse a value of the wrong type or out of range, whether from a flag, YAML or Python."""
        if type(value) not in self.kinds and not (type(value) is int and float in self.kinds):
            problem = f"must be {_KINDS[self.kinds[0]]}"
        elif value is None:
            return
        elif self.choices and value not in self.choices:
            problem = f"must be one of {', '.join(self.choices)}"
        elif not isinstance(value, str) and not self.min <= value <= self.max:
            problem = f"must be at least {self.min:g}"
            problem += f" and at most {self.max:g}" if self.max < math.inf else ""
        else:
            return
        raise PipelineError(f"{flag(self.name)} {problem}, not {value!r}.")


def setting(
    default: Any,
    help: str,
    *,
    min: float = -math.inf,
    max: float = math.inf,
    choices: Sequence[str] = (),
) -> Any:
    """A dataclass field that users can set."""
    return field(
        default=default, metadata={"help": help, "min": min, "max": max, "choices": choices}
    )


def settings_of(kind: type) -> dict[str, Setting]:
    hints = get_type_hints(kind)
    return {
        f.name: Setting(
            f.name, get_args(hints[f.name]) or (hints[f.name],), f.default, **f.metadata
        )
        for f in fields(kind)
        if f.metadata
    }


def check_settings(config: Any) -> None:
    for name, rule in settings_of(type(config)).items():
        rule.check(getattr(config, name))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
