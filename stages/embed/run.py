"""Bring a cache up to date with a data set, embedding only what it lacks."""

import math
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cache.errors import PipelineError
from cache.format import EXTRAS, Damaged, Header, Manifest, to_json, to_parquet
from cache.plan import Plan, Want, make_plan
from cache.reuse import copy_held_views
from cache.store import Store, open_store
from cache.writer import Writer, writing
from stages.backbones.tiles import tile_size
from stages.console import note
from stages.data.catalogue import catalogue, contents
from stages.data.catalogue.splits import SPLITS, UNLABELLED
from stages.data.catalogue.summary import check_trainable, labels_of
from stages.data.datasets import Dataset
from stages.data.features import SOURCE, photos_folder
from stages.embed.config import MANY_PHOTOS, EmbedConfig
from stages.embed.execute import Executor
from stages.embed.identity import cache_name, choose_encoding
from stages.embed.probes import choose_probes
from stages.embed.source import Source
from stages.images.decode_options import VERSION_1, DecodeOptions
from stages.images.encoding import Encoding
from stages.images.views import EVAL, PROBES, REGIONS, SEED, view_names

SECTIONS = (*SPLITS, UNLABELLED)
SURVEY = f"{EXTRAS}/survey.parquet"
ROWS_PER_BLOCK = 16
PIXELS_PER_CHUNK = 256 * 224**2  # Larger views make for chunks of fewer images.


