"""The stages as functions. Each imports its stage when called, which keeps start-up quick."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from pipeline import params, workspace
from stages.embed.config import EmbedConfig
from stages.fit_head.config import FitConfig

Place = str | Path | None

SWEEP_SEEDS = 4


def embed(
    dataset: Place = None,
    *,
    out: Place = None,
    scheduler: str | None = None,
    pointer: Place = None,
    **settings: Any,
) -> str:
    """Bring a cache up to date with a data set, and return its location.

    `settings` are the flags of `pipeline embed`, with underscores.
    """
    config = params.settings(EmbedConfig, {"dataset": dataset, **settings})
    from stages.embed.run import embed as run_embed

    location, manifest = run_embed(config, workspace.FEATURES, str(out) if out else None, scheduler)
    if "train" in manifest.counts:
        workspace.point(workspace.LAST_CACHE, location)
    if pointer:
        workspace.point(Path(pointer).expanduser(), location, manifest=asdict(manifest))
    return location


def fit_head(features: Place = None, *, out: Place = None, **settings: Any) -> Path:
    """Train a head from a cache, by default the last one, and return the run's folder.

    `settings` are the flags of `pipeline fit-head`, with underscores.
    """
    (run,) = _fit(features, [params.settings(FitConfig, settings)], out)
    return run


def evaluate(run: Place = None, features: Place = None) -> dict[str, float]:
    """Score a run, by default the last one, on its own cache or another. Return percentages."""
    folder, cache = workspace.find_run(run), features and workspace.find_cache(features)
    from stages.console import note
    from stages.evaluate.run import evaluate as run_evaluate

    path, metrics = run_evaluate(folder, cache or None)
    note(f"Wrote {path}.")
    return metrics


def sweep(
    features: Place = None,
    *,
    seeds: int = SWEEP_SEEDS,
    vary: Mapping[str, Sequence[Any]] | None = None,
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
    first = params.settings(FitConfig, settings | combinations[0]).seed
    configs = [
        params.settings(FitConfig, settings | combination | {"seed": first + offset})
        for combination in combinations
        for offset in range(seeds)
    ]
    runs = iter(_fit(features, configs))
    from stages.fit_head.processes import rank

    rows = []
    for combination in combinations if rank() == 0 else ():
        group = list(itertools.islice(runs, seeds))
        results = [evaluate(run) for run in group]
        metrics = {name: _summary([result[name] for result in results]) for name in results[0]}
        rows.append({"settings": combination, "runs": list(map(str, group)), "metrics": metrics})
    return rows


def _fit(features: Place, configs: Sequence[FitConfig], out: Place = None) -> list[Path]:
    if "://" in str(out):
        raise PipelineError(f"A run is kept in a local folder, not at {out}. Change --out.")
    location = workspace.find_cache(features)
    from stages.fit_head.corpus import Corpus
    from stages.fit_head.processes import rank
    from stages.fit_head.run import fit_heads

    runs = [Path(out or workspace.run_folder(location, config)).expanduser() for config in configs]
    for run in fit_heads(Corpus(location), list(zip(configs, runs, strict=True))):
        if rank() == 0:
            workspace.point(workspace.LAST_RUN, run)
    return runs


def _summary(values: list[float]) -> dict[str, float]:
    deviation = statistics.stdev(values) if len(values) > 1 else 0.0
    return {
        "mean": statistics.mean(values),
        "deviation": deviation,
        "least": min(values),
        "most": max(values),
    }
