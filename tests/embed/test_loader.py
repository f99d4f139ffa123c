import torch

from stages.embed.loader import Loader
from stages.images.keys import content_hash
from tests import tiny


def test_the_quick_decoder_gives_the_plain_ones_pixels(tmp_path, monkeypatch):
    photo = tiny.draw_photo("red", 0)
    for subsampling in range(3):
        photo.save(tmp_path / f"{subsampling}.jpg", subsampling=subsampling)
    photo.save(tmp_path / "progressive.jpg", progressive=True)
    photo.convert("L").save(tmp_path / "grey.jpg")
    photo.resize((400, 300)).save(tmp_path / "large.jpg")
    photo.resize((4000, 4)).save(tmp_path / "strip.jpg")
    photo.save(tmp_path / "other.png")
    paths, loader = sorted(tmp_path.iterdir()), Loader(tiny.encoding())
    keys = [content_hash(path.read_bytes()) for path in paths]
    expected = list(map(loader.load_plainly, paths, keys))

    slow, decode = set(), loader._decode
    monkeypatch.setattr(loader, "_decode", lambda p, data: slow.add(p.stem) or decode(p, data))
    for found, plain in zip(loader.load(paths, keys), expected, strict=True):
        assert found.size == plain.size and torch.equal(found.pixels, plain.pixels)
    assert slow == {"large", "strip", "other"}
