import csv

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance

from stages.data.catalogue.groups import components
from stages.data.catalogue.scenes import shots
from stages.data.catalogue.signature import DECODE_SIDE, signature
from stages.images.decode import decode
from tests.data.photos import encoded, picture


def clustered(sources, labels=None):
    rows = [signature(decode(source, DECODE_SIDE).image) for source in sources]
    return shots(
        np.array([list(row) for row in rows], np.uint8), labels or [None] * len(rows)
    ).tolist()


def burst(image):
    """A shot, and the same with a shift, noise, more light, and smaller and more compressed."""
    width, height = image.size
    step = width // 50
    shot = image.crop((0, 0, width - step, height - step))
    noise = np.random.default_rng(0).normal(0, 8, (shot.height, shot.width, 1))
    return [
        shot,
        image.crop((step, step // 2, width, height - step // 2)),
        Image.fromarray((shot + noise).clip(0, 255).astype(np.uint8)),
        ImageEnhance.Brightness(shot).enhance(1.15),
        encoded(shot.reduce(2), quality=40),
    ]


def test_bursts_are_found_among_many_distinct_photos():
    frames = [frame for seed in range(5) for frame in burst(picture(seed, (200, 150)))]
    others = [picture(seed) for seed in range(5, 800)]
    assert clustered(frames + others) == [n - n % 5 for n in range(25)] + list(range(25, 820))


def test_real_bursts_are_found_and_real_photos_are_not_chained(real_photos):
    dishes = sorted((real_photos / "full-size").rglob("*.jpg"))[:20]
    frames = [frame for file in dishes for frame in burst(decode(file, 200).image)]
    assert clustered(frames) == [n - n % 5 for n in range(100)]
    birds = sorted(real_photos.glob("CUB_200_2011/images/04*/*.jpg"))
    assert len(set(clustered(birds))) == len(birds) > 500


def from_a_fixed_camera(seed, camera=0):
    """One scene, with sensor noise and two small marks of its own."""
    rng, image = np.random.default_rng([seed, camera]), picture(camera, (200, 150))
    for corner in rng.uniform(20, [170, 120], (2, 2)):
        ImageDraw.Draw(image).ellipse([*corner, *corner + 8], "black")
    return Image.fromarray((image + rng.normal(0, 3, (150, 200, 1))).clip(0, 255).astype(np.uint8))


def test_a_fixed_camera_is_not_a_burst_but_its_copies_are_found():
    frames = [from_a_fixed_camera(seed, camera) for camera in range(3) for seed in range(30)]
    assert len(set(clustered(frames))) == 3
    copies = [encoded(frame, quality=50) for frame in frames[::9]]
    labels = ["ab"[n % 2] for n in range(90)]
    found = clustered(frames + copies, labels + labels[::9])
    assert found[90:] == found[:90:9] and len(set(found)) > 80


def test_a_fixed_camera_that_saw_nearly_one_class_is_not_a_burst():
    frames = [from_a_fixed_camera(seed) for seed in range(30)] + [picture(n) for n in range(1, 6)]
    assert len(set(clustered(frames, ["good"] * 30 + ["bad"] * 5))) > 30


def test_a_long_burst_stays_whole():
    frames = [frame for _ in range(2) for frame in burst(picture(0, (200, 150)))]
    frames += [encoded(frames[0], quality=quality) for quality in range(60, 90)]
    others = [picture(seed) for seed in range(1, 31)]
    assert clustered(frames + others, ["a"] * 54 + ["b"] * 16)[:41] == [0] * 40 + [40]


def test_real_bottles_are_told_apart(real_photos):
    rows = list(csv.DictReader((real_photos / "bottles/labels.csv").read_text().splitlines()))
    files = [real_photos / "bottles" / row["path"] for row in rows]
    assert len(set(clustered(files, [row["label"] for row in rows]))) >= 80


def test_colour_and_flat_tones_tell_photos_apart():
    shape = picture(0).convert("L")
    black = Image.new("L", shape.size)
    tinted = [Image.merge("RGB", (shape, black, black)), Image.merge("RGB", (black, shape, black))]
    flat = [Image.new("L", (9, 9), tone) for tone in (0, 100, 200, 200)]
    assert clustered(tinted + flat) == [0, 1, 2, 3, 4, 4]


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_components_are_named_by_their_lowest_item(links):
    left, right = np.array(links, int).reshape(-1, 2).T
    reach = np.eye(30)
    reach[left, right] = reach[right, left] = 1
    expected = (np.linalg.matrix_power(reach, 30) > 0).argmax(1)
    assert components(30, left, right).tolist() == expected.tolist()
