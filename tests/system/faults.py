"""Run a command in a child that is killed, or runs out of disk, at a counted event.

An event is a file being opened for writing, renamed or removed, or a head's training step.
Children are forked from a server that has done the slow imports.
"""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch.optim import AdamW
from torch.optim.optimizer import register_optimizer_step_post_hook

import pipeline

_CONTEXT = multiprocessing.get_context("forkserver")
_LATE_IMPORTS = ["scipy.ndimage", "scipy.stats", "sklearn.model_selection", "sklearn.tree", "zarr"]
_CONTEXT.set_forkserver_preload(
    [__name__, "stages.embed.run", "stages.fit_head.run", *_LATE_IMPORTS]
)


class Outcome(NamedTuple):
    killed: bool
    message: str | None = None  # Of a PipelineError.
    events: tuple[str, ...] = ()


def run(command, *args, kill_at=None, full_at=None, largest_file=None, **kwargs):
    """Call `pipeline.<command>` in the current folder."""
    ours, theirs = _CONTEXT.Pipe(duplex=False)
    faults = (kill_at, full_at, largest_file)
    child = _CONTEXT.Process(target=_child, args=(theirs, command, args, kwargs, *faults))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode in (0, -signal.SIGKILL), "the command hung or ended in a traceback"
    return Outcome(True) if child.exitcode else ours.recv()


def seeded_points(candidates, n_points):
    return sorted(np.random.default_rng(0).choice(candidates, n_points, replace=False).tolist())


def _child(pipe, command, args, kwargs, kill_at, full_at, largest_file):
    folder, counter, events = Path.cwd(), itertools.count(), []

    def happen(event):
        events.append(event)
        number = next(counter)
        if number == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if event == "open" and full_at is not None and number >= full_at:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def audit(event, details):
        creates = event == "open" and details[2] & os.O_CREAT and isinstance(details[0], str | Path)
        changes = creates or event in ("os.rename", "os.remove")
        if changes and Path(details[0]).absolute().is_relative_to(folder):
            happen(event)

    if largest_file:  # A write then fails part of the way through, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115 (pytest's own file is too large)
    sys.addaudithook(audit)
    register_optimizer_step_post_hook(lambda used, *_: isinstance(used, AdamW) and happen("step"))
    message = None
    try:
        getattr(pipeline, command)(*args, **kwargs)
    except pipeline.PipelineError as error:
        message = str(error)
    pipe.send(Outcome(False, message, tuple(events)))
