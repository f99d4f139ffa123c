"""Judge JPEG files without decoding them in full. Section numbers are those of ITU-T T.81."""

import io
import re
import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

END = b"\xff\xd9"
MAX_LOST_SHARE = 0.02
MAX_LOST_BLOCKS = 8  # Of 8 by 8 pixels, in a photo too small for the share to allow any.


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The size of a whole, upright, sequential JPEG, in grey or in YCbCr of a usual layout."""
    with suppress(Exception), JpegImageFile(io.BytesIO(data)) as jpeg:  # Any fault is not plain.
        is_ycbcr = (
            [component[0] for component in jpeg.layer] == [1, 2, 3]
            and jpeg.info.get("adobe_transform", 1) == 1
            and get_sampling(jpeg) >= 0
        )
        if (
            (is_ycbcr or jpeg.mode == "L")
            and data.endswith(END)
            and not jpeg.info.get("progressive")
            and jpeg.getexif().get(ExifTags.Base.Orientation, 1) == 1
        ):
            return jpeg.size
    return None


def lacks_only_its_end(data: bytes) -> bool:
    """Whether a JPEG that was cut short still has nearly all of its picture."""
    with JpegImageFile(io.BytesIO(data + END)) as jpeg:
        if not _reaches_last_scan(jpeg, data):
            return False
        jpeg.draft("L", (1, 1))
        blocks = np.asarray(jpeg.getchannel(0))
    # libjpeg leaves the blocks that it has no data for mid-grey.
    n_lost = np.logical_and.accumulate(np.isin(blocks[::-1], (127, 128))).sum()
    return n_lost <= max(MAX_LOST_BLOCKS, MAX_LOST_SHARE * blocks.size)


def _reaches_last_scan(jpeg: JpegImageFile, data: bytes) -> bool:
    """Whether the scans that have begun give the last bit of every coefficient (B.2.3)."""
    n_coefficients = 0
    for scan in re.compile(b"\xff\xda\0.([\1-\4])", re.S).finditer(data, _frame_start(jpeg, data)):
        n_components = scan[1][0]
        first, last, bits = struct.unpack_from("3B", data, scan.end() + 2 * n_components)
        if bits & 15 == 0:
            n_coefficients += n_components * (last - first + 1)
    return n_coefficients >= 64 * jpeg.layers


def _frame_start(jpeg: JpegImageFile, data: bytes) -> int:
    """Where the frame's header follows its marker (B.2.2), which is after any thumbnail."""
    return max(data.find(struct.pack(">HBHH", 8 + 3 * jpeg.layers, 8, jpeg.height, jpeg.width)), 0)
