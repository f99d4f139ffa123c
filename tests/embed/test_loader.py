import subprocess
import sys
from contextlib import closing

import pytest
import torch

from pipeline import PipelineError
from stages.embed.loader import Loader
from stages.images.keys import content_hash
from stages.images.pixels import Picture
from tests import tiny


@pytest.mark.parametrize("in_processes", [False, True])
def test_a_loader_gives_the_plain_decoders_pictures_in_order(tiny_photos, tmp_path, in_processes):
    tiny.draw_photo("red", 0).convert("L").resize((400, 300)).save(tmp_path / "large.png")
    paths = [tmp_path / "large.png", *sorted(tiny_photos.rglob("*.jpg"))[:18]]
    keys = [content_hash(path.read_bytes()) for path in paths]
    with closing(Loader(tiny.encoding(), torch.device("cpu"), in_processes)) as loader:
        for rows in (slice(None), slice(3, 0, -1)):  # The second is written over the first.
            found = loader.load(paths[rows], keys[rows])
            plain = [Picture.load(path, tiny.encoding()) for path in paths[rows]]
            assert found.sizes.tolist() == [list(picture.size) for picture in plain]
            assert found.shapes.tolist() == [list(each.pixels.shape[:0:-1]) for each in plain]
            expected = torch.cat([picture.pixels.permute(1, 2, 0).flatten() for picture in plain])
            assert found.data[: found.edges[-1]].equal(expected)
        with pytest.raises(PipelineError, match=r"large\.png changed or went missing"):
            loader.load(paths[:1], keys[1:2])


def test_a_decoding_process_does_not_import_torch(request):
    code = "import sys, stages.embed.decoders; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath, check=True)
