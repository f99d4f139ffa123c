"""Large views, wide views, and photos of awkward shapes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import pipeline
from stages.backbones.backbone import Backbone
from stages.data.features import Features
from stages.images.pixels import Picture
from tests import tiny

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def backbone(tiny_settings):
    weights = Path(tiny_settings["weights"]).read_bytes()
    return lambda size, **options: Backbone(
        tiny.encoding(size, **options), weights, CPU, torch.float32
    )


def test_each_patch_comes_from_the_tile_that_has_it_nearest_its_centre(backbone):
    """Tiles of 4 patches start at columns 0, 4 and 6 of 10, and at rows 0 and 4 of 8."""
    pixels, whole = torch.rand(2, 3, 128, 160), backbone(64)
    cls, patches = backbone((160, 128), tile=64).embed(pixels)
    patches, of_tiles = patches.unflatten(1, (8, 10)), []
    for top in (0, 4):
        for left, kept in ((0, range(4)), (4, range(3)), (6, range(1, 4))):
            tile = pixels[..., 16 * top : 16 * top + 64, 16 * left : 16 * left + 64]
            tile_cls, expected = whole.embed(tile)
            of_tiles.append(tile_cls)
            found = patches[:, top : top + 4, [left + column for column in kept]]
            assert torch.allclose(found, expected.unflatten(1, (4, 4))[:, :, kept], atol=1e-4)
    assert torch.allclose(cls, torch.stack(of_tiles).mean(0), atol=1e-4)


def test_a_tiled_backbone_exports_to_onnx(backbone, tmp_path):
    tiled, pixels = backbone((112, 48), tile=64), torch.rand(3, 3, 48, 112)
    shapes = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(tiled, (pixels[:2],), tmp_path / "x.onnx", dynamic_shapes=shapes)
    found = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"pixels": pixels.numpy()})
    for array, expected in zip(found, tiled.embed(pixels), strict=True):
        assert np.allclose(array, expected, atol=1e-3)


def test_a_long_side_is_tiled_unless_that_is_turned_off(tmp_path, tiny_settings):
    photos = tiny.save_photos(tmp_path / "photos" / "test", range(1)).parent
    settings = tiny_settings | {"size": "528x64"}
    tiled, whole = (Features(pipeline.embed(photos, **settings, tile=t)) for t in (None, 0))
    assert (tiled.encoding.tile, whole.encoding.tile) == (224, 0)
    assert tiled.grid == whole.grid == (4, 33)
    with pytest.raises(pipeline.PipelineError, match=r"--tile 100 is not a multiple.*Try 96"):
        pipeline.embed(photos, **settings, tile=100)


@pytest.mark.parametrize(("tile", "views"), [(0, ["eval", "seed0"]), (32, ["eval"])])
def test_many_tiles_need_no_augmented_view(tiny_photos, tiny_settings, monkeypatch, tile, views):
    monkeypatch.setattr("stages.embed.run.MANY_PHOTOS", 48 * 4)
    cache = pipeline.embed(tiny_photos, **tiny_settings | {"size": 64, "tile": tile, "probes": 0})
    assert Features(cache).training_views == views


@pytest.mark.parametrize(
    ("photo", "view", "tile", "kept"),
    [
        ((1500, 1000), 224, 0, (768, 512)),
        ((1500, 1500), (448, 56), 0, (1024, 1024)),
        ((6000, 300), (1120, 56), 0, (2560, 128)),
        ((3000, 2000), (896, 448), 224, (1463, 976)),
        ((60000, 2), 224, 0, (8192, 2)),
    ],
)
def test_decoding_keeps_what_the_view_needs_on_both_axes(photo, view, tile, kept):
    picture = Picture.load(Image.new("RGB", photo), tiny.encoding(view, tile=tile))
    assert (picture.size, picture.image.size) == (photo, kept)
