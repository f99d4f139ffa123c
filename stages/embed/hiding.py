"""What `--ignore` and `--within` keep from the backbone, in the forms that an encoding records."""

from dataclasses import replace
from pathlib import Path

import torch

from cache.errors import PipelineError
from stages.console import note
from stages.data.datasets.masks import read_mask
from stages.data.datasets.model import BACKGROUND
from stages.images import ignore
from stages.images.encoding import Encoding, Size
from stages.models.model import Model

MAX_HIDDEN = 0.85  # A mask that hides more was surely drawn the other way round.


def ignored_region(file: str, view: Size) -> str:
    try:
        hidden = read_mask(Path(file).expanduser()) != BACKGROUND
    except (OSError, ValueError) as error:
        raise PipelineError(f"Cannot read --ignore {file} as a mask: {error}.") from error
    if not 0 < hidden.mean() <= MAX_HIDDEN:
        raise PipelineError(
            f"--ignore {file} would hide {hidden.mean():.0%} of every photo. Paint what is to be "
            "hidden white, and the rest black."
        )
    note(f"Hiding {hidden.mean():.1%} of every photo: what is white in {file}.")
    return ignore.pack(hidden, view)


def with_gate(encoding: Encoding, run: str) -> Encoding:
    """The first pass must give the tokens from which the run learnt its evidence."""
    model = Model.load(Path(run).expanduser(), torch.device("cpu"))
    if model.card.encoding.gate or (rule := model.head.evidence_rule()) is None:
        raise PipelineError(
            f"--within needs a first-pass run whose evidence is an object, or what masks mark, and "
            f"{run} is not one. Train one with `pipeline fit-head --masks 10`."
        )
    if field := model.card.encoding.differs_from(encoding):
        raise PipelineError(f"{run} was made with another {field}. Embed with its settings.")
    return replace(encoding, gate=rule)
