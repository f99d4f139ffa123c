"""The command line."""

import atexit
import gc
import os
import sys

from typer import Typer

from cache.errors import PipelineError
from pipeline import project
from pipeline.commands import caches, decisions, training, usage
from pipeline.commands.options import add_command

app = Typer(
    help="From a folder of labelled photos to a classifier that shows what it looked at.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
add_command(app, training.embed, "embed")
add_command(app, training.fit_head, "fit_head")
for command in (training.evaluate, usage.explain, usage.audit, usage.predict, usage.export):
    app.command()(command)
add_command(app, decisions.cross_validate, "fit_head")
app.command()(decisions.threshold)
app.command()(decisions.review)
add_command(app, training.sweep, "fit_head")
app.command()(project.init)
app.add_typer(caches.app, name="cache")


def main() -> None:
    atexit.register(_hush)  # Before the libraries' own handlers, so that it runs after them.
    # Huge pages spare PyTorch a page fault for every 4 kB of each large tensor on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default, PyTorch's threads on Linux wait for each other by spinning for milliseconds.
        # Beside any other busy program, that keeps the thread that they wait for off its core.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    gc.set_threshold(100_000)  # Or much of start-up goes on searching new modules for garbage.
    try:
        app(prog_name="pipeline")
    except PipelineError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'} cannot be used: {error.strerror or error}.")
    finally:
        gc.freeze()  # Or Python would search all of PyTorch's objects for garbage as it exits.


def _hush() -> None:
    """Triton's bindings would report the frozen objects as leaks, once Python has ended."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
