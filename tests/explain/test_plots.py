from pathlib import Path

import numpy as np
import pytest

from stages.evaluate import plots
from stages.models.metrics import Answers

pytestmark = pytest.mark.plots
RIGHT = Answers(np.eye(2), np.eye(2, dtype=bool), np.eye(2, dtype=bool), np.arange(2))


def drawn(figure):
    plots.save(figure, Path("plot"), as_svg=True)
    return Path("plot.png").read_bytes(), Path("plot.svg").read_bytes()


def test_plots_draw_names_in_other_scripts():
    """The box that stands for a missing letter is the same for all of a script."""
    for plot in (plots.confusion, lambda *given: plots.class_curves(*given, [100, 100])["roc"]):
        assert drawn(plot(RIGHT, ["红", "b"]))[0] != drawn(plot(RIGHT, ["鸥", "b"]))[0]


def test_any_name_stays_text_and_a_plot_repeats_exactly():
    def curves():
        return plots.class_curves(RIGHT, ["_$\\x$", "--><script>"], [100, 100])["roc"]

    assert len(curves().axes[0].get_legend().get_texts()) == 2
    assert drawn(curves()) == drawn(curves())
    assert b"<script>" not in drawn(curves())[1]


def test_a_name_that_looks_like_broken_maths_is_drawn_in_the_confusion_matrix():
    assert drawn(plots.confusion(RIGHT, ["$\\frac{$", "b"])) != drawn(
        plots.confusion(RIGHT, ["", "b"])
    )
