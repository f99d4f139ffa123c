"""A run's audit, as the page shows it."""

import base64
import json
from contextlib import suppress
from pathlib import Path

from PIL import Image

from stages.explain.report.contents import Json
from stages.explain.report.pictures import encode
from stages.models.folder import AUDIT

EDIT = (320, 320)  # The most that an edited photo takes.
SINCE_FIRST_RELEASE: Json = {"intervals": {}, "chance": {}, "advice": [], "edits": []}


def read_audit(run: Path, checksum: str) -> Json | None:
    """Return nothing unless the run has an audit of the model with this checksum."""
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        audit = SINCE_FIRST_RELEASE | json.loads((run / AUDIT).read_bytes())
        if audit["checksum"] == checksum:
            edits = [edit | {"source": _inline(run, edit["file"])} for edit in audit["edits"]]
            return audit | {"edits": [edit for edit in edits if edit["source"]]}
    return None


def _inline(run: Path, file: str) -> str | None:
    """The picture goes inside the page, so that one atomic write adds the whole audit."""
    if (run / file).resolve().is_relative_to(run.resolve()):
        with suppress(OSError), Image.open(run / file) as picture:
            picture.thumbnail(EDIT)
            return "data:image/webp;base64," + base64.b64encode(encode(picture)).decode()
    return None
