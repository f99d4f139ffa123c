"""Turn a report's contents, and the run's audit if it has one, into its page."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from cache.atomic import write_atomically
from stages.console import note
from stages.explain.report.audit import read_audit
from stages.explain.report.cases import MOST_MEASURED, N_AT_FIRST
from stages.explain.report.contents import Json
from stages.explanations import parts, reading
from stages.explanations.overlays import heat_colours
from stages.models.folder import REPORT

PAGE, CONTENTS = "index.html", "contents.json"
VERSION = 2  # Of the contents. The first release wrote none.


def write_report(folder: Path, contents: Json, audit: Json | None) -> None:
    """The contents are kept, so that a later audit can join the page without the cache."""
    record = json.dumps(contents | {"version": VERSION}, separators=(",", ":"))
    write_atomically(folder / CONTENTS, record.encode())
    _write_page(folder, contents, audit)


def add_audit(run: Path) -> bool:
    """Return whether there is a report of the audited model to add it to."""
    with suppress(FileNotFoundError, KeyError, ValueError):
        contents = json.loads((run / REPORT / CONTENTS).read_bytes())
        if contents.get("version") != VERSION:
            note(
                "The report is from another release. `pipeline explain` redoes it, with this audit."
            )
        elif audit := read_audit(run, contents["checksum"]):
            _write_page(run / REPORT, contents, audit)
            return True
    return False


def _write_page(folder: Path, contents: Json, audit: Json | None) -> None:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["commas"] = "{:,}".format
    known = {
        "audit": audit,
        "colour": parts.colour,
        "ink": parts.ink,
        "heat_colours": heat_colours(np.linspace(0, 1, 8)).tolist(),
        "n_at_first": N_AT_FIRST,
        "n_measured": MOST_MEASURED,
        "close_points": round(100 * reading.CLOSE),
        "explained": {id for id, case in contents["cases"].items() if "panels" in case},
    }
    page = templates.get_template("page.html").render(contents | known)
    write_atomically(folder / PAGE, page.encode(errors="backslashreplace"))
