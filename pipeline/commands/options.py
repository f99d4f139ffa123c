"""Options that several commands share, and those generated from a stage's settings."""

import functools
import inspect
from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from pipeline.params import settings_in

Run = Annotated[str | None, Option(metavar="DIR", help="A run's folder.", show_default="the last")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, cuda:N or mps.", show_default="the best")
]


def add_command(app: Typer, command: Any, section: str) -> None:
    """Add a command whose `**settings` are a section's flags, each None if it is not given."""
    signature = inspect.signature(command)
    command.__signature__ = signature.replace(parameters=list(signature.parameters.values())[:-1])

    class WithSettings(TyperCommand):
        """It makes the flags when they are first needed, so that other commands start quickly."""

        def get_params(self, ctx: Any) -> list[Any]:
            *own, help = super().get_params(ctx)
            return [*own, *_flags(section), help]

    app.command(cls=WithSettings)(command)


@functools.cache
def _flags(section: str) -> list[Any]:
    """Have Typer make options from the signature of a command that takes only the settings."""
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                rule.kinds[0] | None,
                Option(
                    help=rule.help,
                    show_default=rule.default is not None and str(rule.default),
                    rich_help_panel="Loss weights" if name.endswith("_weight") else "Settings",
                ),
            ],
        )
        for name, rule in settings_in(section).items()
    ]
    holder: Any = lambda: None  # noqa: E731
    holder.__signature__ = inspect.Signature(parameters)
    app = Typer(add_completion=False)
    app.command()(holder)
    return get_command(app).params
