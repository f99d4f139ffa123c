"""Deep, signed and floating-point files, DICOM, pages and bands, one file at a time."""

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.errors import PipelineError
from stages.images.decode import Unreadable, decode, has_photo_content
from stages.images.decode_options import DecodeOptions, check_same_scaling
from stages.images.scaling import OVERSHOOT, Range, round_range
from tests.data.deep import dicom, item, png, tiff, tones
from tests.data.photos import distance, encoded, picture, write

GREY, COLOUR = tones(), tones(colour=True)
RAMP = np.array([[0, 1000, 2000, 3000, 4000]] * 2, "u2")


def seen(source, **decoding):
    return np.asarray(decode(source, decoding=DecodeOptions(**decoding)).image)


def row(source, **decoding):
    return seen(source, **decoding)[0, :, 0].tolist()


@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("save", "dtype", "black", "white"),
    [
        (png, "u2", 0, 1023),
        (png, "u2", 0, 65535),
        (tiff, "u2", 0, 4095),
        (tiff, ">u2", 0, 16383),
        (tiff, "u2", 32768, 32768 + 4095),
        (lambda values: tiff(values, compression="lzw", predictor=True), "u2", 0, 4095),
        (tiff, "i2", -2048, 2047),
        (tiff, "i1", -128, 127),
        (tiff, "i4", 0, 4095),
        (tiff, "f2", 0, 1),
        (tiff, "f4", -1, 1),
        (tiff, "f8", 0, 255),
    ],
)
def test_every_depth_shows_the_same_picture(values, save, dtype, black, white):
    data = save((black + values * (white - black)).astype(dtype))
    assert distance(seen(data), 255 * np.atleast_3d(values)) < 1.5


def test_hot_pixels_and_missing_values_do_not_darken_the_rest():
    hot, gaps, marked = (4095 * GREY).astype("u2"), GREY.astype("f4"), GREY.astype("f4")
    hot[5, 5], gaps[0], gaps[1], marked[0] = 65535, np.nan, np.inf, -9999
    for data in (png(hot), tiff(gaps), tiff(marked, extratags=[(42113, "s", 0, "-9999")])):
        assert distance(seen(data)[6:, :, 0], 255 * GREY[6:]) < 1


def test_a_fixed_range_clips_and_leaves_8_bits_alone():
    assert row(png(RAMP), pixel_range="1000:3500") == [0, 0, 102, 204, 255]
    assert row(png(np.uint8([[0, 9]])), pixel_range="1000:3500") == [0, 9]


def test_version_1_scales_as_it_did():
    assert row(png(RAMP), pixel_range="version-1") == [0, 4, 8, 12, 16]
    assert row(png(np.dstack([RAMP] * 3)), pixel_range="version-1") == [0, 3, 7, 11, 15]
    assert row(tiff(RAMP.astype("f4")), pixel_range="version-1") == [0, 64, 128, 191, 255]


@given(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), st.floats(1e-3, 1e6))
def test_a_round_range_holds_its_values_and_survives_as_text(low, span):
    found = round_range(low, low + span)
    assert found.low <= low and low + span <= found.high + 2 * OVERSHOOT * found.span
    assert found.span <= 8 * span
    assert Range.parse(str(found)) == found


def test_deep_files_are_turned_inverted_and_shown_on_white():
    assert row(tiff(RAMP, photometric="miniswhite")) == [255, 193, 130, 68, 6]
    assert seen(tiff(RAMP, extratags=[(274, "H", 1, 6)])).shape == (5, 2, 3)
    alpha = np.uint16([[0, 0, 65535, 65535, 65535]] * 2)
    assert row(png(np.dstack([RAMP, alpha]))) == [255, 255, 125, 187, 249]


@pytest.mark.parametrize("options", [{}, {"syntax": pydicom.uid.RLELossless}])
def test_dicom_is_rescaled_then_windowed_then_inverted(options):
    options |= {"RescaleSlope": 2, "RescaleIntercept": -4000}
    options |= {"WindowCenter": [500.5, 9], "WindowWidth": [5001, 9]}
    assert row(dicom(RAMP, **options)) == [0, 0, 102, 204, 255]
    assert row(dicom(RAMP, "MONOCHROME1", **options)) == [255, 255, 153, 51, 0]


