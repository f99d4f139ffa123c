import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

from stages.images.encoding import Size
from stages.images.geometry import Grid, inside, invert, sample, transform, warp
from stages.images.pixels import CpuBatch, Picture
from stages.images.views import ViewPlan, plan_view, view_names
from tests import tiny

CPU, GREY, SIZE = torch.device("cpu"), torch.full((3, 1, 1), 0.5), 64
VIEW, GRID = Size(80, 64), Grid(64, 80)

sizes = st.tuples(st.integers(40, 400), st.integers(40, 400))
keys = st.text("0123456789abcdef", min_size=4, max_size=4)
views = st.sampled_from(["eval", "seed0", "seed1", "turned0"])
framings = st.sampled_from(["centre", "whole"])


def plan(view, key, size, framing="whole", banner=0):
    return plan_view(view, [key], np.array([size]), tiny.encoding(VIEW, framing, banner=banner))


def render(photos, view_plan):
    return CpuBatch([Picture.load(photo, tiny.encoding(VIEW)) for photo in photos], CPU).render(
        view_plan, VIEW, GREY
    )


def coordinates_seen(view, key, size, framing):
    """Render a photo whose red is x and green is y. Return what each pixel shows, and the map."""
    x, y = np.meshgrid(*((np.arange(side) + 0.5) / side * 255 for side in size))
    photo = Image.fromarray(np.stack([x, y, x], -1).round().astype(np.uint8))
    made = plan(view, key, size, framing)
    pixels = render([photo], ViewPlan(made.crop, made.turn))
    return pixels[:, :2].flatten(2).mT * 2 - 1, torch.from_numpy(made.affine).float()


@given(views, keys, sizes, framings)
def test_the_affine_map_says_which_pixels_a_view_shows(view, key, size, framing):
    seen, affine = coordinates_seen(view, key, size, framing)
    expected = transform(affine, GRID.centres()[None])
    assert (seen - expected)[inside(expected / 0.93)].abs().max() < 0.02


@given(views, views, keys, sizes, framings)
def test_warping_between_views_lands_on_the_same_pixels(first, second, key, size, framing):
    (target, to_target), (source, to_source) = (
        coordinates_seen(view, key, size, framing) for view in (first, second)
    )
    warped, shared = warp(source, GRID, to_source, to_target)
    off_the_edges = inside(transform(to_target, GRID.centres()[None]) / 0.88)
    errors = (warped - target)[shared & off_the_edges].abs()
    assert errors.numel() == 0 or errors.max() < 0.04
    assert shared.any() or framing == "centre"


@given(st.sampled_from(["eval", "seed0", "seed7"]), keys, sizes, framings, st.sampled_from([0, 20]))
def test_crops_stay_in_the_photo_and_off_its_banner(view, key, size, framing, banner):
    affine = torch.from_numpy(plan(view, key, size, framing, banner).affine)
    corners = transform(affine, torch.tensor([[[-1.0, -1], [1, 1]]]).double())
    assert corners.abs().max() <= 1 + 1e-9
    assert corners[..., 1].max() <= 1 - 2 * banner / size[1] + 1e-9
    assert torch.allclose(invert(invert(affine)), affine)


def test_sampling_equals_grid_sample():
    maps, points = torch.rand(2, 35, 3), torch.rand(2, 40, 2) * 2.4 - 1.2
    square = maps.mT.unflatten(2, (5, 7))
    expected = F.grid_sample(square, points[:, None], padding_mode="border", align_corners=False)
    assert torch.allclose(sample(maps, Grid(5, 7), points), expected[:, :, 0].mT, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_centre_view_is_the_papers(seed):
    photo = tiny.draw_photo("red", seed)
    resize = transforms.Resize(SIZE * 256 // 224, transforms.InterpolationMode.BICUBIC)
    expected = transforms.Compose([resize, transforms.CenterCrop(SIZE), transforms.ToTensor()])(
        photo
    )
    encoding = tiny.encoding(SIZE, "centre")
    photos = CpuBatch([Picture.load(photo, encoding)], CPU)
    found = photos.render(plan_view("eval", "a", photos.sizes, encoding), encoding.size, GREY)
    assert (found[0] - expected).abs().max() < 0.02


def levels_from_pillow(photo, view, key, framing, banner=0):
    crop = plan(view, key, photo.size, framing, banner).crop
    found = CpuBatch([Picture(photo, photo.size)], CPU).render(ViewPlan(crop), VIEW, GREY)
    extent, centre = crop[0].diagonal(), crop[0, :, 2]
    corners = (1 + centre + np.outer([-1, 1], abs(extent))).clip(0, 2) * photo.size / 2
    (left, top), (right, bottom) = corners.tolist()
    bicubic = Image.Resampling.BICUBIC
    narrow = photo.resize((VIEW.width, photo.height), bicubic, (left, 0, right, photo.height))
    expected = np.array(narrow.resize(VIEW, bicubic, (0, top, VIEW.width, bottom)))
    return abs(255 * found[0].permute(1, 2, 0).numpy() - expected[:, :: int(np.sign(extent[0]))])


def noise(size):
    return Image.fromarray(
        np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype="u1")
    )


@given(views, keys, st.tuples(*[st.integers(4, 300)] * 2), framings, st.sampled_from([0, 2]))
def test_a_crop_is_pillows(view, key, size, framing, banner):
    levels = levels_from_pillow(noise(size), view, key, framing, banner)
    assert levels.max() < 2.5 and levels.mean() < 0.05


def test_so_is_one_that_ends_as_many_pixels_in_as_the_photo_has():
    for side in range(64, 96):
        assert levels_from_pillow(noise((side, side)), "eval", "a", "centre").max() < 2.5


@pytest.mark.parametrize("size", [(1, 8000), (8000, 1)])
def test_the_middle_of_a_thread_thin_photo_is_cut_without_enlarging_it_all(size):
    with torch.profiler.profile(profile_memory=True) as profile:
        assert levels_from_pillow(noise(size), "eval", "a", "centre").max() < 4
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 10**7


def test_augmentation_follows_the_recipe():
    made = plan_view(
        "seed0",
        list(map(str, range(4000))),
        np.full((4000, 2), 300),
        tiny.encoding(224, "centre"),
    )
    areas = np.abs(made.crop[:, 0, 0] * made.crop[:, 1, 1])
    assert 0.5 <= areas.min() < 0.51 and 0.97 < areas.max() <= 1
    assert (made.crop[:, 0, 0] < 0).mean() == pytest.approx(0.5, abs=0.03)
    grey = np.isclose(made.colour[:, 0], made.colour[:, 1]).all(1)
    untouched = np.isclose(made.colour, np.eye(3, 4)).all((1, 2))
    assert grey.mean() == pytest.approx(0.2, abs=0.03)
    assert untouched.mean() == pytest.approx(0.2 * 0.8, abs=0.03)


def test_flips_and_colour_changes_can_each_be_turned_off():
    def planned(**options):
        _, name, _ = view_names(1, 1, **options)
        return plan_view(name, list(map(str, range(50))), np.full((50, 2), 300), tiny.encoding())

    unflipped, own_colour = planned(flip=False), planned(recolour=False)
    assert (unflipped.crop[:, 0, 0] > 0).all() and unflipped.colour is not None
    assert (own_colour.crop[:, 0, 0] < 0).any() and own_colour.colour is None
