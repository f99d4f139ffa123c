"""embed, fit-head, evaluate and sweep."""

import json
from typing import Annotated, Any

from typer import Option

from cache.errors import PipelineError
from pipeline import api
from pipeline.commands.options import Device, Json, Run
from pipeline.commands.tables import print_results, print_table
from pipeline.params import settings_in

Out = Annotated[
    str | None,
    Option(metavar="DIR", help="Where to write.", show_default="named from the settings"),
]
Features = Annotated[str | None, Option(metavar="DIR", help="A cache.", show_default="the last")]


def embed(
    out: Out = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Embed on this dask cluster.")
    ] = None,
    pointer: Annotated[
        str | None,
        Option(metavar="FILE", help="Also write the cache's place and manifest here, for DVC."),
    ] = None,
    device: Device = None,
    **settings: Any,
) -> None:
    """Run a frozen backbone over a data set, into a feature cache. Run it again to resume."""
    print(api.embed(out=out, scheduler=scheduler, pointer=pointer, device=device, **settings))


def fit_head(
    features: Features = None, out: Out = None, device: Device = None, **settings: Any
) -> None:
    """Train a head from a cache."""
    run = api.fit_head(features, out=out, device=device, **settings)
    from stages.fit_head.processes import rank

    if rank() == 0:
        print(run)


def evaluate(
    run: Run = None,
    features: Annotated[
        str | None, Option(metavar="DIR", help="A cache.", show_default="the run's own")
    ] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Measure a run's accuracy, calibration and explanations, into RUN/metrics.json."""
    print_results(api.evaluate(run, features, device=device), as_json)


def sweep(
    features: Features = None,
    seeds: Annotated[int, Option(help="Seeds for each combination.")] = api.SWEEP_SEEDS,
    vary: Annotated[
        list[str] | None,
        Option(metavar="SETTING=A,B", help="Values to try, as in parts=4,8. May be repeated."),
    ] = None,
    as_json: Json = False,
    device: Device = None,
    **settings: Any,
) -> None:
    """Train several seeds or settings from one load of a cache, and tabulate their metrics."""
    rows = api.sweep(features, seeds=seeds, vary=_choices(vary or []), device=device, **settings)
    for row in rows:
        if as_json:
            print(json.dumps(row))
            continue
        title = " ".join(f"{name}={value}" for name, value in row["settings"].items())
        lines = [
            [n, *(f"{v:.2f}" for v in summary.values())] for n, summary in row["metrics"].items()
        ]
        print_table([[title, "mean", "deviation", "least", "most"], *lines])
        print()


def _choices(texts: list[str]) -> dict[str, list[Any]]:
    choices, known = {}, settings_in("fit_head")
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().replace("-", "_")
        if not values or name not in known:
            raise PipelineError(
                f"--vary {text} should name a setting of fit-head and its values, as in parts=4,8."
            )
        if name in choices:
            raise PipelineError(f"--vary names {name} twice. Give its values once, with commas.")
        choices[name] = [known[name].from_text(value.strip()) for value in values.split(",")]
    return choices
