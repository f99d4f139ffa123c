"""Options that several commands share, and those generated from a stage's settings."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

from typer import Option

from stages.settings import value_type

Command = Callable[..., None]

Run = Annotated[str | None, Option(metavar="DIR", help="A run's folder.", show_default="the last")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def with_settings(kind: type) -> Callable[[Command], Command]:
    """Replace a command's `**settings` with a flag for each field of `kind`; None if not given."""

    def decorate(command: Any) -> Command:
        signature = inspect.signature(command)
        flags = [
            inspect.Parameter(
                entry.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    value_type(kind, entry.name) | None,
                    Option(
                        help=entry.metadata["help"],
                        show_default=entry.default is not None and str(entry.default),
                        rich_help_panel="Loss weights"
                        if entry.name.endswith("_weight")
                        else "Settings",
                    ),
                ],
            )
            for entry in fields(kind)
        ]
        own = list(signature.parameters.values())[:-1]
        command.__signature__ = signature.replace(parameters=[*own, *flags])
        return command

    return decorate
