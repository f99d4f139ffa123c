import io

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

from stages.data.truth import Truth
from stages.evaluate.explanations import Measures, mutual_information, rand_index
from stages.images.geometry import Grid
from stages.models import metrics as scores

pairs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=2, max_size=60)
IDS, WHOLE = np.array([0]), torch.eye(2, 3)[None]
MIRRORED_LEFT_HALF = torch.tensor([[[-0.5, 0, -0.5], [0, 1, 0]]])


@given(pairs)
def test_agreement_equals_scikit_learn(labelled):
    true, found = zip(*labelled, strict=True)
    table = metrics.cluster.contingency_matrix(true, found).astype(float)
    expected = metrics.normalized_mutual_info_score(true, found)
    assert mutual_information(table) == pytest.approx(expected, abs=1e-9)
    assert rand_index(table) == pytest.approx(metrics.adjusted_rand_score(true, found), abs=1e-9)


@given(*[st.lists(st.integers(0, 9), min_size=1, max_size=30)] * 2)
def test_auroc_equals_scikit_learn(known, foreign):
    expected = metrics.roc_auc_score([0] * len(known) + [1] * len(foreign), known + foreign)
    found = scores.detection(np.array(known), np.array(foreign))
    assert found["novelty_auroc"] == pytest.approx(100 * expected)


def test_false_positives_are_foreign_images_below_the_known_95th_percentile():
    assert scores.detection(np.arange(101), np.array([10, 94, 96, 200]))["novelty_fpr95"] == 50


def test_calibration_error_weighs_bins_by_size():
    confidence = np.array([1.0, 1.0, 1.0, 0.5])
    correct = np.array([True, True, False, True])
    assert scores.calibration_error(confidence, correct) == pytest.approx(75 / 3 + 50 / 4)


def measured(affine, **truth):
    """On a 4 by 4 grid, part 0 is the top left quarter and part 1 the bottom left."""
    winners = torch.tensor([[0, 0, 2, 2]] * 2 + [[1, 1, 2, 2]] * 2).flatten()
    maps = torch.eye(3)[winners][None]
    measures = Measures(
        Truth(pa.table({"id": [0], **{k: [v] for k, v in truth.items()}})), Grid(4, 4), 2
    )
    measures.add(IDS, maps, 1 - maps[..., 2], affine)
    return measures.results()


def png(rows):
    file = io.BytesIO()
    Image.fromarray(np.array(rows, np.uint8)).save(file, "PNG")
    return file.getvalue()


def test_keypoints_and_boxes_are_mapped_through_the_view():
    truth = {
        "keypoints": [[0.1, 0.1], [0.4, 0.9], [0.45, 0.1], [0.9, 0.5], [np.nan, np.nan]],
        "box": [0.0, 0.0, 0.375, 0.5],
    }
    whole, half = measured(WHOLE, **truth), measured(MIRRORED_LEFT_HALF, **truth)
    assert (whole["keypoint_recall"], whole["box_precision"]) == (75, 50)
    assert (half["keypoint_recall"], half["box_precision"]) == (pytest.approx(200 / 3), 25)


def test_iou_ignores_the_edge_band():
    assert measured(WHOLE, mask=png([[1, 0, 0, 0]]))["foreground_iou"] == 50
    assert measured(WHOLE, mask=png([[1, 255, 0, 0]]))["foreground_iou"] == 100


def test_part_masks_are_compared_per_pixel():
    assert measured(WHOLE, part_mask=png([[7, 0], [3, 0]]))["part_nmi"] > 95
    assert measured(WHOLE, part_mask=png([[7, 0], [0, 7]]))["part_nmi"] < 50


@pytest.mark.parametrize(("shift", "error"), [(0, 0), (0.1, 10)])
def test_keypoint_error_is_what_the_centroids_cannot_explain(shift, error):
    cells = np.random.default_rng(0).integers(16, size=40)
    maps = torch.eye(16)[cells][..., None]
    places = (np.stack([cells % 4, cells // 4], 1)[:, None] + 0.5) / 8
    places[20:, :, 0] += shift
    measures = Measures(
        Truth(pa.table({"id": range(40), "keypoints": places.tolist()})), Grid(4, 4), 1
    )
    for record, ids in ((measures.fit_keypoints, np.arange(20)), (measures.add, np.arange(20, 40))):
        record(ids, maps[ids], maps[ids, :, 0], WHOLE.expand(20, -1, -1))
    assert measures.results()["keypoint_error"] == pytest.approx(error, abs=0.01)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=40))
def test_average_precision_equals_scikit_learn(pairs):
    values, truth = map(np.array, zip((2, True), *pairs, strict=True))
    expected = 100 * metrics.average_precision_score(truth, values)
    assert scores.average_precision(values, truth) == pytest.approx(expected)


def located(heatmap, affine=WHOLE, **truth):
    measures = Measures(
        Truth(pa.table({"id": [0], **{k: [v] for k, v in truth.items()}})), Grid(8, 8), 1
    )
    measures.add_heatmaps(IDS, heatmap.flatten()[None], affine)
    return measures.results()


def test_pointing_and_pixel_ap_find_a_speck_and_can_miss_it():
    heatmap, speck = torch.zeros(8, 8), np.zeros((1000, 1000))
    heatmap[1, 6], speck[185:190, 810:815] = 1, 1
    found, missed = located(heatmap, mask=png(speck)), located(heatmap, mask=png(speck.T))
    assert (found["pointing"], missed["pointing"]) == (100, 0)
    assert found["pixel_ap"] == 100 > 1 > missed["pixel_ap"]
    assert located(heatmap, mask=png(0 * speck)) == {}


def test_a_flat_heatmap_scores_what_chance_does_and_any_of_several_boxes_counts():
    boxes = [0, 0, 0.25, 1, 0.75, 0, 1, 1]
    flat = located(torch.ones(8, 8), box=boxes)
    assert (flat["pixel_ap"], flat["pointing"]) == pytest.approx((50, 56), abs=3)
    left_half = torch.tensor([[[0.5, 0, -0.5], [0, 1, 0]]])
    assert located(torch.ones(8, 8), left_half, box=boxes[4:])["pointing"] == 0


def test_a_mirrored_view_has_the_mirrored_mask():
    mask, png = np.zeros((8, 16), np.uint8), io.BytesIO()
    mask[:4, :2] = 1
    Image.fromarray(mask).save(png, "PNG")
    truth = Truth(pa.table({"id": [0], "mask": [png.getvalue()]}))
    assert truth.regions(IDS, MIRRORED_LEFT_HALF, Grid(2, 2))[0].tolist() == [0, 0.5, 0, 0]
