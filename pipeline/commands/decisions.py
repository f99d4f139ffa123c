"""cross-validate, threshold and review."""

import json
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from pipeline import decisions
from pipeline.commands import training, usage
from pipeline.commands.options import Device, Json, Run
from pipeline.commands.tables import print_results, print_sentences
from stages.models.folder import LABEL_ERRORS, LABEL_NEXT


def cross_validate(
    features: training.Features = None,
    by_group: Annotated[bool, Option("--by-group", help="Leave one group out at a time.")] = False,
    with_test: Annotated[
        bool, Option("--with-test", help="Fold the test and validation photos too.")
    ] = False,
    out: training.Out = None,
    as_json: Json = False,
    device: Device = None,
    **settings: Any,
) -> None:
    """Score a setting on folds of the training photos: five, unless you pass --folds."""
    results = decisions.cross_validate(
        features, by_group=by_group, with_test=with_test, out=out, device=device, **settings
    )
    print_results(results, as_json)


def threshold(
    run: Run = None,
    label: Annotated[
        str | None,
        Option("--class", metavar="NAME", help="A class, or `any` for all but the clean one."),
    ] = None,
    recall: Annotated[float | None, Option(help="The share of it to find, as in 0.98.")] = None,
    precision: Annotated[float | None, Option(help="The share of alarms to be true.")] = None,
    clear: Annotated[bool, Option("--clear", help="Drop the run's thresholds.")] = False,
    features: usage.Features = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Choose, out of fold, where a run flags a class. Without --class, choose again."""
    thresholds = decisions.threshold(
        run,
        label=label,
        recall=recall,
        precision=precision,
        clear=clear,
        features=features,
        device=device,
    )
    for each in thresholds:
        if as_json:
            print(json.dumps(asdict(each)))
        else:
            print_sentences(each.sentences())
    if not (thresholds or as_json):
        print("The run has no thresholds. --class sets one, with --recall or --precision.")


def review(
    run: Run = None,
    next: Annotated[
        int, Option(min=0, help="How many photos to list for labelling.")
    ] = decisions.NEXT_PHOTOS,
    features: usage.Features = None,
    device: Device = None,
) -> None:
    """List likely label errors, and the unlabelled photos that are most worth labelling."""
    found = decisions.review(run, next=next, features=features, device=device)
    print(f"{found.folder / LABEL_ERRORS}: {len(found.label_errors):,} label(s) to check")
    print(f"{found.folder / LABEL_NEXT}: {len(found.label_next):,} photo(s) to label")
