"""`embed` warns when the class can be told without the content."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from cache.format import from_parquet, to_parquet
from stages.data import giveaways
from stages.data.catalogue.provenance import read_provenance
from tests.data import deep
from tests.data.photos import catalogued, write

N_EACH = 20


def photo(seed, size=(64, 48), tint=0, mode="RGB", format="JPEG", camera="A", quality=90):
    noise = np.random.default_rng(seed).integers(60, 160, (12, 12, 3))
    image = Image.fromarray((noise + np.array([tint, 0, 0])).astype(np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Model], exif[ExifTags.Base.BodySerialNumber] = camera, f"serial-{seed}"
    file = io.BytesIO()
    image.resize(size).convert(mode).save(file, format, quality=quality, exif=exif)
    return file.getvalue()


def write_table(root, odd, n_classes=2):
    """`odd(label, number)` gives a photo's departures from the usual."""
    lines = ["path,label,split,group"]
    for seed in range(n_classes * N_EACH):
        label, number = divmod(seed, N_EACH)
        changes = odd(label, number)
        path = f"{changes.pop('folder', 'all')}/{seed}.jpg"
        split = changes.pop("split", "train" if number else "test")
        lines.append(f"{path},class{label},{split},{changes.pop('group', '')}")
        write(root, {path: photo(seed, **changes)})
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


def telling(found):
    return {c.trait: c.classes for c in giveaways.recorded_checks(found.images) if c.gives_away}


@pytest.mark.parametrize(
    ("trait", "changes"),
    [
        ("size", {"size": (80, 60)}),
        ("format", {"format": "PNG"}),
        ("colour_mode", {"mode": "L"}),
        ("tint", {"tint": 90}),
        ("compression", {"quality": 70}),
        ("camera", {"camera": "B"}),
        ("folder", {"folder": "clinic"}),
        ("group", {"group": "clinic"}),
    ],
)
def test_a_trait_is_named_only_if_it_goes_with_the_class(load, root, capsys, trait, changes):
    table = write_table(root, lambda label, number: {**changes} if number % 2 else {})
    assert telling(catalogued(load(table), is_own=True)) == {}
    assert "Warning" not in capsys.readouterr().err
    write_table(root, lambda label, number: {**changes} if label else {})
    assert trait in telling(catalogued(load(table), is_own=True))
    assert f"{giveaways.TRAITS[trait]} alone can tell the class" in capsys.readouterr().err


def test_one_class_of_many_from_its_own_camera_is_named(load, root):
    table = write_table(root, lambda label, _: {"camera": "B"} if label == 3 else {}, n_classes=6)
    assert telling(catalogued(load(table))) == {"camera": ["class3"]}


@pytest.mark.parametrize(
    "odd",
    [
        pytest.param(lambda label, _: {"folder": f"Class_{label}"}, id="class folders"),
        pytest.param(
            lambda label, n: {"group": f"{label}-{n // 4}", "size": (50 + n // 4 * 2 + label, 48)},
            id="patients, each with a size",
        ),
        pytest.param(
            lambda label, n: {"split": "test", "camera": str(label)} if n < 14 else {},
            id="test photos",
        ),
    ],
)
def test_what_is_no_shortcut_in_training(load, root, odd):
    assert telling(catalogued(load(write_table(root, odd)), is_own=True)) == {}


def test_unchanged_photos_are_warned_of_without_fitting_again(load, root, monkeypatch, capsys):
    table = write_table(root, lambda label, _: {"camera": str(label)})
    previous = from_parquet(to_parquet(catalogued(load(table)).images))
    capsys.readouterr()
    with monkeypatch.context() as patch:
        patch.delattr(giveaways, "_cross_validated")
        catalogued(load(table), previous=previous)
    assert "camera alone" in capsys.readouterr().err
    write_table(root, lambda _, number: {"camera": str(number % 2)})
    assert telling(catalogued(load(table), previous=previous)) == {}


def test_headers_give_the_model_of_camera_and_no_serial_number():
    values = np.zeros((8, 8), np.uint16)
    tags = [(ExifTags.Base.Model, "s", 0, "Scope", True), (50735, "s", 0, "serial-1", True)]
    files = {
        "JPEG": photo(1, camera="Scope"),
        "PNG": photo(1, camera="Scope", format="PNG"),
        "TIFF": deep.tiff(values, extratags=tags),
        "DICOM": deep.dicom(values, ManufacturerModelName="Scope", DeviceSerialNumber="serial-1"),
    }
    found = [read_provenance(data) for data in files.values()]
    assert [(p.format, p.camera) for p in found] == [(format, "Scope") for format in files]
    assert "serial" not in repr(found) and deep.PATIENT not in repr(found)
