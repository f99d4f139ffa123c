import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cache.errors import PipelineError
from stages.data.datasets.masks import read_mask
from stages.data.datasets.model import IGNORE
from tests.data.photos import (
    blot,
    catalogued,
    encoded,
    listed,
    mask_files,
    write,
    write_masks,
    write_photos,
)

SHAPE = np.zeros((48, 64), np.uint8)
SHAPE[9:30, 13:41] = 1
NOISE = np.random.default_rng(0).integers(0, 6, SHAPE.shape, np.uint8)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}/scan (1).png", "{}/scan (1)_mask.png"),
        ("{}/1.png", "{}/mask_1.png"),
        ("{}/1.jpg", "{}/1.png"),
        ("{}/Imgs/1.jpg", "{}/Imgs/1.png"),
        ("{}/images/1.png", "{}/masks/1.png"),
        ("{}/1_Dermoscopic/1.bmp", "{}/1_lesion/1_lesion.bmp"),
        ("{}/1.jpg", "masks/{}/1.png"),
        ("image/{}/1.jpg", "ground_truth/{}/1_mask.png"),
        ("Data/Images/{}/1.JPG", "Data/Masks/{}/1.png"),
        ("train/{}/1.jpg", "train_masks/{}/1.png"),
        ("{0}/{0}1.jpg", "Segmentations/{0}1_segmentation.png"),
    ],
)
def test_masks_are_paired_and_never_photos(load, root, photo, mask):
    classes = ["benign", "malignant"]
    write_photos(root, map(photo.format, classes))
    dataset = load(write_masks(root, map(mask.format, classes)))
    assert [(p.path, p.label) for p in dataset.photos] == [(photo.format(c), c) for c in classes]
    assert mask_files(dataset) == {photo.format(c): [mask.format(c)] for c in classes}


def test_an_anomaly_set_keeps_its_masks_from_either_folder(load, root, capsys):
    write_photos(root, ["train/good/000.png", "test/good/000.png", "test/crack/000.png"])
    write_masks(root, ["ground_truth/crack/000_mask.png", "ground_truth/hole/000_mask.png"])
    dataset = load(root)
    assert len(dataset.photos) == 3
    assert mask_files(dataset) == {"test/crack/000.png": ["ground_truth/crack/000_mask.png"]}
    notes = capsys.readouterr().err
    assert "no photo: ground_truth/hole/000_mask.png" in notes
    assert f"--dataset {root / 'test'}" in notes
    crack, good = load(root / "test").photos
    assert crack.annotations.mask.values().any() and good.annotations is None


def test_a_photos_masks_add_up(load, root):
    write_photos(root, ["ill/a.png", "well/b.png"])
    write(root, {"ill/a_mask.png": blot((0, 0, 2, 2)), "ill/a_mask_1.png": blot((1, 1, 3, 3))})
    assert load(root).photos[0].annotations.mask.values().sum() == 7


@pytest.mark.parametrize(
    "paths",
    [
        ["mask/1.jpg", "no_mask/1.jpg", "bare/1.jpg"],
        ["cat/1.jpg", "cat/1.png", "dog/1.jpg"],
        ["cat/1.jpg", "cat/1_label.jpg", "dog/1.jpg"],
    ],
)
def test_photos_that_are_named_like_masks_stay_photos(load, root, paths):
    assert [row[0] for row in listed(load(write_photos(root, paths)))] == sorted(paths)


@pytest.mark.parametrize(
    "paths", [["gt/1.png", "lt/1.png"], ["seg_train/a/1.png", "seg_test/a/1.png"]]
)
def test_line_drawings_stay_photos(load, root, paths):
    assert len(load(write_masks(root, paths)).photos) == 2


def test_a_mask_that_fits_two_photos_is_refused(load, root):
    write_masks(write_photos(root, ["cat/1.jpg", "dog/1.jpg"]), ["masks/1.png"])
    with pytest.raises(
        PipelineError, match=r"masks/1\.png could belong to.*cat/1\.jpg, dog/1\.jpg"
    ):
        load(root)


def test_a_mask_is_not_given_to_a_namesake_in_another_split(load, root):
    write_photos(root, ["train/cat/1.jpg", "test/cat/1.jpg", "test/cat/2.jpg"])
    write_masks(root, ["train_masks/cat/1.png", "train_masks/cat/2.png"])
    assert mask_files(load(root)) == {"train/cat/1.jpg": ["train_masks/cat/1.png"]}
    assert not mask_files(load(root / "test"))


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette([value for index in range(256) for value in colours.get(index, (0, 0, 0))])
    return image


def two_levels(low, high):
    return Image.fromarray(SHAPE * np.where(np.arange(64) < 20, low, high).astype(np.uint8))


