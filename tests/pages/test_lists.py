"""The first page, the lists of jobs and Ctrl+K."""

import os
import shlex
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from prony_common.live import Live, hold, write_live
from support.browser import watched_page
from support.processes import prony, serving
from support.stored import store_run


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for number in range(1, 13):
        store_run(root / f"run-{number}", count=5, concurrency=number, start_time=f"2026-01-{number:02}T00:00:00")
    store_run(root / "errors", count=5, ledger={"succeeded": 28, "failed": 72})
    for number in range(1, 9):
        (store_run(root / f"cut-{number}", count=5) / "profile_export_aiperf.json").write_text("{")
    descriptors = []
    for number in range(1, 12):
        (work := root / f"asleep-{number}/.run").mkdir(parents=True)
        write_live(work / "live.json", Live(started=datetime(2025, 1, number, tzinfo=UTC), run=f"{number:012}"))
        os.utime(work / "live.json", (1.7e9, 1.7e9))
        descriptors.append(hold(work))
    with serving(root) as url:
        yield url
    for descriptor in descriptors:
        os.close(descriptor)


@pytest.fixture
def page(browser, url):
    with watched_page(browser, url) as page:
        yield page


def test_the_first_page_counts_what_it_cuts_and_leads_to_the_rest(page):
    problems = page.locator(".notice", has_text="8 folders cannot be read")
    problems.get_by_role("button", name="Next").click()
    expect(problems.locator("b")).to_have_text(["cut-6: ", "cut-7: ", "cut-8: "])
    active = page.locator("section", has=page.get_by_role("heading", name="Active jobs"))
    active.get_by_role("button", name="Next").click()
    expect(active.locator("tbody a")).to_have_text(["asleep-1"])
    expect(active.locator("tbody")).to_contain_text("SilentNo news since")
    expect(page.get_by_role("link", name="All 24 jobs")).to_be_visible()


def test_a_run_with_many_errors_is_not_green_and_is_found_from_the_first_page(page):
    expect(page.locator(".tiles .card", has_text="Jobs that passed")).to_contain_text("12of 13")
    page.get_by_role("link", name="1 missed").click()
    expect(page.locator("tbody a")).to_have_text(["errors"])
    expect(page.locator("tbody .badge.bad")).to_have_text(["Missed", "72% failed"])
    expect(page.locator("tbody .badge.good")).to_have_count(0)


def test_ticks_stay_in_the_url_and_a_seventh_is_answered_in_words(page, url):
    page.goto(f"{url}#/jobs?q=run&sort=name&order=asc")
    expect(page.locator("tbody a")).to_have_text([f"run-{number}" for number in range(1, 13)])
    for number in range(1, 8):
        page.get_by_label(f"Compare run-{number}", exact=True).check()
    expect(page.get_by_text("Six at most: untick 1")).to_be_visible()
    expect(page.get_by_role("button", name="Compare 7")).to_be_disabled()
    page.get_by_label("Compare run-7", exact=True).uncheck()
    page.get_by_role("button", name="Compare 6").click()
    expect(page.locator("h1")).to_have_text("Compare")
    page.go_back()
    expect(page.locator("tbody :checked")).to_have_count(6)
    page.get_by_role("button", name="Untick all").click()
    expect(page.locator("tbody :checked")).to_have_count(0)


def test_ctrl_k_opens_the_exact_name_and_leads_to_all_matches(page):
    expect(page.locator("h1")).to_have_text("Dashboard")
    page.keyboard.press("Control+k")
    page.keyboard.type("run-1")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("run-1")
    page.keyboard.press("Control+k")
    page.keyboard.type("run")
    page.get_by_role("option", name="All 12 jobs that match").click()
    expect(page.locator("tbody a")).to_have_count(12)


def test_the_command_on_an_empty_dashboard_makes_a_run_appear(browser, tmp_path, mock):
    (root := tmp_path / "my results").mkdir()
    with serving(root) as url, watched_page(browser, url) as page:
        expect(page.locator("main")).to_contain_text("prony mock-server")
        command = page.locator("code", has_text="prony profile").inner_text().replace("URL", shlex.quote(mock))
        prony(command.removeprefix("prony"), "--request-count", 2, "--osl", 2, cwd=tmp_path)
        expect(page.locator("tbody a")).to_have_text(["first"])
