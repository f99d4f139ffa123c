"""The stage's two commands: explain, and audit."""

import shutil
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note
from stages.devices import best_device
from stages.explain.album import Album
from stages.explain.audit.trials import measure
from stages.explain.audit.verdict import LEAST_PHOTOS, Audit
from stages.explain.exemplars import Exemplars
from stages.explain.explanation import Explainer
from stages.explain.network import Network
from stages.explain.report import page
from stages.explain.report.cases import cases
from stages.explain.report.contents import contents
from stages.explain.sheets import draw_sheets
from stages.explain.staging import staged
from stages.explain.survey import survey
from stages.fit_head import folder
from stages.fit_head.model import Model


def explain(run: Path, features: str | None, photos: Path | None) -> Path:
    """Write the run's exemplars and its report, and return the report's page."""
    model = Model.load(run, best_device())
    corpus = model.open_features(features)
    album = Album(corpus, photos)
    with folder.claim(run), staged(run) as new:
        found, exemplars = survey(model, corpus), None
        pictures = new / folder.REPORT / page.PICTURES
        pictures.mkdir(parents=True)
        if found.index and found.claims is not None:
            exemplars = Exemplars(new / folder.EXEMPLARS, found.index)
            draw_sheets(found.index, found.claims, album, pictures)
            shutil.copytree(pictures, exemplars.folder)  # Each folder can then travel alone.
            found.index.save(exemplars.folder, model.checksum)
        record = contents(model, found, album, corpus.manifest.about["dataset"])
        record |= cases(Explainer(model, exemplars), corpus, found, album, pictures)
        page.write_report(new / folder.REPORT, record, Audit.load(run, model.checksum))
    if pruning := record["pruning"]:
        note(
            f"{pruning['n_kept']:,} of {pruning['n_prototypes']:,} prototypes are in use. Accuracy "
            f"is {record['top1']:.2f}% with all of them, and {pruning['top1']:.2f}% with those."
        )
    return run / folder.REPORT / page.PAGE


def audit(run: Path, features: str | None, photos: Path | None, n_photos: int) -> Audit:
    """Write the run's audit, and add it to the report if there is one."""
    if n_photos < LEAST_PHOTOS:
        raise PipelineError(f"--sample must be at least {LEAST_PHOTOS}, not {n_photos}.")
    network = Network(run, best_device())
    corpus = network.model.open_features(features)
    album = Album(corpus, photos)
    with folder.claim(run):
        n_edited, figures = measure(network, corpus, album, n_photos)
        result = Audit.of(figures, n_edited, network.model.checksum)
        result.save(run)
        is_shown = page.add_audit(run / folder.REPORT, result)
    note(f"Wrote {run / folder.AUDIT}" + (", and added it to the report." if is_shown else "."))
    return result
