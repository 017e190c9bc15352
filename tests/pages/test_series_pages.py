"""The pages of sweeps, searches and tunings: while they run, and when they are long."""

import json
import os
import re
import shlex
import signal
import sys

import msgspec
from playwright.sync_api import expect

from prony_analysis import sweeps
from support import scripted
from support.browser import watched_page
from support.processes import ROOT, fetch, serving, trials_so_far, until
from support.stored import store_run

PRONY = [sys.executable, "-P", ROOT / "tests/support/prony_on_a_busy_machine.py"]
SEARCH = "--isl 8 --osl 6 --over concurrency --slo latency.p99<600s"
MARKUP = "<img src=x onerror=alert(1)>"


def address_of_the_job(url):
    [job] = until(lambda: json.loads(fetch(f"{url}api/v1/jobs"))["items"], every_s=0.2)
    return f"{url}#/sweeps/{job['id']}"


def test_a_search_shows_its_bracket_while_it_runs_and_after_it_is_killed(browser, tmp_path, spawn):
    folder = tmp_path / "search"

    def answer(request):
        done = trials_so_far(folder)
        if done == 1 and request.turn % 2:
            return scripted.whole("500 Oops", {"error": "oops"})
        return scripted.good(600 if done == 2 else 0.002)

    bracket = "The highest load that passed was a concurrency of 8. The lowest that did not was a concurrency of 32"
    with scripted.serving(answer) as server, serving(tmp_path) as url:
        line = f"search -u {server.url} {SEARCH} --request-count 32 --artifact-dir {folder}"
        search = spawn([*PRONY, *line.split()], start_new_session=True)
        until(lambda: server.requests and trials_so_far(folder) == 2, 90)
        with watched_page(browser, address_of_the_job(url)) as page:
            expect(page.locator(".answer")).to_contain_text(f"The search is running. {bracket}")
            expect(page.locator(".results .badge")).to_have_text(["passed", "failed"])
            page.goto(url)
            expect(page.get_by_text("3 runs so far")).to_be_visible()
            page.go_back()
            os.killpg(search.pid, signal.SIGKILL)
            expect(page.locator(".answer")).to_contain_text(f"The search did not finish. {bracket}")
            page.locator(".results").get_by_role("link", name="32").click()
            expect(page.locator("h1")).to_have_text("search/search_iter_0002")
            expect(page.locator("header .badge").first).to_have_text(re.compile("Missed|Failed"))


def test_a_tuning_is_watched_to_its_winner_and_leads_to_its_search(browser, tmp_path, spawn):
    server = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/tunable_server.py")])
    line = f"tune {SEARCH} --max 1 --request-count 1 --vary mode=good,crashes --artifact-dir results/tuning"
    (tmp_path / "results").mkdir()
    (tmp_path / "hold-good").touch()
    spawn([*PRONY, *line.split(), "--serve", f"{server} {{port}} {{mode}}"], cwd=tmp_path)
    until((tmp_path / "loaded").exists, 90)
    with serving(tmp_path / "results") as url, watched_page(browser, address_of_the_job(url)) as page:
        expect(page.locator(".answer")).to_contain_text(re.compile("The tuning is running, with [01] of 2 settings"))
        (tmp_path / "hold-good").unlink()
        expect(page.locator("header .badge").first).to_have_text("Completed", timeout=90_000)
        expect(page.locator(".answer")).to_contain_text("The best is mode=good")
        expect(page.locator(".results .badge")).to_have_text(["best", "failed"])
        expect(page.get_by_text("no such GPU")).to_be_visible()
        page.get_by_role("link", name="mode=good").click()
        expect(page.locator(".results h2")).to_have_text("Trials")


def test_a_long_table_is_paged_and_its_names_stay_text(browser, tmp_path):
    folder = tmp_path / "sweep"
    summary = json.loads((store_run(folder / "1", count=10) / "profile_export_aiperf.json").read_text())
    points = [
        sweeps.point_of(str(load), {"variant": MARKUP, "concurrency": load}, {"": summary}, []) for load in range(1, 61)
    ]
    (folder / "sweep.json").write_bytes(msgspec.json.encode(sweeps.conclude("", points, "concurrency")))
    (folder / "series_state.json").write_text("{}")
    with serving(tmp_path) as url, watched_page(browser, address_of_the_job(url)) as page:
        rows = page.locator(".results tbody tr")
        expect(rows).to_have_count(50)
        page.locator(".results").get_by_role("button", name="Next").click()
        expect(rows).to_have_count(10)
        expect(rows.last.locator("td").nth(1)).to_have_text("60")
        expect(page.locator(".legend button").last).to_have_text(f"variant {MARKUP}")
