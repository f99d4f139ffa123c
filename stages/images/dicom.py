"""Read a DICOM file's picture as a viewer shows it, by PS3.3 C.11. No metadata is passed on."""

from dataclasses import replace
from typing import IO, TYPE_CHECKING

import numpy as np

from stages.images.errors import Unreadable
from stages.images.raster import Raster, Reserve, check_page
from stages.images.scaling import Range

if TYPE_CHECKING:
    from pydicom import Dataset

HEAD_BYTES = 132
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom(head: bytes) -> bool:
    """The preamble may hold a TIFF header. Old files lack it, and start at group 2 or 8."""
    return head[128:HEAD_BYTES] == b"DICM" or head[:2] in (b"\x02\x00", b"\x08\x00")


def holds_picture(file: IO[bytes]) -> bool:
    """Whether it has a picture. DICOM reports, plans and directories have none."""
    from pydicom import dcmread

    return "Rows" in dcmread(file, stop_before_pixels=True, force=True, specific_tags=["Rows"])


def read_dicom(file: IO[bytes], page: int, reserve: Reserve) -> Raster:
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut

    dataset = dcmread(file, force=True)
    if not any(keyword in dataset for keyword in _PIXELS):
        raise Unreadable("a DICOM file that holds no picture, or is cut short")
    n_pages = int(dataset.get("NumberOfFrames") or 1)
    check_page(page, n_pages)
    reserve(dataset.Rows * dataset.Columns, 16)
    values = _stored_values(dataset, page - 1)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, dataset)
        if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
            colours = colours.byteswap()  # pydicom reads the table in this machine's order.
        values = Range(0, np.iinfo(colours.dtype).max).apply(colours[..., :3])
    if values.ndim == 3:
        return Raster(values, n_pages=n_pages)
    return replace(_grey(dataset, page - 1, values), n_pages=n_pages)


def _stored_values(dataset: "Dataset", frame: int) -> np.ndarray:
    from pydicom.pixels import get_decoder, pixel_array
    from pydicom.uid import ExplicitVRLittleEndian

    if "TransferSyntaxUID" not in dataset.file_meta:  # Both little-endian ones store pixels alike.
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise Unreadable(f"DICOM in {syntax.name} is not read. Export it uncompressed") from None
    try:
        return pixel_array(dataset, index=frame)
    except RuntimeError as error:  # No plugin is installed, or none of them can decode it.
        raise Unreadable(
            f"no installed library decodes this DICOM's {syntax.name}. Run `pip install pylibjpeg "
            "pylibjpeg-libjpeg pylibjpeg-openjpeg`, or export it uncompressed"
        ) from error


def _grey(dataset: "Dataset", frame: int, stored: np.ndarray) -> Raster:
    """A file's own window makes it 8-bit. Without one, it is left to the pixel range."""
    from pydicom.pixels import apply_modality_lut

    rescale = _of_frame(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
    values = stored
    if dataset.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored.astype(np.int32), dataset)
    elif (slope, intercept) != (1, 0):
        values = stored * float(slope) + float(intercept)
    shown = _windowed(values, dataset, _of_frame(dataset, frame, "FrameVOILUTSequence"))
    if shown is not None:
        values = shown
    elif dataset.get("BitsStored") == 1:
        values = stored * np.uint8(255)
    elif (padding := dataset.get("PixelPaddingValue")) is not None and values.dtype != np.uint8:
        values = np.where(stored == padding, np.nan, values)
    return Raster(values[..., None], is_inverted=dataset.PhotometricInterpretation == "MONOCHROME1")


def _of_frame(dataset: "Dataset", frame: int, sequence: str) -> "Dataset":
    """Enhanced files keep a frame's attributes in functional groups, its own or shared ones."""
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = [*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])]
    return next((group[sequence][0] for group in groups if group.get(sequence)), dataset)


def _windowed(values: np.ndarray, dataset: "Dataset", voi: "Dataset") -> np.ndarray | None:
    """Apply the first window or, failing that, the first lookup table."""
    from pydicom.pixels import apply_voi

    centre, width = (_first(voi, keyword) for keyword in ("WindowCenter", "WindowWidth"))
    if centre is not None and width is not None and width > 0:
        function = voi.get("VOILUTFunction")
        if function == "SIGMOID":
            return Range(-1, 1).apply(np.tanh(2 * (values - centre) / width))
        if function != "LINEAR_EXACT":
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return Range(centre - width / 2, centre + width / 2).apply(values)
    if tables := voi.get("VOILUTSequence"):
        dataset.VOILUTSequence = tables
        n_entries, first, n_bits = tables[0].LUTDescriptor
        entries = values.round().astype(np.int64).clip(first, first + (n_entries or 2**16) - 1)
        return Range(0, 2**n_bits - 1).apply(apply_voi(entries, dataset))
    return None


def _first(dataset: "Dataset", keyword: str) -> float | None:
    if keyword not in dataset or not (element := dataset[keyword]).VM:
        return None
    return float(element.value[0] if element.VM > 1 else element.value)
