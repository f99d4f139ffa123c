import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import pipeline
from stages.explain.report import cases
from stages.explain.report.page import add_audit, write_report
from stages.models.grounding import SOURCES
from tests import tiny
from tests.system.test_several_labels import cache as several_labels  # noqa: F401

NAMES = {
    "blue": "=Brewer's_Black-bird",
    "green": "\"'><img src=x onerror=alert(1)><script>alert(2)<!-- {{ 7 }}",
    "red": "红 $\\frac{ & %20#?",
}
N_MISLABELLED = cases.N_AT_FIRST + 2
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """An offline page, on which any dialog, error or missing file fails the test."""
    page, troubles = browser.new_page(offline=True), []
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("requestfailed", lambda r: "ABORTED" in r.failure or troubles.append(r.url))
    yield page
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory, tiny_settings):
    """Its classes have awkward names, and some red test photos are labelled blue."""
    with chdir(tmp_path_factory.mktemp("odd")):
        sets = [(c, c, "train", range(12)) for c in NAMES]
        sets += [(c, c, "test", range(100, 103)) for c in NAMES]
        for colour, label, split, seeds in [
            *sets,
            ("red", "blue", "test", range(200, 200 + N_MISLABELLED)),
        ]:
            folder = Path("photos", split, NAMES[label])
            folder.mkdir(parents=True, exist_ok=True)
            for seed in seeds:
                tiny.draw_photo(colour, seed).save(folder / f"{NAMES[label]}{seed}.jpg")
        pipeline.embed("photos", views=1, **tiny_settings)
        run = pipeline.fit_head(epochs=20, batch_size=16).absolute()
        pipeline.explain(run)
        return run


@pytest.fixture
def run(odd_run, tmp_path):
    return shutil.copytree(odd_run, tmp_path / "run")


def visit(page, report):
    page.goto((report / "index.html").as_uri())


def contents(report):
    return json.loads((report / "contents.json").read_bytes())


def classes(page):
    return page.locator("article:visible h3").all_text_contents()


def assert_pictures_load_and_are_described(page):
    found = page.eval_on_selector_all(
        "img",
        """all => Promise.all(all.map(async image => {
            image.loading = "eager";
            await image.decode();
            return image.alt;
        }))""",
    )
    assert found and all(len(alt.split()) >= 3 for alt in found)


@pytest.mark.parametrize(
    "settings",
    [{}, {"head": "comfe", "recipe": "paper"}, {"head": "pdiscoformer"}, {"head": "linear"}],
    ids=str,
)
def test_every_heads_report_travels_alone_and_agrees_with_evaluate(page, own_run, settings):
    run = own_run(**settings)
    metrics, explains = pipeline.evaluate(run), settings.get("head") != "linear"
    pipeline.explain(run)
    report = (run / "report").rename("alone").absolute()
    shutil.rmtree(run)

    visit(page, report)
    shown = page.locator(".figures dt").all_text_contents()
    for title, key in [("Right", "top1"), ("Unsure", "unsure"), ("Calibration error", "ece")]:
        assert f"{metrics[key]:.1f}%{title}" in shown
    assert ("cannot point" not in page.inner_text("#evidence")) == explains
    page.click("#examples a.pictures")
    assert "Right: labelled" in page.inner_text("dialog")
    assert bool(page.locator("dialog .comparisons img").count()) == explains
    assert_pictures_load_and_are_described(page)


def test_each_of_several_labels_has_its_heatmap_and_its_exemplars(page, several_labels):  # noqa: F811
    run = pipeline.fit_head(several_labels, epochs=20, folds=0)
    report = pipeline.explain(run).parent.absolute()
    record = contents(report)
    id, case = next((id, case) for id, case in record["cases"].items() if len(case["named"]) == 2)
    page.goto(f"{(report / 'index.html').as_uri()}#photo={id}")
    titles = [f"For {record['classes'][label]['name']}" for label in case["named"]]
    assert page.locator("dialog .panels figcaption").all_text_contents() == ["Photo", *titles]

    for channel, strip in zip((2, 1, 0), record["strips"], strict=True):  # Blue, green and red.
        with Image.open(report / strip["file"]) as tiles:
            rgb = np.asarray(tiles, int)
        unshaded = rgb[np.ptp(rgb, axis=-1) > 150]
        assert (unshaded.argmax(-1) == channel).mean() > 0.6


