import io
import struct
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from stages.images import decode as module
from stages.images.decode import Unreadable, decode
from tests.data.photos import distance, encoded, picture

pillow_heif.register_heif_opener()
PHOTO = picture(0)


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def png_claiming(width, height):
    data = encoded(PHOTO, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "L", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [picture(1)]}),
        ("PNG", "P", {}),
        ("PNG", "LA", {}),
        ("PNG", "1", {}),
        ("GIF", "P", {"save_all": True, "append_images": [picture(1)]}),
        ("WEBP", "RGBA", {"quality": 95}),
        ("BMP", "RGB", {}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"save_all": True, "append_images": [picture(1)]}),
        ("HEIF", "RGB", {"quality": 90}),
    ],
)
def test_every_format_gives_its_first_frame_in_rgb(format, mode, options):
    stored = PHOTO.convert(mode)
    data = encoded(stored, format, **options)
    decoded = decode(data)
    assert (decoded.image.mode, decoded.width, decoded.height) == ("RGB", 64, 48)
    assert distance(decoded.image, stored.convert("RGB")) < 8
    assert decode(data, 24).image.size == (32, 24)


@pytest.mark.parametrize(
    ("format", "dtype", "white"), [("PNG", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1)]
)
def test_deep_grey_is_scaled_not_clipped(format, dtype, white):
    deep = (np.array([[0, 0.2, 0.6, 1]]) * white).astype(dtype)
    decoded = decode(encoded(Image.fromarray(deep), format))
    assert np.asarray(decoded.image)[0, :, 0].tolist() == [0, 51, 153, 255]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_last_bytes_but_not_its_picture(options):
    whole = encoded(picture(0, (640, 480)), quality=90, **options)
    for n_lost in (1, 2, 60):
        decoded = decode(whole[:-n_lost], 48)
        assert decoded.is_cut_short and distance(decoded.image, decode(whole, 48).image) < 1
    assert not decode(whole).is_cut_short
    with pytest.raises(Unreadable, match="incomplete"):
        decode(whole[: len(whole) // 2], 48)


def test_transparency_shows_white_not_the_hidden_colour():
    rgba = Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 0, 128]]], np.uint8))
    assert np.asarray(decode(encoded(rgba, "PNG")).image).tolist() == [[[255] * 3, [127] * 3]]
    palette = encoded(Image.new("P", (1, 1)), "GIF", transparency=0)
    assert decode(palette).image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_come_out_upright_once(format, orientation):
    exif = turned(orientation).tobytes()
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(PHOTO, "PNG", exif=exif))))
    decoded = decode(encoded(PHOTO, format, exif=exif), 24)
    assert (decoded.width, decoded.height) == upright.size
    assert distance(decoded.image, upright.reduce(2)) < 12
    assert distance(decode(decoded.image).image, decoded.image) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "exif",
    [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f", turned(6).tobytes()[:19], turned(99)],
)
def test_malformed_exif_is_ignored(exif):
    assert decode(encoded(PHOTO, exif=exif)).image.size == PHOTO.size


@pytest.mark.parametrize(
    ("size", "reduced"),
    [((800, 600), (133, 100)), ((200, 2000), (100, 400)), ((80, 900), (80, 900))],
)
def test_reduction_keeps_the_original_size_and_never_enlarges(size, reduced):
    decoded = decode(encoded(picture(0, size)), 100)
    assert (decoded.image.size, (decoded.width, decoded.height)) == (reduced, size)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not a JPEG"),
        (b"<html>Not found</html>", "not a JPEG"),
        (encoded(PHOTO, "EPS"), "not a JPEG"),
        (encoded(PHOTO)[:-200], "incomplete"),
        (encoded(PHOTO, "PNG")[:-200], "incomplete"),
        (png_claiming(30_000, 20_000), "limit of 500 megapixels"),
        (png_claiming(100_000, 100_000), "limit of 500 megapixels"),
    ],
    ids=["empty", "html", "eps", "cut jpeg", "cut png", "600 MP", "10 GP"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_files_give_a_reason(data, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(data, 16)


def test_threads_take_turns_with_photos_that_fill_the_budget(monkeypatch):
    monkeypatch.setattr(module, "_budget", module._PixelBudget(100))
    alone, to_rgb, was_alone = threading.Lock(), module._to_rgb, []

    def watched(image):
        was_alone.append(alone.acquire(blocking=False))
        threading.Event().wait(0.002)
        alone.release()
        return to_rgb(image)

    monkeypatch.setattr(module, "_to_rgb", watched)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(decode, [encoded(PHOTO)] * 16))
    assert was_alone == [True] * 16


def test_listing_photos_imports_nothing_slow():
    code = "import sys, stages.data.catalogue; print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert not {"torch", "timm", "torchvision", "scipy", "joblib"} & set(run.stdout.split())
