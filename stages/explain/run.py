"""Find a run's exemplars, and write its report."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from cache.atomic import replacing_folder
from stages.console import note
from stages.devices import choose_device
from stages.explain.analysis import analyse
from stages.explain.report import page
from stages.explain.report.cases import cases
from stages.explain.report.contents import contents
from stages.explain.sheets import draw_sheets
from stages.explanations.exemplars import Exemplars
from stages.explanations.explanation import Explainer
from stages.explanations.photos import PhotoLoader
from stages.models import folder
from stages.models.model import Model


def explain(
    run: Path, location: str | None, photos: Path | None, evaluation: Path, device: str | None
) -> Path:
    """Write the run's exemplars and its report, and return the report's page."""
    with folder.claim_trained(run), ExitStack() as stack:
        model = Model.load(run, choose_device(device))
        features = model.open_features(location)
        loader = PhotoLoader(features, photos)
        found, exemplars = analyse(model, features, evaluation), None
        report = stack.enter_context(replacing_folder(run / folder.REPORT))
        pictures = report / page.PICTURES
        pictures.mkdir()
        if found.index and found.claims is not None:
            new = stack.enter_context(replacing_folder(run / folder.EXEMPLARS))
            draw_sheets(found.index, found.claims, loader, pictures)
            shutil.copytree(pictures, new, dirs_exist_ok=True)  # Each folder can then travel alone.
            found.index.save(new, model.checksum)
            exemplars = Exemplars(new, found.index)
        record = contents(model, found, loader, features.manifest.about["dataset"])
        record |= cases(Explainer(model, exemplars), features, found, loader, pictures)
        page.write_report(report, record, page.read_audit(run, model.checksum))
    if pruning := record["pruning"]:
        note(
            f"{pruning['n_kept']:,} of {pruning['n_prototypes']:,} prototypes are in use. Accuracy "
            f"is {record['top1']:.2f}% with all of them, and {pruning['top1']:.2f}% with those."
        )
    return run / folder.REPORT / page.PAGE


def show_audit(run: Path) -> None:
    """Add the run's audit to its report, if it has one of the same model."""
    with folder.claim(run):
        if page.add_audit(run):
            note(f"Added it to {run / folder.REPORT / page.PAGE}.")
