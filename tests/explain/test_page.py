import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import pipeline
from stages.explain.report.page import write_report
from tests import tiny

HOSTILE = {
    "blue": "<img src=x onerror=alert(1)>",
    "green": "\"'><script>alert(2)<!-- {{ 7 }}",
    "red": "红 $\\frac{ & %20#?",
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """An offline page, on which any dialog, error or failed request fails the test."""
    page, troubles = browser.new_page(offline=True), []
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("requestfailed", lambda request: troubles.append(request.url))
    yield page
    page.close()
    assert troubles == []


def test_names_stay_text_and_the_report_travels_alone(page, tiny_settings):
    for colour, name in HOSTILE.items():
        for split, seeds in (("train", range(12)), ("test", range(100, 105))):
            Path("photos", split, name).mkdir(parents=True)
            for seed in seeds:
                tiny.draw_photo(colour, seed).save(Path("photos", split, name, f"{name}{seed}.jpg"))
    pipeline.embed("photos", views=1, **tiny_settings)
    run = pipeline.fit_head(epochs=20, batch_size=16)
    pipeline.explain()
    audit = pipeline.audit()
    report = (run / "report").rename("alone").absolute()
    shutil.rmtree(run)

    page.goto((report / "index.html").as_uri())
    assert page.locator("article bdi").all_text_contents() == sorted(HOSTILE.values())
    assert page.locator("script").count() == 1
    assert page.locator(".verdict").inner_text() == audit["verdict"]
    links = page.eval_on_selector_all(
        "img, .cases a", "all => all.map(e => e.getAttribute('src') ?? e.getAttribute('href'))"
    )
    assert links and all((report / link).is_file() for link in links)

    page.fill("#filter", "ONERROR")
    assert page.locator("article:visible bdi").all_text_contents() == [HOSTILE["blue"]]
    assert page.locator("#examples figure:visible b").all_text_contents() == [HOSTILE["blue"]]


def test_a_thousand_classes_are_shown_a_page_at_a_time(page, own_run):
    report = pipeline.explain(own_run()).parent
    contents = json.loads((report / "contents.json").read_bytes())
    contents["classes"] = [contents["classes"][n % 3] | {"name": f"kind_{n}"} for n in range(1000)]
    write_report(report, contents, None)

    page.goto((report / "index.html").as_uri())
    assert page.locator("article:visible").count() == 20
    page.click("#more")
    assert page.locator("article:visible").count() == 100
    page.fill("#filter", "kind 987")
    assert page.locator("article:visible bdi").all_text_contents() == ["kind_987"]
    assert page.locator("#more").is_hidden()
