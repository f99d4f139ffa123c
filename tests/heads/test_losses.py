"""Each head's terms against their formulas, written out directly in float64."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from torch.nn import functional as F

from stages.data.features import Views
from tests.heads.build import build

SIDE, WIDTH, N_CLASSES = 6, 16, 3
LABELS = np.array([0, 2, 0, 2])


def array(tensor):
    return tensor.detach().double().numpy()


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def cross_entropy(logits, labels, smoothing=0.0):
    target = np.eye(logits.shape[-1])[labels] * (1 - smoothing) + smoothing / logits.shape[-1]
    return -(target * (logits - logsumexp(logits, -1, keepdims=True))).sum(-1)


def binary_cross_entropy(p, target):
    return -(target * np.log(p) + (1 - target) * np.log(1 - p))


def square(maps):
    return maps.reshape(len(maps), SIDE, SIDE, -1)


def overlap(maps):
    """The second views are mirrored, and lie two rows lower in the photo."""
    first, second = np.split(square(maps), 2)
    return first[:, 2:], second[:, :-2, ::-1]


def pooled(maps):
    spans = itertools.product(range(SIDE - 2), repeat=2)
    return np.stack([square(maps)[:, y : y + 3, x : x + 3].mean((1, 2)) for y, x in spans], 1)


@pytest.fixture
def views():
    torch.manual_seed(0)
    first, second = [[1.0, 0, 0], [0, 1, 0]], [[-1.0, 0, 0], [0, 1, 4 / SIDE]]
    affine = torch.tensor([first, first, second, second])
    return Views(torch.randn(4, SIDE**2, WIDTH), torch.randn(4, WIDTH), affine)


def head_with_all_terms(*key, **changes):
    head = build(key, N_CLASSES, (SIDE, SIDE), WIDTH, all_terms=True, **changes).eval()
    if hasattr(head, "priors"):
        head.priors.directions.normal_(std=0.3)
    return head


def assert_terms(head, views, expected):
    found = head.losses(views, torch.eye(N_CLASSES)[LABELS])
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert found[name].item() == pytest.approx(value, rel=1e-3, abs=1e-5), name


def prior_terms(head, views, parts):
    prior = array(head.priors(views.tokens))
    return {
        "evidence": binary_cross_entropy(parts.sum(-1), prior.sum(-1)).mean(),
        "part_prior": -(prior * np.log(parts)).sum(-1).mean(),
    }


def contrast(units):
    return cross_entropy(units @ units.swapaxes(-1, -2) / 0.02, np.arange(units.shape[-2])).mean()


def component_terms(z, p):
    similarity = unit(z) @ p.swapaxes(1, 2) / 0.1
    first, second = overlap(softmax(similarity, -1))
    return softmax(similarity, -1), {
        "cluster": -logsumexp(similarity, -1).mean(),
        "contrast": contrast(p),
        "consistency": -np.log((first * second).sum(-1)).mean(),
    }


@pytest.mark.parametrize("background", [True, False])
def test_comfe(views, background):
    head = head_with_all_terms("comfe", "paper", background_class=background)
    prototypes, n_all = unit(array(head.prototypes)), N_CLASSES + background
    owners = [*np.arange(N_CLASSES).repeat(3), *[N_CLASSES] * (3 * N_CLASSES * background)]
    phi = np.eye(n_all)[owners] * 0.9 + 0.1 / n_all
    target = np.eye(n_all)[LABELS]
    target[:, N_CLASSES:] = 1
    depths = []
    for queries in head.decode(views.tokens, head.patch_positions):
        p = unit(array(head.project(queries)))
        maps, terms = component_terms(array(views.tokens), p)
        votes = softmax(p @ prototypes.T / 0.02, -1) @ phi
        scores = (maps @ votes).max(1)
        terms["discriminative"] = binary_cross_entropy(scores, target).sum(-1).mean()
        terms["component"] = binary_cross_entropy(votes.max(1), target).sum(-1).mean()
        depths.append(terms | {"prototype_contrast": contrast(prototypes)})
    assert len(depths) == 3
    assert_terms(head, views, {name: np.mean([d[name] for d in depths]) for name in depths[0]})
    assert array(head(views.tokens, views.cls).logits.exp()) == pytest.approx(
        scores[:, :N_CLASSES], rel=1e-3
    )


def test_grounded(views):
    head = head_with_all_terms("comfe", "grounded", parts=3, class_temperature=0.05)
    p = array(head(views.tokens, views.cls).vectors)
    maps, terms = component_terms(array(views.tokens), p)
    nearness = p[:, :3] @ unit(array(head.prototypes)).T / 0.05
    votes = logsumexp(nearness.reshape(4, 3, N_CLASSES, -1), -1)
    say = maps[..., :3].max(1) / maps[..., :3].max(1).sum(1, keepdims=True)
    described = unit((say[..., None] * p[:, :3]).sum(1))
    terms |= {
        "classification": cross_entropy((say[..., None] * votes).sum(1), LABELS, 0.1).mean(),
        "role": (say * cross_entropy(votes, LABELS[:, None], 0.1)).sum(1).mean(),
        "distillation": 1 - (described * unit(array(views.cls))).sum(-1).mean(),
    }
    assert_terms(head, views, terms | prior_terms(head, views, maps[..., :3]))


def test_grounded_with_patch_scores(views):
    weights = {"patch": 1.0, "sparsity": 1.0}
    head = build(
        ("comfe", "grounded"),
        N_CLASSES,
        (SIDE, SIDE),
        WIDTH,
        evidence="patches",
        parts=1,
        loss_weights=weights,
    ).eval()
    head.clean[0], head.frequencies[:] = True, torch.tensor([4.0, 1, 1])
    scorer, z = head.scorer, array(views.tokens)
    for buffer in (scorer.mean, scorer.distance.mean, scorer.distance.whitening):
        buffer.normal_()
    scorer.std.uniform_(1, 2)
    x = (z - 0.25 * array(scorer.mean) - 0.75 * z.mean(1, keepdims=True)) / array(scorer.std)
    learnt = array(scorer.classify(scorer.hidden(torch.tensor(x).float()).relu()))[..., 1:]
    white = (z - array(scorer.distance.mean)) @ array(scorer.distance.whitening)
    distances = np.log(np.square(white).sum(-1))
    distances -= distances.mean(1, keepdims=True)
    scores = learnt + 4 * distances[..., None]
    logits = np.pad(logsumexp(scores, 1) - np.log(SIDE**2), [(0, 0), (1, 0)])
    expected = {
        "patch": cross_entropy(logits + np.log([4, 1, 1]), LABELS).mean(),
        "sparsity": np.logaddexp(0, logsumexp(scores, -1))[distances < 0].mean(),
    }
    assert_terms(head, views, expected)


@pytest.mark.parametrize("recipe", ["paper", "pdisconet"])
def test_pdiscoformer(views, recipe):
    head = head_with_all_terms("pdiscoformer", recipe, parts=3)
    z = array(views.tokens)
    maps = softmax(-np.square(z[:, :, None] - array(head.prototypes)).sum(-1), -1)
    parts, means = maps[..., :3], (maps[..., None] * z[:, :, None]).mean(1)
    vectors = array(F.layer_norm(torch.tensor(means), (4, WIDTH))) if recipe == "paper" else means
    logits = (vectors[:, :3] @ array(head.classifier.weight).T).mean(1)
    ramp = np.linspace(-1, 1, SIDE - 2) ** 2
    border = (ramp[:, None] + ramp).ravel() / 2
    first, second = (side.reshape(2, -1, 3).swapaxes(1, 2) for side in overlap(parts))
    places = np.stack(np.mgrid[:SIDE, :SIDE], -1).reshape(-1, 1, 2) / SIDE
    centroids = (parts[..., None] * places).sum(1) / parts.sum(1)[..., None]
    steps = sum(np.abs(np.diff(square(maps), axis=axis)).sum() for axis in (1, 2))
    terms = {
        "classification": cross_entropy(logits, LABELS).mean(),
        "total_variation": steps / SIDE**2 / len(z),
        "presence": 1 - pooled(parts).max((0, 1)).mean(),
        "background_presence": -np.log((pooled(maps)[..., 3] * border).max(1)).mean(),
        "orthogonality": np.square(unit(vectors) @ unit(vectors).swapaxes(1, 2) - np.eye(4)).mean(),
        "equivariance": 1 - (unit(first) * unit(second)).sum(-1).mean(),
        "entropy": -(maps * np.log(maps)).sum(-1).mean(),
        "concentration": (parts * np.square(places - centroids[:, None]).sum(-1)).mean(),
    }
    assert_terms(head, views, terms | prior_terms(head, views, parts))
