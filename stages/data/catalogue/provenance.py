"""What a file's header says of how it was made. Nothing read here names a person or one device."""

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stages.images import dicom, tiff
from stages.images.decode import FORMATS

_DICOM_CAMERA = ("Manufacturer", "ManufacturerModelName")
_DICOM_MODE = ("PhotometricInterpretation", "BitsStored")


class Provenance(NamedTuple):
    format: str = ""
    mode: str = ""
    compression: str = ""  # The method, in a format that has several.
    quantisation: float = 0.0  # A JPEG's mean step, which falls as its quality rises.
    camera: str = ""  # Its make and model.


def read_provenance(data: bytes) -> Provenance:
    """For a file that has been decoded. A malformed header does not make it unusable."""
    head = data[: dicom.HEAD_BYTES]
    read = _of_dicom if dicom.is_dicom(head) else _of_tiff if tiff.is_tiff(head) else _by_pillow
    with suppress(Exception):  # Parsers raise nearly every type on damaged data.
        return read(io.BytesIO(data))
    return Provenance()


def _by_pillow(file: io.BytesIO) -> Provenance:
    with Image.open(file, formats=FORMATS) as image:
        exif = Image.Exif()
        exif.load(image.info.get("exif") or b"")  # `getexif` would decode a PNG again.
        steps = getattr(image, "quantization", {}).get(0, [0])
        camera = _joined(exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model))
        return Provenance(image.format or "", image.mode, "", float(np.mean(steps)), camera)


def _of_tiff(file: io.BytesIO) -> Provenance:
    page = tiff.tiff_pages(file)[0]
    mode = _joined(page.photometric, page.samplesperpixel, page.dtype)
    camera = _joined(page.tags.valueof("Make"), page.tags.valueof("Model"))
    return Provenance("TIFF", mode, _joined(page.compression), camera=camera)


def _of_dicom(file: io.BytesIO) -> Provenance:
    from pydicom import dcmread

    tags = [*_DICOM_CAMERA, *_DICOM_MODE]
    found = dcmread(file, stop_before_pixels=True, force=True, specific_tags=[*tags])
    mode, camera = (_joined(*map(found.get, names)) for names in (_DICOM_MODE, _DICOM_CAMERA))
    syntax = _joined(found.file_meta.get("TransferSyntaxUID"))
    return Provenance("DICOM", mode, syntax, camera=camera)


def _joined(*values: object) -> str:
    text = " ".join(str(value).strip("\0 ") for value in values if value is not None)
    return text.encode(errors="replace").decode()
