"""params.yaml: a flag overrides it, and it overrides the defaults."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import yaml

from cache.errors import PipelineError
from stages.embed.config import EmbedConfig
from stages.fit_head.config import FitConfig
from stages.settings import from_text

PARAMS = Path("params.yaml")
SECTIONS: dict[type, str] = {EmbedConfig: "embed", FitConfig: "fit_head"}
UNSET = ("", "~", "null", "none")

Config = TypeVar("Config", EmbedConfig, FitConfig)


def settings(kind: type[Config], given: dict[str, Any]) -> Config:
    """Combine the values in `given` that are not None with params.yaml and the defaults."""
    known = [entry.name for entry in fields(kind)]
    stored = _section(SECTIONS[kind])
    for source, names in ((f"in {PARAMS}", stored), ("given", given)):
        if unknown := [name for name in names if name not in known]:
            raise PipelineError(
                f"The setting {unknown[0]!r} {source} does not exist. {SECTIONS[kind]} has "
                f"{', '.join(known)}."
            )
    values = {name: from_text(kind, name, text) for name, text in stored.items()}
    for name, value in given.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return kind(**values)


def default_params() -> str:
    """Every setting, so that `dvc exp run -S` can reach it."""
    lines = ["# null leaves a setting to its default, which `pipeline COMMAND --help` describes."]
    for kind, section in SECTIONS.items():
        lines += ["", f"{section}:"]
        lines += [f"  {entry.name}: null  # {entry.metadata['help']}" for entry in fields(kind)]
    return "\n".join(lines) + "\n"


def _section(name: str) -> dict[str, str]:
    """Values stay text until their setting's type is known: YAML would take 1e-3 for a word."""
    if not PARAMS.exists():
        return {}
    try:
        everything = yaml.load(PARAMS.read_bytes(), yaml.BaseLoader) or {}
        sections = {key.lower().replace("-", "_"): value for key, value in everything.items()}
        section = {} if sections.get(name, "") in UNSET else sections[name]
        return {
            key.lower().replace("-", "_"): text
            for key, text in section.items()
            if text.lower() not in UNSET
        }
    except yaml.YAMLError as error:
        raise PipelineError(f"{PARAMS} is not valid YAML: {error}") from error
    except AttributeError as error:
        raise PipelineError(
            f"{PARAMS} should have a section `{name}:` of lines like `setting: value`."
        ) from error
