"""Audit a run."""

from pathlib import Path

from cache.errors import PipelineError
from stages.audit.trials import measure
from stages.audit.verdict import MIN_PHOTOS, Audit
from stages.console import note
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
        network = Network(run, choose_device(device))
        features = network.model.open_features(location)
        loader = PhotoLoader(features, photos)
        n_edited, figures = measure(network, features, loader, n_photos)
        result = Audit.of(figures, n_edited, network.model.checksum)
        result.save(run)
    note(f"Wrote {run / folder.AUDIT}.")
    return result
