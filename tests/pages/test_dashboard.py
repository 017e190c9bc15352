"""The dashboard in Chromium, over real runs."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import PRONY, TOKEN, mock_server, prony, serving, summary_in

SCRIPT, MODEL = "<script>alert(1)</script>", "<img src=x onerror=alert(2)><b>m"


@pytest.fixture(scope="module")
def root(tmp_path_factory, mock):
    root = tmp_path_factory.mktemp("runs")
    with mock_server("--step-ms", "60", "--model", MODEL) as slow:
        for name, url in (("quick", mock), (SCRIPT, slow)):
            prony(
                f"profile --url {url} --isl 20 --osl 5 --concurrency 8 --request-count 80 --artifact-dir", root / name
            )
    prony(f"sweep --url {mock} --isl 20 --osl 5 --concurrency 1,4 --request-count 12 --artifact-dir", root / "curve")
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root, "--base-path", "/behind/a/proxy") as url:
        yield url


@pytest.fixture
def page(browser, url):
    with watched_page(browser, url) as page:
        yield page


def go(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text(title)


def test_a_live_run_is_watched_to_its_end_across_a_restart_of_the_server(browser, tmp_path, mock, spawn):
    def start(name, seconds):
        load = f"--url {mock} --osl 5 --concurrency 2 --benchmark-duration {seconds}"
        return spawn([*PRONY, "profile", *load.split(), "--artifact-dir", tmp_path / name])

    with serving(tmp_path) as url:
        port = urlsplit(url).port
    with browser.new_page() as page:
        with serving(tmp_path, port=port):
            page.goto(url)
            expect(page.get_by_text("No runs yet")).to_be_visible()
            run = start("soak", 600)
            with page.expect_websocket() as opened:
                page.get_by_role("link", name="soak").click()
            opened.value.wait_for_event("framereceived")
            expect(page.locator("#live .line").first).to_have_attribute("d", re.compile("L"))
            expect(page.get_by_text(re.compile(r"[1-9]\d* succeeded, 0 failed"))).to_be_visible()
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        with serving(tmp_path, port=port):
            expect(page.get_by_text("Reconnecting")).to_be_hidden()
            run.terminate()
            run.wait()
            expect(page.locator("header .badge").first).to_have_text("Cancelled")
            ledger = page.locator("section", has_text="Verdict and ledger").locator("td")
            expect(ledger).to_have_text([f"{count:,}" for count in summary_in(tmp_path / "soak")["ledger"].values()])
            go(page, "Dashboard")
            start("brief", 6)
            page.get_by_role("link", name="brief").click()
            expect(page.locator("header .badge").first).to_have_text("Completed")
            expect(page.get_by_text("The slowest requests")).to_be_visible()


def test_jobs_are_sorted_and_filtered_and_the_url_keeps_the_view(page):
    go(page, "Jobs")
    rows = page.locator("tbody a")
    expect(rows).to_have_text(["curve", SCRIPT, "quick"])
    page.get_by_role("button", name="Tokens/s").press("Enter")
    expect(rows).to_have_text(["quick", SCRIPT, "curve"])
    page.keyboard.press("Enter")
    expect(rows).to_have_text([SCRIPT, "quick", "curve"])
    page.get_by_role("searchbox").fill("MOCK")
    expect(rows).to_have_text(["quick", "curve"])
    page.get_by_role("button", name="Failed 0").click()
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.go_back()
    page.reload()
    expect(rows).to_have_text(["quick", "curve"])


def test_two_runs_are_compared(page):
    go(page, "Jobs")
    for name in ("quick", SCRIPT):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare 2").click()
    expect(page.locator(".answer")).to_contain_text(SCRIPT)
    expect(page.locator("tr", has_text="p50 latency")).to_contain_text(re.compile(r"% to [+-][\d.,]+%"))
    expect(page.locator("tr", has_text="models.items.name").locator("td")).to_have_text(
        ["models.items.name", "mock", MODEL]
    )
    expect(page.locator(".legend button").nth(1)).to_have_text(SCRIPT)


def test_ctrl_k_leads_to_a_job_whose_name_stays_text_and_to_a_page(page, root):
    expect(page.locator(".legend button", has_text=MODEL)).to_be_attached()
    page.keyboard.press("Control+k")
    page.keyboard.type("<scr")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(SCRIPT)
    expect(page.locator("main .chart:has(path)")).to_have_count(4)
    assert not page.locator("main script, main img").count()
    with page.expect_download() as download:
        page.get_by_role("link", name="profile_export.jsonl").click()
    assert download.value.path().read_bytes() == (root / SCRIPT / "profile_export.jsonl").read_bytes()
    page.keyboard.press("Control+k")
    page.keyboard.type("leader")
    page.keyboard.press("Enter")
    expect(page.locator("section h2")).to_have_count(4)


def test_every_page_shows_something_in_both_themes_and_a_token_is_asked_for(page, url):
    shown = {
        "History": "Changes",
        "Cluster": "No cluster",
        "Profiles": "No profiles",
        "Findings": "No cluster",
        "Sweeps": "sweep of 2 runs",
    }
    for title, words in shown.items():
        go(page, title)
        expect(page.locator("main")).to_contain_text(words)
    page.get_by_role("link", name="curve").click()
    expect(page.locator(".legend button")).to_have_text("Pareto front")
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".chart text").first).to_have_css("fill", "rgb(151, 161, 178)")
    page.goto(f"{url}#/jobs/none")
    expect(page.get_by_text("There is no such job")).to_be_visible()
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})
    go(page, "Jobs")
    for token, words in (("wrong", "That token is not known"), (TOKEN, "quick")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(words)
