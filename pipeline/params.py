"""params.yaml: a flag overrides it, and it overrides the defaults."""

import os
from dataclasses import fields
from difflib import get_close_matches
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
    stored = _section(SECTIONS[kind], known)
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


def _section(name: str, known: list[str]) -> dict[str, str]:
    """Values stay text until their setting's type is known: YAML would take 1e-3 for a word."""
    if not PARAMS.exists():
        return {}
    try:
        sections = _entries(yaml.compose(PARAMS.read_bytes(), yaml.BaseLoader), "sections")
    except yaml.YAMLError as error:
        raise PipelineError(f"{PARAMS} is not valid YAML: {error}") from error
    if name not in sections and (typos := get_close_matches(name, sections, cutoff=0.85)):
        raise PipelineError(f"{PARAMS} has a section `{typos[0]}:`. Spell it `{name}:`.")
    if name in sections and _is_unset(sections[name]) and (strays := sections.keys() & known):
        raise PipelineError(
            f"{min(strays)} in {PARAMS} is in no section. Indent it under `{name}:`."
        )
    texts = {}
    for key, node in _entries(sections.get(name), f"settings under `{name}:`").items():
        if not isinstance(node, yaml.ScalarNode):
            raise PipelineError(f"{key} in {PARAMS} should be one value, as in `{key}: value`.")
        if not _is_unset(node):
            texts[key] = node.value
    return texts


def _entries(node: yaml.Node | None, what: str) -> dict[str, yaml.Node]:
    """A mapping's entries, under their names as we spell them. YAML would drop a repeated one."""
    if node is None or _is_unset(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise PipelineError(f"{PARAMS} should have {what}, in lines like `name: value`.")
    entries = {}
    for key, value in node.value:
        if (name := str(key.value).lower().replace("-", "_")) in entries:
            raise PipelineError(f"{PARAMS} gives {name} twice. Keep one.")
        entries[name] = value
    return entries


def _is_unset(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value.lower() in UNSET
