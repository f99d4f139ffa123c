"""Fetch a publisher's files, check them and unpack them."""

import hashlib
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cache.errors import PipelineError
from stages.console import progress
from stages.data.datasets.staging import build_once

BLOCK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60
ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class Download:
    url: str
    md5: str


def fetch(downloads: Sequence[Download], folder: Path) -> Path:
    """Make `folder` from the downloads, unless an earlier run has."""

    def fill(draft: Path) -> None:
        for download in downloads:
            file = draft / download.url.rpartition("/")[2]
            _save(download, file)
            if file.name.endswith(ARCHIVE_SUFFIXES):
                _unpack(file, draft)
                file.unlink()
        # An archive that brings the data set's own folder would otherwise double it.
        if (inner := draft / folder.name).is_dir():
            for entry in list(inner.iterdir()):
                shutil.move(entry, draft)
            inner.rmdir()

    return build_once(folder, fill)


def _save(download: Download, file: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    cure = "Run the command again, or fetch and unpack it yourself and pass the folder as --root."
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urlopen(download.url, timeout=TIMEOUT_SECONDS) as response,
            file.open("wb") as output,
            progress(file.name, -(-(response.length or 0) // BLOCK_BYTES), "MiB") as advance,
        ):
            while block := response.read(BLOCK_BYTES):
                digest.update(block)
                output.write(block)
                advance(1)
    except (OSError, HTTPException) as error:
        raise PipelineError(f"Cannot download {download.url}: {error}. {cure}") from error
    if digest.hexdigest() != download.md5:
        raise PipelineError(
            f"{download.url} arrived with the MD5 checksum {digest.hexdigest()} instead of "
            f"{download.md5}, so it is incomplete or has changed. {cure}"
        )


def _unpack(archive: Path, folder: Path) -> None:
    """Write out plain files only: with no links, nothing can lead outside the folder."""
    with tarfile.open(archive) as tar:
        for member in tar:
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder.resolve()) or not (
                member.isfile() or member.isdir()
            ):
                raise PipelineError(
                    f"{archive.name} holds {member.name}, which is a link or lies outside the "
                    "archive's folder. Get a sound copy, unpack it and pass the folder as --root."
                )
            if content := tar.extractfile(member):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as output:
                    shutil.copyfileobj(content, output)
