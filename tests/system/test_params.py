from pathlib import Path

import pytest

from pipeline import PipelineError
from pipeline.params import combine, default_params
from stages.embed.config import EmbedConfig
from stages.fit_head.config import FitConfig


def settings(kind, given):
    if kind is EmbedConfig:
        return EmbedConfig(**combine("embed", given))
    return FitConfig.of(**combine("fit_head", given))


def write(text):
    Path("params.yaml").write_text(text, "utf-8")


def test_a_flag_overrides_the_file_which_overrides_the_default():
    write("embed:\n  views: 7\n  size: 448\n  skip_unreadable: true\n")
    given = {"views": 0, "size": None, "skip_unreadable": False}
    assert settings(EmbedConfig, given) == EmbedConfig(views=0, size="448")


@pytest.mark.parametrize(
    "text",
    ["", "# nothing\n", "embed:\n", "embed: Null\n", "other: [1]\n", default_params()],
    ids=["empty", "comment", "bare section", "null section", "other sections", "from init"],
)
def test_a_file_that_sets_nothing_gives_the_defaults(text):
    write(text)
    assert (settings(EmbedConfig, {}), settings(FitConfig, {})) == (EmbedConfig(), FitConfig())


def test_values_are_read_as_people_type_them():
    write(
        "\ufeffembed: {dataset: 007, root: no, skip-unreadable: Yes, probes: 1_000}\r\n"
        "Fit-Head:\r\n  learning_rate: 1e-3\r\n  Epochs: '010'  # quoted\r\n  parts: None\r\n"
    )
    typed = EmbedConfig(dataset="007", root="no", skip_unreadable=True, probes=1000)
    assert settings(EmbedConfig, {}) == typed
    assert settings(FitConfig, {}) == FitConfig.of(learning_rate=0.001, epochs=10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fit_head:\n  epoch: 3", "'epoch' in params.yaml does not exist"),
        ("fit_heads:\n  epochs: 3", "Spell it `fit_head:`"),
        ("fit_head:\n  epochs: 3\n  epochs: null", "gives epochs twice"),
        ("fit_head:\nepochs: 3", "Indent it under `fit_head:`"),
        ("fit_head:\n  epochs: many", "epochs must be a whole number"),
        ("fit_head:\n  epochs: [3, 4]", "should be one value"),
        ("fit_head:\n  learning_rate: nan", "must be at least 0"),
        ("fit_head:\n  epochs:3", "lines like `name: value`"),
        ("fit_head:\n\tepochs: 3", "not valid YAML"),
        ("- fit_head", "should have sections"),
    ],
)
def test_a_mistake_is_never_ignored(text, message):
    write(text)
    with pytest.raises(PipelineError, match=message):
        settings(FitConfig, {})
