"""A trained head with all that it needs to judge tokens, and its files. See docs/formats.md."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from cache.errors import PipelineError
from cache.format import checksum
from cache.storage import write_atomically
from stages.console import note
from stages.embed.weights import Encoding
from stages.fit_head.corpus import Corpus
from stages.fit_head.folder import MODEL, WEIGHTS
from stages.fit_head.heads import IN_EVIDENCE, Head, Reading, Shape, build_head
from stages.fit_head.novelty import MOST_NOVEL, Bank, describe
from stages.fit_head.recipes import Recipe

FORMAT_VERSION = 1
PENDING = "model.pending.json"  # Stands in for model.json while new weights replace the old.


@dataclass(frozen=True)
class Card:
    """The facts in model.json, beside the recipe and the head's shape."""

    classes: list[str]
    encoding: Encoding
    storage: str
    features: str  # The cache's absolute path or URL.
    features_digest: str  # Of its manifest.
    seed: int
    temperature: float = 1.0
    novelty_threshold: float = MOST_NOVEL
    held_out_top1: float | None = None


class Verdict(NamedTuple):
    reading: Reading
    probabilities: Float[Tensor, "batch class"]  # Calibrated.
    novelty: Float[Tensor, " batch"]  # High for an image unlike the training data.
    unsure: Bool[Tensor, " batch"]


class Model(nn.Module):
    checksum = ""  # Of the weights file, once it is saved or loaded.
    trained_on: Int[Tensor, " image"]  # As `Corpus.marks` gives them.

    def __init__(self, head: Head, bank: Bank, card: Card, trained_on: Tensor) -> None:
        super().__init__()
        self.register_buffer("trained_on", trained_on)
        self.head, self.bank, self.card = head, bank, card

    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Verdict:
        reading = self.head(tokens, cls)
        probabilities = (reading.logits / self.card.temperature).softmax(-1)
        novelty = self.bank(describe(reading), probabilities)
        # A class that means "nothing here" is the one answer that needs no evidence.
        in_evidence = (reading.evidence.amax(1) > IN_EVIDENCE) | self.head.absent[
            probabilities.argmax(1)
        ]
        unsure = ~in_evidence | (novelty > self.card.novelty_threshold)
        return Verdict(reading, probabilities, novelty, unsure)

    def open_features(self, location: str | Path | None = None) -> Corpus:
        """Open the model's own cache, or another, if its tokens are of the kind it learnt from."""
        corpus = Corpus(location or self.card.features)
        ours, theirs = asdict(self.card.encoding), asdict(corpus.encoding)
        for key in ("backbone", "size", "weights", "preprocessing"):
            if ours[key] != theirs[key]:
                raise PipelineError(
                    f"The model needs features made with {key} {ours[key]}, and {corpus.location} "
                    f"has {theirs[key]}. Embed the photos with the model's settings."
                )
        return corpus

    def unseen(self, corpus: Corpus, ids: np.ndarray) -> np.ndarray:
        """Leave out images that the model was trained on, if the cache has changed since."""
        if corpus.manifest.digest == self.card.features_digest:
            return ids
        fresh = ids[~np.isin(corpus.marks(ids), self.trained_on.cpu().numpy())]
        if not len(fresh):
            raise PipelineError(
                f"The model was trained on every image that {corpus.location} holds out. Run "
                "`pipeline fit-head` again, or pass a cache of other photos as --features."
            )
        if len(fresh) < len(ids):
            note(f"Leaving out {len(ids) - len(fresh):,} image(s) that the model was trained on.")
        return fresh

    def save(self, run: Path) -> None:
        """Whenever this is cut short, the folder holds the old model or the new one, whole."""
        weights = safetensors.torch.save({k: v.contiguous() for k, v in self.state_dict().items()})
        self.checksum = checksum(weights)
        record = {
            "format_version": FORMAT_VERSION,
            **asdict(self.card),
            "features_from_run": _from_run(self.card.features, run),
            "shape": self.head.shape._asdict(),
            "recipe": asdict(self.head.recipe),
            "checksum": self.checksum,
        }
        with suppress(PipelineError):  # Finish a save that was cut short, before reusing its name.
            _read(run)[0].replace(run / MODEL)
        write_atomically(run / PENDING, json.dumps(record, indent=1).encode() + b"\n")
        write_atomically(run / WEIGHTS, weights)
        (run / PENDING).replace(run / MODEL)

    @classmethod
    def load(cls, run: Path, device: torch.device) -> Self:
        _, record, weights = _read(run)
        state = safetensors.torch.load(weights)
        with torch.random.fork_rng(devices=[]):
            head = build_head(Recipe(**record.pop("recipe")), Shape(**record.pop("shape")))
        saved, _ = record.pop("checksum"), record.pop("format_version")
        record["encoding"] = Encoding(**record["encoding"])
        nearby = record.pop("features_from_run")
        if nearby and (run / nearby).is_dir():  # The run and its cache may have moved together.
            record["features"] = str((run / nearby).resolve())
        model = cls(head, Bank(state["bank.parts"]), Card(**record), state["trained_on"])
        model.load_state_dict(state)
        model.checksum = saved
        return model.to(device).eval().requires_grad_(False)


def _from_run(features: str, run: Path) -> str | None:
    with suppress(ValueError):  # On another drive.
        return None if "://" in features else os.path.relpath(features, run.resolve())
    return None


def _read(run: Path) -> tuple[Path, dict[str, Any], bytes]:
    """Return the weights, and the JSON file that was written for them."""
    try:
        weights = (run / WEIGHTS).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise PipelineError(f"{run} holds no model. `pipeline fit-head` makes one.") from None
    for path in (run / PENDING, run / MODEL):
        with suppress(FileNotFoundError, KeyError, ValueError):
            record = json.loads(path.read_bytes())
            if record["format_version"] != FORMAT_VERSION:
                raise PipelineError(
                    f"{run} is a model of format version {record['format_version']}, and this "
                    f"release reads version {FORMAT_VERSION}. Upgrade pipeline."
                )
            if record["checksum"] == checksum(weights):
                return path, record, weights
    raise PipelineError(
        f"{run / WEIGHTS} and {MODEL} do not match: one is damaged, missing or from another run. "
        "Copy the run again, or run `pipeline fit-head`."
    )
