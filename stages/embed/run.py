"""Bring a cache up to date with a data set, embedding only what it lacks."""

import json
import math
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from tqdm import tqdm

from cache.errors import PipelineError
from cache.format import EXTRAS, Damaged, Header, Manifest, to_json, to_parquet
from cache.plan import Plan, Want, make_plan
from cache.quantisers import QUANTISERS
from cache.storage import Storage, absolute, open_storage
from cache.writer import Writer, writing
from stages.console import note, progress
from stages.devices import best_device
from stages.embed import schedulers
from stages.embed.catalogue import catalogue
from stages.embed.config import EmbedConfig
from stages.embed.datasets import Dataset, load_dataset
from stages.embed.embedder import Embedder, Setup, Task
from stages.embed.probes import choose_probes
from stages.embed.views import EVAL, PROBES, REGIONS, view_names
from stages.embed.weights import Encoding, fingerprint, full_name, hub_weights

SPLITS = ("train", "val", "test")
SURVEY = f"{EXTRAS}/survey.parquet"
SOURCE = f"{EXTRAS}/source.json"
ROWS_PER_BLOCK = 16
SPACE_MARGIN = 1.01  # For receipts, indexes and tables.
VIEWS_TO_REPAY_WORKERS = 100_000
PIXELS_PER_CHUNK = 256 * 224**2  # Larger views make for chunks of fewer images.


def embed(
    config: EmbedConfig, home: Path, out: str | None = None, scheduler: str | None = None
) -> tuple[str, Manifest]:
    """Return the cache's location, which is `out` or a folder in `home`, and its manifest."""
    if config.storage not in QUANTISERS:
        raise PipelineError(
            f"--storage must be one of {', '.join(QUANTISERS)}, not {config.storage!r}."
        )
    root = Path(config.root) if config.root else None
    dataset = load_dataset(
        config.dataset, root, home / ".photos", group_by_folder=config.group_by_folder
    )
    backbone = full_name(config.backbone)
    weights = _read_weights(config.weights) if config.weights else hub_weights(backbone)
    framing = config.framing or dataset.framing
    encoding = Encoding(backbone, fingerprint(weights), config.size, framing, dataset.banner)
    storage = open_storage(out or home / _name(config, dataset, encoding))
    _check_outside(storage, dataset, config)

    with writing(storage, _header(config, encoding)) as writer:
        if config.weights:
            writer.attach(f"{EXTRAS}/{encoding.weights_file}", weights)
        last, previous = Manifest.load(storage), writer.last_images()
        listed = catalogue(
            dataset,
            survey=writer.recall(SURVEY),
            previous=previous,
            keep_survey=lambda table: storage.write(SURVEY, to_parquet(table)),
            skip_unreadable=config.skip_unreadable,
        )
        if last and previous:
            _check_same_photos(storage, dataset, last, listed.images, previous)
        settled = previous if last and last.about["probes"] == config.probes else None
        wants = _wants(config, listed.images, writer, settled)
        plan = make_plan(wants, writer.inventory, writer.header.rows_per_chunk)
        _run(plan, writer, listed.images, dataset.root, scheduler)

        tables = {"images": _with_rows(listed.images, plan)}
        if listed.annotations is not None:
            tables["annotations"] = listed.annotations
        about = {
            "dataset": dataset.name,
            "keypoints": list(dataset.keypoint_names),
            "probes": config.probes,
            "skipped": listed.skipped,
        }
        views = {want.section: list(want.views) for want in wants if want.keys}
        writer.update(SOURCE, to_json({"photos": str(dataset.root)}))
        return storage.location, writer.commit(plan, tables, views, about)


def photos_folder(storage: Storage) -> Path:
    """Where the cache's photos were when it was last brought up to date."""
    try:
        return Path(json.loads(storage.read(SOURCE))["photos"])
    except (FileNotFoundError, KeyError, ValueError):
        raise Damaged(storage, SOURCE, "cannot be read") from None


def _read_weights(file: str) -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise PipelineError(
            f"Cannot read --weights {file}: {error.strerror}. Name a .safetensors file."
        ) from error


def _name(config: EmbedConfig, dataset: Dataset, encoding: Encoding) -> str:
    words = [dataset.name, encoding.backbone, f"{config.size}px", config.storage]
    if config.weights:
        words.append(encoding.weights[:8])
    if encoding.framing != dataset.framing:
        words.append(encoding.framing)
    return re.sub(r"[^\w.-]", "_", "-".join(words))


