import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageColor

from stages.explanations import parts
from stages.explanations.overlays import FramedPhoto
from stages.images.geometry import Grid
from stages.images.pixels import CpuBatch, Picture
from stages.images.views import EVAL, plan_view
from tests import tiny

SIDE = 112


def red_square(size, framing, orientation):
    """A scene with a red square, and a map of where the model's view has red."""
    photo = Image.new("RGB", size, (128, 128, 128))
    x, y = size[0] // 2, size[1] // 2
    photo.paste((255, 0, 0), (x + 10, y - 70, x + 70, y - 10))
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(file, "JPEG", quality=95, exif=exif)
    encoding = tiny.encoding(SIDE, framing)
    picture = Picture.load(file.getvalue(), encoding)
    batch = CpuBatch([picture], torch.device("cpu"))
    plan = plan_view(EVAL, (), batch.sizes, encoding)
    view = batch.render(plan, encoding.size, torch.zeros(3, 1, 1))[0]
    return FramedPhoto(picture, torch.tensor(plan.affine[0]).float(), Grid(SIDE, SIDE)), (
        view[0] - view[1]
    ).clamp(0).flatten()


def is_red(image):
    rgb = np.asarray(image, int)
    return rgb[..., 0] - rgb[..., 1] > 128


@pytest.mark.parametrize("orientation", [1, 6, 7])
@pytest.mark.parametrize("framing", ["whole", "centre"])
@pytest.mark.parametrize("size", [(400, 240), (200, 500)])
def test_overlays_lie_on_the_pixels_that_the_view_showed(size, framing, orientation):
    framed, redness = red_square(size, framing, orientation)
    assert framed.size == (size if orientation == 1 else size[::-1])
    square = is_red(framed.plain(framed.size))
    drawn = np.asarray(framed.with_parts(redness[:, None], redness, framed.size), int)
    tinted = np.ptp(drawn, axis=-1) > 20
    assert (tinted & square).sum() / (tinted | square).sum() > 0.85
    assert is_red(framed.close_up(2 * redness - 1, 0).crop((44, 44, 84, 84))).all()


def test_nothing_is_drawn_outside_a_centre_crop():
    framed, redness = red_square((400, 240), "centre", 1)
    everywhere = torch.ones_like(redness)
    drawn = np.asarray(framed.with_parts(everywhere[:, None], everywhere, framed.size), int)
    rows, columns = (np.ptp(drawn, axis=-1) > 20).nonzero()
    assert [columns.min(), columns.max(), rows.min(), rows.max()] == pytest.approx(
        [95, 304, 15, 224], abs=2
    )


def test_a_place_is_claimed_by_its_winner_if_it_is_evidence():
    maps = torch.tensor([[0.6, 0.3], [0.1, 0.2], [0.2, 0.7]])
    assert (parts.claims(maps, maps.sum(1)) > 0).tolist() == [
        [True, False],
        [False, False],
        [False, True],
    ]


def test_numbers_can_be_read_on_every_colour():
    for part in range(64):
        ground, ink = (ImageColor.getcolor(f(part), "L") for f in (parts.colour, parts.ink))
        assert abs(ground - ink) > 100
