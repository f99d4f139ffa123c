"""The stages as functions. Each imports its stage when called, which keeps start-up quick."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache.errors import PipelineError
from pipeline import params, workspace
from pipeline.decisions import threshold
from pipeline.workspace import Place
from stages.console import note
from stages.embed.config import EmbedConfig
from stages.models.folder import METRICS, THRESHOLDS

if TYPE_CHECKING:
    from stages.models.results import Results

SWEEP_SEEDS = 4


def embed(
    dataset: Place = None,
    *,
    out: Place = None,
    scheduler: str | None = None,
    pointer: Place = None,
    device: str | None = None,
    **settings: Any,
) -> str:
    """Bring a cache up to date with a data set, and return its location.

    `settings` are the flags of `pipeline embed`, with underscores.
    """
    config = EmbedConfig(**params.combine("embed", {"dataset": dataset, **settings}))
    if pointer:
        workspace.check_pointer(Path(pointer).expanduser())
    from stages.embed.source import open_source

    home, out = workspace.FEATURES, str(out) if out else None
    with open_source(config, home, out) as source:
        from stages.embed.run import embed as run_embed  # This takes seconds.

        location, manifest = run_embed(config, source, home, out, scheduler, device)
    if "train" in manifest.counts:
        workspace.remember(workspace.LAST_CACHE, location)
    if pointer:
        workspace.point(Path(pointer).expanduser(), location, manifest=asdict(manifest))
    return location


def fit_head(
    features: Place = None, *, out: Place = None, device: str | None = None, **settings: Any
) -> Path:
    """Train a head from a cache, by default the last one, and return the run's folder.

    `settings` are the flags of `pipeline fit-head`, with underscores.
    """
    (run,) = _fit(features, [settings], device, out)
    return run


def evaluate(run: Place = None, features: Place = None, *, device: str | None = None) -> "Results":
    """Score a run, by default the last one, on its own cache or another. Return percentages."""
    folder, cache = workspace.find_run(run), workspace.moved_cache(features)
    from stages.evaluate.run import evaluate as run_evaluate

    results = run_evaluate(folder, cache, device)
    note(f"Wrote {results.folder / METRICS}.")
    return results


def sweep(
    features: Place = None,
    *,
    seeds: int = SWEEP_SEEDS,
    vary: Mapping[str, Sequence[Any]] | None = None,
    device: str | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train and evaluate each combination in `vary` with several seeds, from one load of the cache.

    Return a row for each combination: its `settings`, its `runs`, and the `mean`, `deviation`,
    `least` and `most` of each of its `metrics`.
    """
    if seeds < 1 or "seed" in (vary := vary or {}):
        raise PipelineError("Give the number of seeds, at least 1, as --seeds.")
    if inert := vary.keys() & workspace.INERT:
        raise PipelineError(f"{min(inert)} does not change the model. Leave it out of --vary.")
    combinations = [dict(zip(vary, v, strict=True)) for v in itertools.product(*vary.values())]
    first = params.combine("fit_head", settings).get("seed", 0)
    params.settings_in("fit_head")["seed"].check(first)
    each = [
        settings | chosen | {"seed": first + n} for chosen in combinations for n in range(seeds)
    ]
    runs = iter(_fit(features, each, device))
    from stages.fit_head.processes import rank

    rows = []
    for combination in combinations if rank() == 0 else ():
        group = list(itertools.islice(runs, seeds))
        results = [evaluate(run, device=device) for run in group]
        metrics = {name: _summary([result[name] for result in results]) for name in results[0]}
        rows.append({"settings": combination, "runs": list(map(str, group)), "metrics": metrics})
    return rows


def _fit(
    features: Place, settings: Sequence[dict[str, Any]], device: str | None, out: Place = None
) -> list[Path]:
    if "://" in str(out):
        raise PipelineError(f"A run is kept in a local folder, not at {out}. Change --out.")
    from stages.data.features import Features
    from stages.fit_head.config import FitConfig
    from stages.fit_head.processes import rank
    from stages.fit_head.run import fit_heads

    configs = [FitConfig.of(**params.combine("fit_head", given)) for given in settings]
    location = workspace.find_cache(features)
    names = [workspace.run_name(location, config) for config in configs]
    folders = [Path(out).expanduser() if out else workspace.vacant_run(name) for name in names]
    runs = []
    trained = fit_heads(Features(location), list(zip(configs, folders, strict=True)), device)
    for run, name in zip(trained, names, strict=True):
        if rank() == 0:
            run = run if out else workspace.without_twin(run, name)
            workspace.remember(workspace.LAST_RUN, run)
        runs.append(run)
    for run in runs:
        if rank() == 0 and (run / THRESHOLDS).exists():  # They were chosen for the old model.
            for each in threshold(run, device=device):
                note(" ".join(each.sentences()))
    return runs


def _summary(values: list[float]) -> dict[str, float]:
    deviation = statistics.stdev(values) if len(values) > 1 else 0.0
    return {
        "mean": statistics.mean(values),
        "deviation": deviation,
        "least": min(values),
        "most": max(values),
    }
