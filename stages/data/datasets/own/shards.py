"""Parquet files that hold the photos' bytes, as Hugging Face publishes them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from cache.errors import PipelineError
from stages.console import note, progress, some
from stages.data.datasets.model import Photo, ReadOptions
from stages.data.datasets.names import plain, safe_name, split_in
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.tables.headings import MASK, PATH, PATH_IDS
from stages.data.datasets.own.tables.parquet import bytes_columns, opened, read_parquet
from stages.data.datasets.own.tables.rows import read_tables
from stages.data.datasets.own.tables.table import Table
from stages.data.datasets.staging import build_once, fingerprint
from stages.images.decode import Unreadable, decode

ROWS_PER_READ = 32
PATH_HEADING, MASK_HEADING = "stored photo", "stored mask"


def holds_photos(file: Path, root: Path, options: ReadOptions) -> bool:
    """Whether a file has the photos. Bytes beside a path may be only a thumbnail or a hash."""
    if not (column := _photo_column(file, options)):
        return False
    if options.path_column or plain(column) in PATH:
        return True
    with opened(file) as parquet:
        paths = [name for name in parquet.schema_arrow.names if plain(name) in PATH + PATH_IDS]
        first = next(parquet.iter_batches(ROWS_PER_READ, columns=paths), None) if paths else None
    if first is None:
        return True
    names = [str(name) for cells in first.columns for name in cells.to_pylist() if name is not None]
    finder = Finder(root)
    if "thumb" in plain(column) or any(map(finder.has, finder.find(names, file))):
        return False
    try:
        return bool(decode(next(filter(None, _stored(file, column)), b""), short_side=1))
    except Unreadable:
        return False


def are_the_data(root: Path, names: Sequence[str], photos: Sequence[str]) -> bool:
    """Whether a folder's Parquet files of photos are its data set, and its photo files are not."""
    if not names or not photos:
        return bool(names)
    n_rows = sum(_n_rows(root / name) for name in names)
    if len(photos) > n_rows:
        note(
            f"Not reading the {n_rows:,} photo(s) in {some(names)}. To do so, pass it as --dataset."
        )
        return False
    if len(folders := sorted({path.rpartition("/")[0] for path in photos} - {""})) > 1:
        raise PipelineError(
            f"{root} has photos both in the folders {some(folders)} and in {some(names)}. Move one "
            "kind away, or pass the Parquet file or its own folder as --dataset."
        )
    note(f"Reading {some(names)}, and leaving out {len(photos):,} photo file(s): {some(photos)}")
    return True


def unpack(
    source: Path, files: list[Path], scratch: Path, options: ReadOptions
) -> tuple[Path, list[Photo]]:
    """Write the photos and masks to a folder under `scratch`, named by file and row."""
    above = source if source.is_dir() else source.parent
    names = {file: file.relative_to(above).with_suffix("").as_posix() for file in files}
    photo_column, mask_column = _photo_column(files[0], options), _mask_column(files[0], options)
    stored = {PATH_HEADING: photo_column, MASK_HEADING: mask_column}
    chosen = [plain(column) for column in (options.path_column, mask_column) if column]

    def fill(folder: Path) -> None:
        with progress(f"Unpacking {source.name}", sum(map(_n_rows, files)), "photos") as advance:
            for file, name in names.items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                for heading, column in stored.items():
                    for number, data in enumerate(_stored(file, column) if column else (), 1):
                        if data or heading == PATH_HEADING:
                            (folder / _path(name, number, heading)).write_bytes(data)
                        advance(heading == PATH_HEADING)

    def table(file: Path) -> Table:
        cells = read_parquet(file)
        numbers = range(1, len(cells.places) + 1)
        photos, masks = ([_path(names[file], n, heading) for n in numbers] for heading in stored)
        return Table(
            file,
            [*cells.header, *stored],
            [*cells.columns, photos, [mask * (folder / mask).exists() for mask in masks]],
            [f"{file.name} {place}" for place in cells.places],
            split_in(names[file]),
        )

    folder = scratch / "-".join([safe_name(source.stem), fingerprint(files), *chosen])
    build_once(folder, fill)
    options = replace(options, path_column=PATH_HEADING, mask_column=MASK_HEADING)
    return folder, read_tables(source, list(map(table, files)), Finder(folder), options)


def _path(name: str, number: int, heading: str) -> str:
    return f"{name}/row-{number:07}{'-mask' if heading == MASK_HEADING else ''}"


def _n_rows(file: Path) -> int:
    with opened(file) as parquet:
        return parquet.metadata.num_rows


def _picture_columns(file: Path) -> dict[str, str]:
    """The headings of the columns of bytes, by their plain spelling."""
    with opened(file) as parquet:
        return {plain(name): name for name in bytes_columns(parquet.schema_arrow)}


def _photo_column(file: Path, options: ReadOptions) -> str | None:
    columns = _picture_columns(file)
    if options.path_column:
        return columns.get(plain(options.path_column))
    return next((columns[name] for name in (*PATH, *columns) if name in columns), None)


def _mask_column(file: Path, options: ReadOptions) -> str | None:
    columns = _picture_columns(file)
    wanted = [plain(options.mask_column)] if options.mask_column else MASK
    found = next((columns[name] for name in wanted if name in columns), None)
    if options.mask_column and not found:
        raise PipelineError(
            f"--mask-column {options.mask_column} is not one of {file}'s columns of pictures: "
            f"{', '.join(columns.values())}."
        )
    return found


def _stored(file: Path, column: str) -> Iterator[bytes]:
    with opened(file) as parquet:
        if not (field := bytes_columns(parquet.schema_arrow).get(column)):
            raise PipelineError(
                f"{file} lacks the column {column} of the files beside it. Move it."
            )
        for batch in parquet.iter_batches(ROWS_PER_READ, columns=[field]):
            for data in pa.table(batch).flatten()[field].to_pylist():
                yield data or b""
