"""params.yaml: a flag overrides it, and it overrides the defaults."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from cache.errors import PipelineError
from stages.embed.config import EmbedConfig
from stages.settings import Setting, settings_of

PARAMS = Path("params.yaml")
UNSET = ("", "~", "null", "none")


def settings_in(section: str) -> dict[str, Setting]:
    """Those of `fit_head` come from the heads' own files, so listing them imports PyTorch."""
    if section == "embed":
        return settings_of(EmbedConfig)
    from stages.fit_head.config import fit_settings

    return fit_settings()


def combine(section: str, given: dict[str, Any]) -> dict[str, Any]:
    """The values in `given` that are not None, and those in params.yaml that they leave unset."""
    known = settings_in(section)
    stored = _section(section, list(known))
    for source, names in ((f"in {PARAMS}", stored), ("given", given)):
        if unknown := [name for name in names if name not in known]:
            raise PipelineError(
                f"The setting {unknown[0]!r} {source} does not exist. {section} has "
                f"{', '.join(known)}."
            )
    values = {name: known[name].from_text(text) for name, text in stored.items()}
    for name, value in given.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return values


def default_params() -> str:
    """Every setting, so that `dvc exp run -S` can reach it."""
    lines = ["# null leaves a setting to its default, which `pipeline COMMAND --help` describes."]
    for section in ("embed", "fit_head"):
        lines += ["", f"{section}:"]
        lines += [f"  {name}: null  # {rule.help}" for name, rule in settings_in(section).items()]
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