def test_dicom_windows_come_in_several_forms():
    window = {"WindowCenter": 2000, "WindowWidth": 4000}
    assert row(dicom(RAMP, VOILUTFunction="SIGMOID", **window)) == [30, 69, 128, 186, 225]
    table = item(LUTDescriptor=[2, 1999, 8])
    table.add_new("LUTData", "US", [10, 200])
    assert row(dicom(RAMP, VOILUTSequence=[table])) == [10, 10, 200, 200, 200]
    shared = [item(FrameVOILUTSequence=[item(WindowCenter=1500, WindowWidth=1)])]
    assert row(dicom(RAMP, SharedFunctionalGroupsSequence=shared)) == [0, 0, 255, 255, 255]


def test_dicom_without_a_window_takes_the_pixel_range():
    data = dicom(RAMP, RescaleSlope=1, RescaleIntercept=-1000)
    assert row(data, pixel_range="0:2500") == [0, 0, 102, 204, 255]
    assert distance(seen(dicom(np.asarray(picture(0)), "RGB")), picture(0)) == 0


def test_dicom_is_known_by_its_content_even_behind_a_tiff_header(root):
    data = dicom(RAMP, preamble=tiff(RAMP)[:128])
    no_picture = data[: data.index(b"\x28\0\x02\0")]
    write(root, {"1.2.3": data, "bare": data[132:], "report": no_picture, "notes": "text"})
    assert row(root / "1.2.3") == row(root / "bare") == [0, 62, 125, 187, 249]
    assert {file.name for file in root.iterdir() if has_photo_content(file)} == {"1.2.3", "bare"}


def test_dicom_that_nothing_decodes_names_its_compression():
    with pytest.raises(Unreadable, match=r"MPEG2.*uncompressed"):
        decode(dicom(RAMP, syntax=pydicom.uid.MPEG2MPML))
    with pytest.raises(Unreadable, match=r"JPEG-LS.*pip install"):
        decode(dicom(RAMP, syntax=pydicom.uid.JPEGLSLossless))


PAGES = np.uint8([10, 20, 30])[:, None, None].repeat(6, 1).repeat(8, 2)


@pytest.mark.parametrize(
    "data",
    [
        tiff(PAGES, photometric="minisblack"),
        tiff(PAGES.astype("u2"), photometric="minisblack"),
        dicom(PAGES),
        encoded(
            decode(PAGES[0]).image,
            "GIF",
            save_all=True,
            append_images=[decode(page).image for page in PAGES[1:]],
        ),
    ],
    ids=["tiff", "deep tiff", "dicom", "gif"],
)
def test_pages_are_counted_and_chosen(data):
    assert (decode(data).n_pages, row(data)[0], row(data, page=3)[0]) == (3, 10, 30)
    with pytest.raises(Unreadable, match="3 page"):
        seen(data, page=4)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_bands_are_counted_and_chosen(dtype, planes):
    bands = np.full((6, 8, 5), [10, 20, 30, 40, 50], dtype)
    stored = bands if planes == "contig" else bands.transpose(2, 0, 1)
    data = tiff(stored, photometric="minisblack", planarconfig=planes)
    assert (decode(data).n_unused_bands, *seen(data)[0, 0]) == (2, 10, 20, 30)
    for source in (data, bands):
        assert seen(source, bands=(5, 1, 4))[0, 0].tolist() == [50, 10, 40]
        assert seen(source, bands=(2,))[0, 0].tolist() == [20] * 3
    with pytest.raises(Unreadable, match="5 band"):
        seen(data, bands=(6,))
    with pytest.raises(Unreadable, match="not a TIFF"):
        seen(encoded(picture(0)), bands=(2,))


def test_a_deep_fourth_band_that_is_tagged_as_alpha_is_not_taken_for_it():
    decoded = decode(tiff((4095 * np.dstack([COLOUR, GREY])).astype("u2")))
    assert decoded.n_unused_bands == 1 and distance(decoded.image, 255 * COLOUR) < 1


def test_a_model_takes_only_caches_that_it_would_have_scaled_alike():
    for pair in ["0:4095 8-bit", "version-1 8-bit", "8-bit version-1", "8-bit per-file"]:
        check_same_scaling(*pair.split(), "store")
    for model, cache in [("0:4095", "0:1023"), ("version-1", "0:4095"), ("0:1", "version-1")]:
        with pytest.raises(PipelineError, match=f"--pixel-range {model},"):
            check_same_scaling(model, cache, "store")
