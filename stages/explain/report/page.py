"""Turn a report's contents, and the run's audit if it has one, into its page."""

import json
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cache.storage import write_atomically
from stages.explain import parts
from stages.explain.audit.verdict import Audit
from stages.explain.report.contents import Record

PAGE, CONTENTS, PICTURES = "index.html", "contents.json", "pictures"


def write_report(folder: Path, contents: Record, audit: Audit | None) -> None:
    """The contents are kept, so that a later audit can join the page without the cache."""
    write_atomically(folder / CONTENTS, json.dumps(contents).encode())
    _write_page(folder, contents, audit)


def add_audit(folder: Path, audit: Audit) -> bool:
    """Return whether there is a report of the audited model to add it to."""
    with suppress(FileNotFoundError, KeyError, ValueError):
        contents = json.loads((folder / CONTENTS).read_bytes())
        if contents["checksum"] == audit.checksum:
            _write_page(folder, contents, audit)
            return True
    return False


def _write_page(folder: Path, contents: Record, audit: Audit | None) -> None:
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