@pytest.mark.parametrize("verdict", ["sound", "shortcut", "unfaithful", "inconclusive"])
def test_every_verdict_is_shown_from_old_audits_and_new(page, run, verdict):
    old = {"verdict": verdict, "findings": [NAMES["green"]], "figures": {"whole": 90.0}}
    old |= {"n_photos": 20, "checksum": contents(run / "report")["checksum"]}
    (run / "audit").mkdir()
    tiny.draw_photo("red", 0).save(run / "audit" / "whole.jpg")
    edits = [
        {"name": n, "caption": f"The {n}", "file": f"audit/{n}.jpg"} for n in ("whole", "lost")
    ]
    new = {"intervals": {"whole": [70, 97]}, "chance": {"whole": 33.3}, "advice": ["Crop it."]}
    for audit in (old, old | new | {"edits": edits}):
        (run / "audit.json").write_text(json.dumps(audit))
        assert add_audit(run)
        visit(page, run / "report")
        assert page.inner_text(".verdict") == verdict
        assert page.inner_text(".findings li") == NAMES["green"]
    shutil.rmtree(run / "audit")
    page.reload()
    assert page.inner_text("#audit tr:last-child").split()[3:] == ["90%", "(70", "to", "97)", "33%"]
    assert page.inner_text(".advice") == "Crop it."
    assert page.locator(".edits figcaption").all_text_contents() == ["The whole"]
    assert_pictures_load_and_are_described(page)


def test_choosing_a_class_shows_all_its_mistakes_and_back_keeps_it(page, run):
    visit(page, run / "report")
    assert classes(page)[0] == NAMES["blue"] and set(classes(page)) == set(NAMES.values())
    assert page.locator("script").count() == 1
    mistakes = page.locator("#mistakes figure:visible")
    assert mistakes.count() == cases.N_AT_FIRST
    assert f"first {cases.N_AT_FIRST} of {N_MISLABELLED}" in page.inner_text("#mistakes .tally")

    page.click("#weakest a")
    assert mistakes.count() == N_MISLABELLED
    for leave in (page.go_back, lambda: page.keyboard.press("Escape")):
        mistakes.last.locator("a").click()
        assert f"Wrong: labelled {NAMES['blue']}" in page.inner_text("dialog")
        leave()
        expect(page).to_have_url((run / "report" / "index.html").as_uri() + "#class=1")
        expect(page.locator("dialog")).to_be_hidden()
    page.click("nav a[href='#mistakes']")
    page.reload()
    assert classes(page) == [NAMES["blue"]]
    page.go_back()
    expect(page.locator("article:visible")).to_have_count(3)


def test_search_forgives_punctuation_and_its_list_is_saved_as_text(page, run):
    visit(page, run / "report")
    page.fill("#search", "heron")
    assert "No class matches “heron”" in page.inner_text("#filter") and classes(page) == []
    for typed in ("brewers blackbird", "BREWER\u2019S BLACK BIRD"):
        page.fill("#search", typed)
        assert classes(page) == [NAMES["blue"]]
    with page.expect_download() as download:
        page.click("#mistakes .save")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {(row["label"], row["answer"]) for row in rows} == {(f"'{NAMES['blue']}", NAMES["red"])}
    assert sorted(row["path"] for row in rows) == [
        f"test/{NAMES['blue']}/{NAMES['blue']}{200 + n}.jpg" for n in range(N_MISLABELLED)
    ]


@pytest.mark.parametrize("screen", [PHONE, {"width": 960, "height": 600}], ids=str)
def test_the_menu_hides_no_heading_and_nothing_runs_off_the_side(page, run, screen):
    page.set_viewport_size(screen)
    visit(page, run / "report")
    for link in page.locator("nav a").all():
        link.click()
        menu = page.locator("nav").bounding_box()
        heading = page.locator(f"{link.get_attribute('href')} h2").bounding_box()
        assert max(0, menu["y"] + menu["height"]) - 1 <= heading["y"] < screen["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


def test_a_long_list_of_classes_says_that_it_is_cut_and_prints_whole(page, run):
    record, n = contents(run / "report"), 300
    record["classes"] = [record["classes"][k % 3] | {"name": f"kind_{k}"} for k in range(n)]
    record |= {"strips": record["strips"] * (n // 3), "worst_first": list(range(n))}
    write_report(run / "report", record, None)

    visit(page, run / "report")
    assert len(classes(page)) == cases.N_AT_FIRST
    assert f"of {n} classes" in page.inner_text("#classes .tally")
    page.emulate_media(media="print")
    assert len(classes(page)) == n
    page.emulate_media(media="screen")
    page.click("#classes .more")
    assert len(classes(page)) == n


def test_mistakes_that_have_no_room_for_pictures_are_still_listed(page, run, monkeypatch):
    for name, value in {"BATCH": 4, "MOST_EXPLAINED": 4, "EXPLAINED_BYTES": 1}.items():
        monkeypatch.setattr(cases, name, value)
    visit(page, pipeline.explain(run).parent)
    page.click("#weakest a")
    assert page.locator("#mistakes figure:visible img:first-child").count() == N_MISLABELLED
    assert page.locator("#mistakes a.pictures").count() == 4
    assert f"only 4 of the {N_MISLABELLED} open" in page.inner_text("#mistakes .lead")


def test_each_source_of_evidence_and_the_clean_class_are_put_in_words(page, run):
    record, said = contents(run / "report"), set()
    for source in (None, *SOURCES):
        changes = {"evidence": source, "clean_class": NAMES["green"]}
        write_report(run / "report", record | changes, None)
        visit(page, run / "report")
        said.add(page.inner_text("#evidence"))
    assert len(said) == 1 + len(SOURCES)
    assert page.inner_text("#clean q") == NAMES["green"]
