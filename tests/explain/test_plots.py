from stages.evaluate.plots import confusion_plot
from stages.models.prediction import Prediction


def test_the_confusion_matrix_draws_names_in_other_scripts():
    """The box that stands for a missing letter is the same for all of a script."""

    def plot(name):
        found = Prediction(None, name, 1.0, 0.0, False, [name], [1.0], [name])
        return confusion_plot([found], [[name]], [name, "other"])

    assert plot("红") != plot("鸥")
