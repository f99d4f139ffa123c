"""Turn a report's contents, and the run's audit if it has one, into its page."""

import json
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cache.atomic import write_atomically
from stages.explain.report.contents import Json
from stages.explanations import parts
from stages.models.folder import AUDIT, REPORT

PAGE, CONTENTS, PICTURES = "index.html", "contents.json", "pictures"


def write_report(folder: Path, contents: Json, audit: Json | None) -> None:
    """The contents are kept, so that a later audit can join the page without the cache."""
    write_atomically(folder / CONTENTS, json.dumps(contents).encode())
    _write_page(folder, contents, audit)


def read_audit(run: Path, checksum: str) -> Json | None:
    """Return nothing unless the run has an audit of the model with this checksum."""
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        audit = json.loads((run / AUDIT).read_bytes())
        return audit if audit["checksum"] == checksum else None
    return None


def add_audit(run: Path) -> bool:
    """Return whether there is a report of the audited model to add it to."""
    with suppress(FileNotFoundError, KeyError, ValueError):
        contents = json.loads((run / REPORT / CONTENTS).read_bytes())
        if audit := read_audit(run, contents["checksum"]):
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
    known = {"audit": audit, "pictures": PICTURES, "colour": parts.colour, "ink": parts.ink}
    page = templates.get_template("page.html").render(contents | known)
    write_atomically(folder / PAGE, page.encode(errors="backslashreplace"))
