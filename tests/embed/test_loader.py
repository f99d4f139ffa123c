"""A GPU's loader against the CPU's. Without a GPU, Triton is interpreted and libjpeg stands in."""

import io
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline import PipelineError
from stages.devices import choose_device
from stages.embed import embedder
from stages.embed.loader import Loader
from stages.images.keys import content_hash
from stages.images.pixels import CpuBatch, Picture
from stages.images.views import plan_view
from stages.images.working import size_if_ready
from tests import tiny

pytest.importorskip("triton")

from torchcodec import decoders

from stages.embed import gpu_loader
from stages.images import packed

DEVICE, ENCODING = choose_device(), tiny.encoding(32)


@pytest.fixture(scope="module", autouse=True)
def fewer_programs():
    """The interpreter takes as long for a large program as for a small."""
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE.type == "cpu":
            patch.setattr(packed, "ROWS", 32)
        yield


def levels_apart(first, second, view="eval", encoding=ENCODING):
    plan = plan_view(view, "abcdefghij"[: len(first.sizes)], first.sizes, encoding)
    grey = torch.full((3, 1, 1), 0.5, device=DEVICE)
    assert first.sizes.tolist() == second.sizes.tolist()
    return 255 * (
        first.render(plan, encoding.size, grey) - second.render(plan, encoding.size, grey)
    )


def jpeg(size=(70, 50), mode="RGB", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    photo = tiny.draw_photo("red", sum(size)).convert(mode).resize(size)
    photo.save(file, **{"format": "JPEG", "exif": exif, **options})
    return file.getvalue()


PLAIN = [jpeg(), jpeg((33, 71), "L"), jpeg((73, 64), subsampling=0)]
OTHERS = [
    jpeg((400, 300)),
    jpeg(orientation=6),
    jpeg(progressive=True),
    jpeg(mode="CMYK"),
    jpeg(keep_rgb=True),
    jpeg(format="PNG"),
    jpeg()[:-2],
]


@settings(max_examples=8)
@given(
    st.sampled_from(["eval", "seed0", "seed1"]),
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 60)), min_size=1, max_size=3),
    st.sampled_from(["centre", "whole"]),
)
def test_the_kernel_crops_as_the_cpu_does(view, shapes, framing):
    rng, shapes = np.random.default_rng(0), np.array(shapes)
    photos = [rng.integers(256, size=(h, w, 3), dtype=np.uint8) for w, h in shapes]
    data = torch.from_numpy(np.concatenate(photos, None)).to(DEVICE)
    places = np.array([[sum(p.size for p in photos[:n]), 3, 1] for n in range(len(photos))])
    pictures = [Picture(Image.fromarray(photo), photo.shape[1::-1]) for photo in photos]
    batches = packed.PackedBatch(data, places, shapes, shapes), CpuBatch(pictures, DEVICE)
    gaps = levels_apart(
        *batches, view + "_own_colour" * (view != "eval"), tiny.encoding((48, 16), framing)
    )
    assert gaps.abs().max() < 2.5 and gaps.abs().mean() < 0.05


def test_only_jpegs_that_need_nothing_more_are_left_to_the_gpu():
    assert [size_if_ready(data, ENCODING) for data in PLAIN] == [(70, 50), (33, 71), (73, 64)]
    assert [size_if_ready(data, ENCODING) for data in OTHERS] == [None] * len(OTHERS)
    assert size_if_ready(PLAIN[0], tiny.encoding(32, ignore="a mask")) is None


@pytest.mark.parametrize("decoder_fails", [False, True])
def test_a_gpus_loader_gives_pillows_views_in_order(tmp_path, decoder_fails, monkeypatch, capsys):
    def decode_jpeg(jpegs, device):
        if decoder_fails:
            raise RuntimeError("no nvJPEG")
        n_left.append(len(jpegs))
        return real(jpegs, device=device)

    real, n_left, files = decoders.decode_jpeg, [], [PLAIN[0], *OTHERS, *PLAIN[1:]]
    monkeypatch.setattr(decoders, "decode_jpeg", decode_jpeg)
    monkeypatch.setattr(gpu_loader, "has_jpeg_hardware", lambda device: True)
    paths, keys = [tmp_path / f"{n}.jpg" for n in range(len(files))], [*map(content_hash, files)]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    with (
        closing(gpu_loader.GpuLoader(DEVICE)) as loader,
        closing(Loader(DEVICE)) as plain,
    ):
        for rows in (slice(None), slice(3, 0, -1)):  # The second is written over the first.
            gaps = levels_apart(
                *(each.load(paths[rows], keys[rows], ENCODING) for each in (loader, plain))
            )
            assert gaps.abs().mean((1, 2, 3)).max() < (1.5 if DEVICE.type == "cuda" else 0.05)
        with pytest.raises(PipelineError, match=r"0\.jpg changed or went missing"):
            loader.load(paths[:1], keys[1:2], ENCODING)
    assert n_left == ([] if decoder_fails else [len(PLAIN)])
    assert capsys.readouterr().err.count("Decoding on the GPU failed") == decoder_fails


def test_without_a_compiler_a_gpu_is_fed_by_pillow(monkeypatch, capsys):
    def fail(device):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(gpu_loader, "warm_up", fail)
    monkeypatch.setattr(embedder, "can_compile", lambda device: True)
    with closing(embedder._loader(DEVICE, 10**6)) as loader:
        assert type(loader) is Loader
    assert "C compiler" in capsys.readouterr().err


def test_a_decoding_process_does_not_import_torch(request):
    code = "import sys, stages.embed.decoders; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath, check=True)
