"""A GPU's check of its own tokens, here made on whatever device there is."""

from pathlib import Path

import pytest
import torch

import pipeline
from cache.format import Chunk
from cache.store import Folder
from stages.backbones.backbone import Backbone
from stages.embed import check, embedder
from stages.embed.loader import Loader


@pytest.fixture
def embed(tiny_photos, tiny_settings, monkeypatch):
    monkeypatch.setattr(check, "CHECKED_DEVICES", ("cpu", "cuda", "mps"))
    return lambda **settings: pipeline.embed(tiny_photos, out="store", **tiny_settings | settings)


def sections_kept():
    names = Folder(Path("store")).entries()
    assert "manifest.json" not in names
    return {chunk.section for chunk in map(Chunk.of_receipt, names) if chunk}


@pytest.mark.parametrize("storage", ["int4", "int8", "fp16"])
def test_true_tokens_pass_and_every_chunk_is_checked(embed, storage, monkeypatch):
    gaps, measure = [], check.disagreement
    monkeypatch.setattr(check, "disagreement", lambda *a: gaps.append(gap := measure(*a)) or gap)
    embed(storage=storage, turned_views=1)
    assert len(gaps) == len(list(Path("store/receipts").iterdir()))
    assert max(gaps) < check.TOLERANCE / 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda cls, patches: (cls, patches.roll(7, 1)),
        lambda cls, patches: (cls, patches + 0.5 * torch.randn_like(patches)),
        lambda cls, patches: (cls.flip(1), patches),
    ],
    ids=["patches moved", "noise", "class token"],
)
def test_wrong_tokens_are_neither_committed_nor_kept(embed, spoil, monkeypatch):
    original = Backbone.embed
    monkeypatch.setattr(
        Backbone,
        "embed",
        lambda b, views, plainly=False: (
            original(b, views, True) if plainly else spoil(*original(b, views))
        ),
    )
    with pytest.raises(pipeline.PipelineError, match="gave two answers"):
        embed(probes=0)
    assert not sections_kept()


def test_photos_that_are_partly_overwritten_are_caught(embed, monkeypatch):
    def overwritten(loader, *arguments):
        photos = load(loader, *arguments)
        for photo in photos._photos:
            photo[:, :, :40] = 255
        return photos

    load = Loader.load
    monkeypatch.setattr(Loader, "load", overwritten)
    with pytest.raises(pipeline.PipelineError, match="gave two answers"):
        embed()
    assert not sections_kept()


def test_photos_that_reach_the_device_in_the_wrong_order_are_caught(embed, monkeypatch):
    load = Loader.load

    def shifted(loader, paths, keys, encoding):
        return load(loader, [*paths[1:], paths[0]], [*keys[1:], keys[0]], encoding)

    monkeypatch.setattr(Loader, "load", shifted)
    with pytest.raises(pipeline.PipelineError, match="gave two answers"):
        embed()
    assert not sections_kept()


def test_probes_are_checked_too(embed, monkeypatch):
    def shuffled(backbone, pixels):
        arrays = original(backbone, pixels)
        return arrays | {"cls": arrays["cls"].roll(1, 2)}

    original = embedder.probe
    monkeypatch.setattr(embedder, "probe", shuffled)
    with pytest.raises(pipeline.PipelineError, match="two answers for the apart view"):
        embed()
    assert "probes" not in sections_kept()
