"""Predicted against measured curves, in the dashboard and in the report."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import Expect

from prony._output.report import render
from prony_prediction.server_model import save_model
from prony_results.dashboard.slow_work import TIME_LIMIT_S
from support.browser import watched_page
from support.curves import MODEL, store_sweep
from support.fixtures import json_of
from support.processes import serving

# The dashboard simulates at a low priority, so on a busy machine it may need all of its time.
expect = Expect()
expect.set_options(timeout=1000 * TIME_LIMIT_S)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    store_sweep(root / "<b>fit", "rate", [5, 10], MODEL)
    store_sweep(root / "sweep", "concurrency", [1, 2])
    save_model(replace(MODEL, checks=[]), root / "untested.json")
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root) as url:
        yield url


def expect_the_answer_of_its_command(page):
    expect(page.locator(".curves code")).to_be_visible()
    printed = json_of(page.locator(".curves code").inner_text().removeprefix("prony "))
    expect(page.locator(".predicted")).to_contain_text(printed["sentence"])


def test_the_controls_work_by_keyboard_and_live_in_the_url(browser, url):
    with watched_page(browser, f"{url}#/predictions") as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.get_by_role("link", name="<b>fit/server_model.json").click()
        expect(page.get_by_role("heading", name="Predicted, not measured: m on 1 replica, at 10 req/s")).to_be_visible()
        expect(page.locator(".curves .chart")).to_have_count(4)
        expect(page.locator(".curves")).to_contain_text("Tested: median errors on load that was not fitted: p50 ITL 2%")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.get_by_role("slider").press("End")
        expect(page.locator(".predicted")).to_contain_text("At 22 req/s on 1 replica, the server is overloaded")
        expect(page.get_by_role("slider")).to_be_focused()
        page.get_by_label("Replicas").fill("2")
        page.keyboard.press("Enter")
        expect(page.locator(".curves")).to_contain_text("Utilization: 55% of the most that it completes, 40 req/s")
        expect(page).to_have_url(re.compile("load=22&replicas=2"))
        page.reload()
        expect(page.locator(".curves")).to_contain_text("No run of this workload was measured on this number")
        expect_the_answer_of_its_command(page)
        page.go_back()
        page.get_by_role("link", name="<b>fit/rate_5").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("<b>fit/rate_5")


def test_a_sweep_without_a_model_offers_a_fit_and_the_saved_models(browser, url):
    with watched_page(browser, f"{url}#/sweeps") as page:
        page.get_by_role("link", name="sweep", exact=True).click()
        page.locator("main").get_by_role("link", name="Predictions").click()
        page.get_by_role("link", name="untested.json").click()
        expect(page.locator(".predicted")).to_contain_text("Do not rely on this: the model was not tested.")
        page.go_back()
        page.get_by_role("button", name="Fit a model to its 2 runs").click()
        expect(page.locator(".curves code")).to_contain_text("--save model.json && prony predict model.json")


def test_a_report_chooses_among_its_stored_loads_and_replicas(browser, root, tmp_path, monkeypatch):
    monkeypatch.setattr("prony_prediction.traffic.STEADY_REQUESTS", 64)
    (file := tmp_path / "report.html").write_text(render([root / "<b>fit"]))
    with watched_page(browser, file.as_uri()) as page:
        expect(page.get_by_label("Replicas").locator("option")).to_have_text(["1", "2", "4"])
        page.get_by_label("Replicas").select_option("4")
        page.get_by_role("slider").press("End")
        page.keyboard.press("ArrowLeft")
        page.reload()
        expect(page.locator(".predicted")).to_contain_text("At 76 req/s on 4 replicas")
        expect_the_answer_of_its_command(page)
        page.get_by_label("Replicas").select_option("1")
        page.locator(".curves").get_by_role("link", name="rate_10").click()
        expect(page.locator("details:target > summary")).to_contain_text("rate_10")
