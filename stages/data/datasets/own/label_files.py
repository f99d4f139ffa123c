"""Read one label file, of whichever format."""

import json
from pathlib import Path

from cache.errors import PipelineError
from stages.data.datasets.files import is_photo_name
from stages.data.datasets.model import Photo, ReadOptions
from stages.data.datasets.own.coco import read_coco
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.tables import parquet, records, text, workbook
from stages.data.datasets.own.tables.rows import read_tables

OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
COCO_KEYS = (b'"images"', b'"annotations"', b'"categories"')


def read_label_file(file: Path, finder: Finder, options: ReadOptions) -> list[Photo]:
    suffix = file.suffix.lower()
    _refuse_other_kinds(file, suffix)
    if suffix == ".json":
        content = _parse_json(file)
        if isinstance(content, dict) and "images" in content:
            return read_coco(file, content, finder, options)
        tables = [records.read_json(file, content)]
    elif suffix in records.LINES_SUFFIXES:
        tables = [records.read_json_lines(file)]
    elif parquet.is_parquet(file.name):
        tables = [parquet.read_parquet(file)]
    elif suffix in workbook.SUFFIXES:
        tables = workbook.read_workbook(file, options)
    else:
        tables = [text.read_text_table(file, options)]
    return read_tables(file, tables, finder, options)


def is_coco(root: Path, name: str) -> bool:
    """Whether a file has COCO's keys. It is not parsed, so that a damaged one is still found."""
    if not name.lower().endswith(".json"):
        return False
    try:
        content = (root / name).read_bytes()
    except OSError:
        return False
    return sum(key in content for key in COCO_KEYS) > 1


def _parse_json(file: Path) -> object:
    try:
        return json.loads(text.read_text(file))
    except json.JSONDecodeError as error:
        raise PipelineError(
            f"{file} is not valid JSON: {error}. Check that it is whole. If it has one record to "
            "a line, name it *.jsonl."
        ) from error


def _refuse_other_kinds(file: Path, suffix: str) -> None:
    if suffix in OTHER_WORKBOOKS:
        raise PipelineError(f"{file} is a workbook that we do not read. Save it as .xlsx or CSV.")
    if suffix in ARCHIVES:
        raise PipelineError(f"{file} is an archive. Unpack it, and pass what was in it.")
    if suffix == ".xml" or is_photo_name(file.name):
        raise PipelineError(
            f"{file} is not a data set. Pass the folder that holds all the photos, and their "
            "Pascal VOC files if they have any."
        )
