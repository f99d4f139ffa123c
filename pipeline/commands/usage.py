"""predict, explain, audit and export."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipeline import usage, workspace
from pipeline.commands.options import Device, Json, Run
from pipeline.commands.tables import print_sentences, print_table
from stages.console import note

if TYPE_CHECKING:
    from stages.serve.tables import Row

MIN_SHOWN = 0.01  # The confidence of a runner-up that is worth a place in the table.

Features = Annotated[
    str | None, Option(metavar="DIR", help="The run's cache, if it has moved.", show_default=False)
]
Photos = Annotated[
    str | None,
    Option(metavar="DIR", help="The data set's photos, if they have moved.", show_default=False),
]


def predict(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    run: Run = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each photo.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .csv, .jsonl or .parquet file.")
    ] = None,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Draw each photo's explanation in this folder.")
    ] = None,
    versus: Annotated[
        str | None,
        Option(
            metavar="CLASS", help="Explain why it is not this class.", show_default="the runner-up"
        ),
    ] = None,
    sort: Annotated[
        Path | None, Option(metavar="DIR", help="Link each photo into DIR/CLASS.")
    ] = None,
    copy: Annotated[bool, Option("--copy", help="With --sort, copy instead.")] = False,
    top_k: Annotated[
        int | None, Option(min=1, help="Classes to list for each photo.", show_default="5")
    ] = None,
    fast: Annotated[
        bool, Option("--fast", help="Use coarser arithmetic, which moves confidences a little.")
    ] = False,
    device: Device = None,
) -> None:
    """Classify photos."""
    folder = workspace.find_run(run)
    from stages.models.prediction import TOP_K
    from stages.serve.run import Extras, Job
    from stages.serve.tables import write_table

    job = Job(folder, paths, top_k or TOP_K, Extras(explain, versus, sort, copy), device, fast)
    rows = _echoed(job) if as_json else iter(job)
    if out:
        write_table(out, rows)
        note(f"Wrote {out}.")
    elif as_json:
        deque(rows, maxlen=0)
    else:
        print_table(
            [("path", "label", "confidence", "novelty", "unsure", "runners-up"), *map(_cells, rows)]
        )
    job.check()


def explain(
    run: Run = None, features: Features = None, photos: Photos = None, device: Device = None
) -> None:
    """Find a run's exemplars, and write RUN/report/index.html."""
    print(usage.explain(run, features=features, photos=photos, device=device))


def audit(
    run: Run = None,
    features: Features = None,
    photos: Photos = None,
    sample: Annotated[int, Option(help="How many photos to edit.")] = usage.AUDITED_PHOTOS,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Edit photos to test a run's maps and look for shortcuts, into RUN/audit.json."""
    record = usage.audit(run, features=features, photos=photos, device=device, sample=sample)
    if as_json:
        print(json.dumps(record))
        return
    rows = [("figure", "     %", "95% interval", "chance")]
    for name, value in record["figures"].items():
        interval, chance = record["intervals"].get(name), record["chance"].get(name)
        span = "{:5.1f} to {:5.1f}".format(*interval) if interval else ""
        rows.append((name, f"{value:6.1f}", span, "" if chance is None else f"{chance:6.1f}"))
    print_table(rows)
    sections = {f"Verdict: {record['verdict']}": record["findings"], "What to do": record["advice"]}
    for heading, sentences in sections.items():
        if sentences:
            print(f"\n{heading}")
        print_sentences(sentences)


def export(
    out: Annotated[str, Option(metavar="FILE.onnx", help="Where to write.")],
    run: Run = None,
    novelty: Annotated[
        bool, Option(help="Give novelty, from vectors of the training photos.")
    ] = True,
) -> None:
    """Write a run's backbone and head as one ONNX file."""
    print(usage.export(run, out=out, novelty=novelty))


def _echoed(rows: Iterable["Row"]) -> Iterator["Row"]:
    for row in rows:
        print(json.dumps(row), flush=True)
        yield row


def _cells(row: "Row") -> tuple[str, ...]:
    given = row.get("labels", [row["label"]])
    ranked = list(zip(row["top_labels"], row["top_confidences"], strict=True))
    return (
        row["path"] or "",
        ", ".join(given) or "(none)",
        ", ".join(f"{chance:.1%}" for _, chance in ranked[: len(given)]),
        f"{row['novelty']:.2f}",
        "yes" if row["unsure"] else "no",
        ", ".join(f"{name} {p:.0%}" for name, p in ranked[len(given) :] if p >= MIN_SHOWN),
    )