MASKS = {
    "0/1": encoded(Image.fromarray(SHAPE), "PNG"),
    "0/240": encoded(Image.fromarray(SHAPE * 240), "PNG"),
    "one bit": encoded(Image.fromarray(SHAPE > 0), "PNG"),
    "nearly 0/255": encoded(Image.fromarray(SHAPE * 250 + NOISE), "PNG"),
    "0, 1 and 255": encoded(Image.fromarray(np.maximum(SHAPE * 255, NOISE % 2)), "PNG"),
    "JPEG": encoded(Image.fromarray(SHAPE * 255), quality=40),
    "numbered": encoded(two_levels(1, 3), "PNG"),
    "greys": encoded(two_levels(85, 255), "PNG"),
    "16 bits": encoded(Image.fromarray(SHAPE * np.uint16(65535)), "PNG"),
    "float": encoded(Image.fromarray(np.float32(SHAPE * 0.9 + 0.01)), "TIFF"),
    "blue": encoded(Image.fromarray(SHAPE[..., None] * np.uint8([0, 0, 128])), "PNG"),
    "opacity": encoded(Image.fromarray(SHAPE[..., None] * np.uint8([0, 0, 0, 255])), "PNG"),
    "palette": encoded(with_palette(1 - SHAPE, {0: (255, 255, 255)}), "PNG"),
}


@pytest.mark.parametrize("kind", MASKS)
def test_masks_are_read_however_they_were_saved(load, root, kind):
    write(write_photos(root, ["ill/a.jpg", "well/b.jpg"]), {"ill/a.png": MASKS[kind]})
    assert np.array_equal(load(root).photos[0].annotations.mask.values(), SHAPE)


def test_empty_and_full_masks():
    assert not read_mask(io.BytesIO(blot(level=0))).any()
    assert read_mask(io.BytesIO(blot((0, 0, 64, 48)))).all()


@pytest.mark.parametrize("mode", ["L", "P"])
def test_255_is_undecided_beside_numbered_objects(mode):
    image = Image.fromarray(SHAPE).convert(mode)
    ImageDraw.Draw(image).point((0, 0), 255)
    values = read_mask(io.BytesIO(encoded(image, "PNG")))
    assert values[0, 0] == IGNORE and np.array_equal(values[1:], SHAPE[1:])


def with_masks(root, masks):
    """A twin folder of masks, from a list of arrays for each class."""
    files = {f"{c}/{n}.png": mask for c in masks for n, mask in enumerate(masks[c])}
    write_photos(root / "images", files)
    write(root / "masks", {path: encoded(Image.fromarray(m), "PNG") for path, m in files.items()})
    return root


BLACK, WHITE, SPOT, HOLE = SHAPE * 0, SHAPE * 0 + 255, SHAPE * 255, (1 - SHAPE) * 255


@pytest.mark.parametrize(
    "well", [[HOLE] * 2, [WHITE] * 12, [SPOT] * 12], ids=["findings", "mostly clean", "one class"]
)
def test_masks_drawn_black_on_white_are_refused(load, root, well):
    dataset = load(with_masks(root, {"ill": [HOLE] * 3, "well": well}))
    with pytest.raises(PipelineError, match=r"black on white.*ill/0\.png.*invert the masks"):
        catalogued(dataset, is_own=True)


@pytest.mark.parametrize(
    "colours",
    [[(255, 255, 255), (255, 0, 0)], [(68, 1, 84), (253, 231, 37)]],
    ids=["red on white", "viridis"],
)
@pytest.mark.parametrize("is_one_class", [False, True])
def test_masks_on_a_coloured_ground_are_refused(load, root, colours, is_one_class):
    ill, well = (np.uint8(colours)[shape] for shape in (SHAPE, BLACK))
    dataset = load(
        with_masks(root, {"ill": [ill] * 3, "well": [SPOT if is_one_class else well] * 12})
    )
    with pytest.raises(PipelineError, match=r"no black background.*ill/0\.png"):
        catalogued(dataset, is_own=True)


@pytest.mark.parametrize(
    ("ill", "well"),
    [
        ([WHITE] * 3, [WHITE] * 3),
        ([WHITE] * 3, [BLACK] * 3),
        ([WHITE, WHITE, HOLE], [WHITE] * 3),
        ([SPOT, SPOT, HOLE], [WHITE] * 3),
        ([HOLE // 255] * 3, [HOLE // 255] * 3),
    ],
    ids=["all tissue", "all or nothing", "one hole", "one large finding", "holes as 0 and 1"],
)
def test_masks_that_really_cover_the_frame_are_kept(load, root, ill, well):
    dataset = load(with_masks(root, {"ill": ill, "well": well}))
    assert len(catalogued(dataset, is_own=True).annotations) == 6


def test_a_mask_with_no_zero_is_not_read_as_all_object():
    with pytest.raises(ValueError, match="from 1 to 2"):
        read_mask(io.BytesIO(encoded(Image.fromarray(SHAPE + 1), "PNG")))
