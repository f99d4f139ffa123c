"""The priors on made-up probes, where the truth is known, and on the demo with a real backbone."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

import pipeline
from stages.images.geometry import Grid
from stages.kmeans import kmeans
from stages.models import grounding
from stages.models.part_centres import fit_centres
from stages.models.regions import Probes
from tests.heads.build import build

N_IMAGES, WIDTH = 90, 32
LABELS = np.arange(N_IMAGES) % 3


class Probed:
    """The little of a cache that `Probes` reads."""

    classes = ("a", "b", "c")
    images, groups = pa.table({"probes_row": range(N_IMAGES)}), np.arange(N_IMAGES)
    encoding = SimpleNamespace(gate=None)
    manifest = SimpleNamespace(views={"probes": ["regions"]})
    has_several_labels = False

    def __init__(self, shows_class):
        """`shows_class` says which of each image's 4 regions hold its class's signal."""
        torch.manual_seed(0)
        signal = 4 * torch.eye(3, WIDTH)[LABELS]
        self.regions = (
            torch.randn(N_IMAGES, 4, WIDTH) / 2 + shows_class[..., None] * signal[:, None]
        )
        self.whole = torch.randn(N_IMAGES, WIDTH) / 2 + shows_class.any(1, keepdim=True) * signal

    def labels(self, classes):
        return LABELS

    def ids(self, split):
        return np.arange(N_IMAGES)

    def some_of_each_class(self, ids, limit):
        return ids

    def class_tokens(self, ids):
        return self.whole[ids]

    def read_section(self, section, view):
        return np.arange(N_IMAGES), {"regions": torch.zeros(N_IMAGES, 9), "cls": self.regions}

    def source(self):
        return grounding._source(self, has_clean=False, n_masks=0)[0]


def one_region():
    return torch.eye(4, dtype=torch.bool)[torch.arange(N_IMAGES) % 4]


def test_the_region_that_gives_the_class_is_the_evidence():
    probed = Probed(one_region())
    assert probed.source() == "object"
    assert (Probes(probed).giving_the_class() == one_region()).float().mean() > 0.9


@pytest.mark.parametrize(("seen", "focus"), [(True, 1), (False, 0)])
def test_the_class_token_is_a_target_only_if_it_describes_the_evidence(seen, focus):
    probed = Probed(one_region())
    described = one_region() == seen
    probed.whole = probed.whole / 2 + (probed.regions * described[..., None]).sum(1)
    assert Probes(probed).focus(one_region()) == focus


def test_no_object_is_invented_where_every_region_gives_the_class():
    assert Probed(torch.ones(N_IMAGES, 4, dtype=torch.bool)).source() == "texture"


def test_where_no_region_gives_the_class_the_evidence_is_what_the_photo_is_of():
    probed = Probed(torch.zeros(N_IMAGES, 4, dtype=torch.bool))
    probed.whole = probed.whole / 2 + probed.regions[one_region()]
    assert probed.source() == "subject"
    assert (Probes(probed).subject() == one_region()).float().mean() > 0.9


@pytest.mark.parametrize(("everywhere", "lacks"), [(False, False), (True, True)])
def test_with_masks_the_probes_still_say_whether_there_is_an_object(everywhere, lacks):
    recipe = SimpleNamespace(evidence="masks")
    assert grounding.lacks_object(recipe, Probed(one_region() | everywhere)) == lacks


def test_the_grounded_prediction_comes_from_the_parts_and_not_from_the_background():
    torch.manual_seed(0)
    head = build(("comfe", "grounded"), 3, (4, 4), WIDTH).eval()
    head.priors.directions[0, 0] = 10
    tokens = torch.randn(2, 16, WIDTH)
    tokens[..., 0] = torch.tensor([3.0] * 8 + [-3.0] * 8)
    other = tokens.clone()
    other[:, 8:, 1:] = torch.randn(2, 8, WIDTH - 1)
    before, after = head(tokens, torch.randn(2, WIDTH)), head(other, torch.randn(2, WIDTH))
    torch.testing.assert_close(before.votes, after.votes, atol=1e-4, rtol=0)
    torch.testing.assert_close(before.logits, after.logits, atol=0.1, rtol=0)
    mean_vote = (before.weights[..., None] * before.votes.clamp_min(1e-30).log()).sum(1)
    torch.testing.assert_close(before.logits.softmax(1), mean_vote.softmax(1))


def test_a_cache_without_probes_names_the_cure(tiny_photos, tiny_settings):
    cache = pipeline.embed(tiny_photos, **tiny_settings | {"probes": 0, "views": 0})
    with pytest.raises(pipeline.PipelineError, match="--probes 300"):
        pipeline.fit_head(cache, evidence="object")


def test_regions_that_barely_give_the_class_are_trusted_only_if_they_are_the_subject(monkeypatch):
    monkeypatch.setattr(Probes, "skills", lambda _: (0.0, 0.3))
    probed = Probed(one_region())
    assert probed.source() == "object"
    probed.whole = probed.whole / 8 + 3 * probed.regions[one_region().roll(1, 1)]
    assert probed.source() == "subject"
    monkeypatch.setattr(Probes, "skills", lambda _: (0.0, 0.45))  # Not clearly under a half.
    assert probed.source() == "object"


def test_parts_are_what_every_photo_has_and_not_the_looks_of_a_few():
    """Four bands are the parts. In the first photos, the top one has two looks."""
    torch.manual_seed(0)
    bands, looks = torch.arange(64) // 16, torch.eye(WIDTH)[:4]
    looks[2:, 4] = 2  # The last two are alike.
    shapes = looks[bands] + 0.05 * torch.randn(32, 64, WIDTH)
    shapes[:16, :16, 5] = 1.5 * (-1) ** torch.arange(16)[:, None]
    shapes = torch.nn.functional.normalize(shapes, dim=-1)

    def n_told_apart(centres):
        return len((shapes[-1] @ centres.T).unflatten(0, (4, 16)).mean(1).argmax(1).unique())

    assert n_told_apart(kmeans(shapes.flatten(0, 1)[None], 4)[0][0]) == 3
    assert n_told_apart(fit_centres(shapes, torch.ones(32, 64), Grid(8, 8), 4)) == 4
