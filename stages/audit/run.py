"""Audit a run."""

from pathlib import Path

from cache.errors import PipelineError
from stages.audit.edits import plan_edits
from stages.audit.pictures import save_edits
from stages.audit.record import Audit
from stages.audit.sample import MIN_PHOTOS, take_sample
from stages.audit.trials import answer, count
from stages.console import note
from stages.data.giveaways import recorded_checks
from stages.devices import choose_device
from stages.explanations.photos import PhotoLoader
from stages.models import folder
from stages.models.network import Network


def audit(
    run: Path, location: str | None, photos: Path | None, n_photos: int, device: str | None
) -> Audit:
    """Write the run's audit."""
    if n_photos < MIN_PHOTOS:
        raise PipelineError(f"--sample must be at least {MIN_PHOTOS}, not {n_photos}.")
    with folder.claim_trained(run):
        network = Network(run, choose_device(device), fast=True)
        features = network.model.open_features(location)
        loader = PhotoLoader(features, photos)
        sample = take_sample(network.model, features, n_photos)
        edits = plan_edits(sample)
        trials = count(sample, answer(network, loader, sample, edits))
        pictures = save_edits(run, network, loader, sample, edits)
        checks = recorded_checks(features.images)
        result = Audit.of(trials, checks, pictures, network.model.checksum)
        result.save(run)
    note(f"Wrote {run / folder.AUDIT}.")
    return result