def _header(config: EmbedConfig, encoding: Encoding) -> Header:
    n_rows = max(1, min(config.images_per_chunk, PIXELS_PER_CHUNK // config.size**2))
    per_block = min(n_rows, ROWS_PER_BLOCK)
    return Header(asdict(encoding), config.storage, n_rows - n_rows % per_block, per_block)


def _check_outside(storage: Storage, dataset: Dataset, config: EmbedConfig) -> None:
    among_photos = Path(storage.location).resolve().is_relative_to(dataset.root.resolve())
    if among_photos and "://" not in storage.location and not Path(config.dataset).is_file():
        raise PipelineError(
            f"The cache would be written inside the data set's folder, {dataset.root}. Run the "
            "command from another folder, or pass --out."
        )


def _check_same_photos(
    storage: Storage, dataset: Dataset, last: Manifest, images: pa.Table, previous: pa.Table
) -> None:
    """A data set with a new name or folder is the old one if it has most of the old photos."""
    with suppress(Damaged):
        if (last.about["dataset"], photos_folder(storage)) == (dataset.name, dataset.root):
            return
    if pc.mean(pc.is_in(previous["hash"], images["hash"])).as_py() <= 0.5:
        raise PipelineError(
            f"{storage.location} holds other photos, of a data set called {last.about['dataset']}. "
            f"Give --out another folder, or delete it with `pipeline cache rm {storage.location}`."
        )


def _wants(
    config: EmbedConfig, images: pa.Table, writer: Writer, settled: pa.Table | None
) -> list[Want]:
    """`settled` lists the photos for which an earlier run has made the choice of probes."""
    keys = {
        split: images.filter(pc.field("split") == split)["hash"].to_pylist() for split in SPLITS
    }
    labels = images.filter(pc.field("split") == "train")["label"].to_pylist()
    probed = {
        key.decode()
        for chunk, receipt in writer.inventory.receipts.items()
        if chunk.section == PROBES
        for key in receipt.keys
    }
    passed_over = set()
    if settled is not None:
        passed_over = set(settled.filter(pc.field(f"{PROBES}_row").is_null())["hash"].to_pylist())
    return [
        Want("train", keys["train"], view_names(config.views, config.turned_views)),
        *(Want(split, keys[split], [EVAL], also_in=SPLITS) for split in SPLITS[1:]),
        Want(
            PROBES,
            choose_probes(keys["train"], labels, config.probes, probed, passed_over),
            [REGIONS],
        ),
    ]


def _run(plan: Plan, writer: Writer, images: pa.Table, root: Path, scheduler: str | None) -> None:
    storage = writer.storage
    if not plan.jobs:
        note(f"{storage.location} has every view already.")
        return
    for findings in writer.inventory.damaged.values():
        note(f"Repairing: {'; '.join(findings)}.")
    paths = dict(zip(images["hash"].to_pylist(), images["path"].to_pylist(), strict=True))
    tasks = [Task(job, [root / paths[key] for key in job.keys if key]) for job in plan.jobs]
    n_views, n_gpus = sum(task.n_views for task in tasks), torch.cuda.device_count()
    setup = Setup(absolute(storage.location), writer.header, n_views // max(1, n_gpus))
    on_all_gpus = n_gpus > 1 and n_views >= VIEWS_TO_REPAY_WORKERS
    embedder = Embedder(setup, torch.device("cpu") if scheduler or on_all_gpus else best_device())
    _check_space(plan, writer, embedder, n_views)
    with progress("Embedding", n_views, "views") as advance:
        if scheduler:
            schedulers.run_on_cluster(scheduler, setup, tasks, advance)
        elif on_all_gpus:
            schedulers.run_on_local_gpus(setup, tasks, advance)
        else:
            schedulers.run_in_threads(embedder, tasks, advance)


def _check_space(plan: Plan, writer: Writer, embedder: Embedder, n_views: int) -> None:
    storage, per_block = writer.storage, writer.header.rows_per_block
    n_bytes = sum(
        math.ceil(len(job.keys) / per_block)
        * per_block
        * len(job.views)
        * (embedder.probe_bytes if job.section == PROBES else embedder.view_bytes)
        for job in plan.jobs
    )
    needed, free = (tqdm.format_sizeof(n, "B") for n in (n_bytes, storage.free_bytes()))
    if n_bytes * SPACE_MARGIN > storage.free_bytes():
        raise PipelineError(
            f"{storage.location} needs {needed} more, and its disk has {free} free. Free some "
            "space, give --out another disk, or lower --views, --size or --storage."
        )
    note(f"Embedding {n_views:,} views, which will write {needed} to {storage.location}.")


def _with_rows(images: pa.Table, plan: Plan) -> pa.Table:
    pairs = list(zip(images["split"].to_pylist(), images["hash"].to_pylist(), strict=True))
    sections, rows = zip(*(plan.rows[split][key] for split, key in pairs), strict=True)
    probes = {key: row for key, (_, row) in plan.rows[PROBES].items()}
    probe_rows = [probes.get(key) if split == "train" else None for split, key in pairs]
    return (
        images.append_column("section", pa.array(sections, pa.string()))
        .append_column("row", pa.array(rows, pa.int64()))
        .append_column(f"{PROBES}_row", pa.array(probe_rows, pa.int64()))
    )