def embed(
    config: EmbedConfig,
    source: Source,
    home: Path,
    out: str | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> tuple[str, Manifest]:
    """Return the cache's location, which is `out` or a folder in `home`, and its manifest."""
    dataset, inspections = source
    encoding, weights = choose_encoding(config, dataset)
    store = open_store(out or home / cache_name(config, dataset, encoding))
    _check_outside(store, dataset, config)

    revisable = [f.name for f in fields(DecodeOptions)]
    with (
        writing(store, _header(config, encoding, store), revisable) as writer,
        closing(Executor(writer, scheduler, device)) as executor,
    ):
        if config.weights:
            writer.attach(f"{EXTRAS}/{encoding.weights_file}", weights)
        last, previous = Manifest.load(store), writer.last_images()
        if not writer.inventory.receipts:  # Every photo is to be embedded, once it is checked.
            executor.start(len(dataset.photos) * (1 + (config.views or 0) + config.turned_views))
        listed = catalogue(
            dataset,
            inspections,
            survey=writer.recall(SURVEY),
            previous=previous,
            keep_survey=lambda table: store.write(SURVEY, to_parquet(table)),
            skip_unreadable=config.skip_unreadable,
            pixel_range=config.given_range,
            last_pixel_range=last.about.get("chosen_range", VERSION_1) if last else None,
        )
        writer.revise(encoding.with_decoding(listed.decoding).to_json())
        splits = listed.images["split"].to_pylist()
        check_trainable(dataset, zip(labels_of(listed.images), splits, strict=True))
        if last and previous:
            _check_same_photos(store, dataset, last, listed.images, previous)
        settled = previous if last and last.about["probes"] == config.probes else None
        wants = _wants(config, encoding, listed.images, writer, last, settled)
        plan = make_plan(wants, writer.inventory, writer.header.rows_per_chunk)
        grid = last and last.about.get("grid")
        rest = copy_held_views(plan, writer)
        if rest.jobs or not grid:
            grid = executor.execute(rest, listed.images, dataset.root)
        else:
            note(f"{store.location} has every view already.")

        tables = {"images": _with_rows(listed.images, plan)}
        if listed.annotations is not None:
            tables["annotations"] = listed.annotations
        about = {
            "chosen_range": None if config.pixel_range else listed.decoding.pixel_range,
            "dataset": dataset.name,
            "grid": list(grid),
            "is_own": inspections.inspector.is_own,
            "keypoints": list(dataset.keypoint_names),
            "probes": config.probes,
            "skipped": listed.skipped,
        }
        views = {want.section: list(want.views) for want in wants if want.keys}
        writer.update(SOURCE, to_json({"photos": str(dataset.root)}))
        return store.location, writer.commit(plan, tables, views, about)


def _header(config: EmbedConfig, encoding: Encoding, store: Store) -> Header:
    n_rows = max(1, min(config.images_per_chunk, PIXELS_PER_CHUNK // math.prod(encoding.size)))
    per_block = min(n_rows, ROWS_PER_BLOCK)
    compression = config.compression or ("zstd" if "://" in store.location else "none")
    return Header(
        encoding.to_json(), config.storage, n_rows - n_rows % per_block, per_block, compression
    )


def _check_outside(store: Store, dataset: Dataset, config: EmbedConfig) -> None:
    among_photos = Path(store.location).resolve().is_relative_to(dataset.root.resolve())
    if among_photos and "://" not in store.location and not Path(config.dataset).is_file():
        raise PipelineError(
            f"The cache would be written inside the data set's folder, {dataset.root}. Run the "
            "command from another folder, or pass --out."
        )


def _check_same_photos(
    store: Store, dataset: Dataset, last: Manifest, images: pa.Table, previous: pa.Table
) -> None:
    """A data set with a new name or folder is the old one if it has most of the old photos."""
    with suppress(Damaged):
        if (last.about["dataset"], photos_folder(store)) == (dataset.name, dataset.root):
            return
    if pc.mean(pc.is_in(contents(previous), contents(images))).as_py() <= 0.5:
        raise PipelineError(
            f"{store.location} holds other photos, of a data set called {last.about['dataset']}. "
            f"Give --out another folder, or delete it with `pipeline cache rm {store.location}`."
        )


def _wants(
    config: EmbedConfig,
    encoding: Encoding,
    images: pa.Table,
    writer: Writer,
    last: Manifest | None,
    settled: pa.Table | None,
) -> list[Want]:
    """`settled` lists the photos for which an earlier run has made the choice of probes."""
    keys = {
        split: images["hash"].filter(pc.equal(images["split"], split)).to_pylist()
        for split in SECTIONS
    }
    n_views = config.views
    if n_views is None:  # A cache that has grown keeps its augmented view.
        had_one = last and any(view.startswith(SEED) for view in last.views.get("train", ()))
        tiles_each = math.prod(encoding.size) / math.prod(tile_size(encoding))
        n_views = int(had_one or len(keys["train"]) * tiles_each < MANY_PHOTOS)
    views = view_names(n_views, config.turned_views, config.flip, config.recolour)
    return [
        Want("train", keys["train"], views),
        *(Want(split, keys[split], [EVAL], also_in=SECTIONS) for split in SECTIONS[1:]),
        Want(PROBES, _probes(config.probes, images, writer, settled), [REGIONS]),
    ]


def _probes(n_probes: int, images: pa.Table, writer: Writer, settled: pa.Table | None) -> set[str]:
    """Probes ask which large region gives a photo's one class.

    That has no answer with several labels, and would miss the detail that tiles are there to keep.
    Behind a gate, it is already settled.
    """
    if "labels" in images.column_names or writer.header.identity.keys() & {"tile", "gate"}:
        return set()
    train = images.filter(pc.field("split") == "train")
    keys, labels = (train[name].to_pylist() for name in ("hash", "label"))
    probed = {
        key.decode()
        for chunk, receipt in writer.inventory.receipts.items()
        if chunk.section == PROBES
        for key in receipt.keys
    }
    passed_over = set()
    if settled is not None:
        is_passed_over = pc.field(f"{PROBES}_row").is_null() & (pc.field("split") != UNLABELLED)
        passed_over = set(settled.filter(is_passed_over)["hash"].to_pylist())
    return set(choose_probes(keys, labels, n_probes, probed, passed_over))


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
