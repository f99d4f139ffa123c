"""Find a run's exemplars, and write its report."""

from contextlib import ExitStack
from pathlib import Path

from cache.atomic import replacing_folder
from stages.console import note
from stages.devices import choose_device
from stages.explain.analysis import analyse
from stages.explain.report import page
from stages.explain.report.audit import read_audit
from stages.explain.report.cases import cases
from stages.explain.report.contents import contents
from stages.explain.report.gallery import gallery
from stages.explain.report.pictures import Pictures
from stages.explain.sheets import draw_sheets
from stages.explanations.exemplars import Exemplars
from stages.explanations.explanation import Explainer
from stages.explanations.photos import PhotoLoader
from stages.models import folder
from stages.models.network import Network


def explain(
    run: Path, location: str | None, photos: Path | None, evaluation: Path, device: str | None
) -> Path:
    """Write the run's exemplars and its report, and return the report's page."""
    with folder.claim_trained(run), ExitStack() as stack:
        network = Network(run, choose_device(device), fast=True)
        model = network.model
        features = model.open_features(location)
        loader = PhotoLoader(features, photos)
        found = analyse(run, model, features, evaluation)
        report = stack.enter_context(replacing_folder(run / folder.REPORT))
        pictures = Pictures(report)
        record = contents(model, found, features.manifest.about["dataset"])
        new = stack.enter_context(replacing_folder(run / folder.EXEMPLARS))  # DVC expects it.
        if found.index and found.claims is not None:
            draw_sheets(found.index, found.claims, loader, new)
            found.index.save(new, model.checksum)
            n_classes, n_parts = len(model.card.classes), model.head.n_parts
            record |= gallery(Exemplars(new, found.index), n_classes, n_parts, loader, pictures)
        record |= cases(Explainer(network, None), features, found, loader, pictures)
        page.write_report(report, record, read_audit(run, model.checksum))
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
