"""A stored run's page."""

import json
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import fetch, prony, serving
from support.stored import deployed, record, sampled, store_records, store_run

SUMMARY = "profile_export_aiperf.json"
RECORDS = "profile_export.jsonl"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def url(root):
    with serving(root) as url:
        yield url


@pytest.fixture
def opened(browser, url):
    @contextmanager
    def open_run(name):
        with watched_page(browser, f"{url}#/jobs") as page:
            page.get_by_role("link", name=name, exact=True).click()
            expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
            yield page

    return open_run


def section(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def wake(page):
    """Saves the wait for its next request."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_a_missed_run_shows_what_the_terminal_printed(opened, root, mock):
    flags = "--isl 8 --osl 4 --request-count 6 --goodput request_latency:9999 --slo ttft.p99<1us --gpus 2"
    done = prony(f"profile --url {mock} {flags} --gpu-hour-cost 2 --artifact-dir", root / "missed")
    lines = done.stdout.splitlines()
    with opened("missed") as page:
        figures = section(page, "Figures")
        for label in ("Throughput", "Goodput", "Per GPU", "Cost", "Requests", "Tokens"):
            [said] = [line[12:] for line in lines if line[:12].strip() == label]
            expect(figures.locator(f"dt:text-is('{label}') + dd")).to_have_text(said)
        [cells] = [line.split()[2:] for line in lines if line.startswith("TTFT (ms)")]
        expect(figures.locator("tr", has_text="TTFT (ms)").locator("td")).to_have_text(["TTFT (ms)", *cells])
        expect(page.locator("header .badge").first).to_have_text("Missed")
        expect(section(page, "Outcome").locator(".badge").first).to_have_text("missed")
        expect(section(page, "Findings")).not_to_contain_text("Nothing stands out")
        expect(section(page, "Where the time of a mean request goes")).to_contain_text("Prefill")


def test_the_open_page_notices_what_happens_to_its_files(opened, root):
    folder = store_run(root / "changing", count=40, benchmark_id="0123456789ab")
    whole = (folder / SUMMARY).read_text()
    with opened("changing") as page:
        expect(section(page, "The slowest requests")).to_contain_text("The 20 slowest of 40 requests.")
        (folder / RECORDS).write_text("".join((folder / RECORDS).read_text().splitlines(keepends=True)[:5]))
        expect(page.locator(".notice.bad")).to_contain_text("has 5 of the 40 requests")
        (folder / SUMMARY).write_text(whole[:100])
        wake(page)
        expect(page.get_by_text("can no longer be read")).to_be_visible()
        (folder / SUMMARY).write_text(whole)
        wake(page)
        expect(section(page, "Figures")).to_be_visible()
        shutil.rmtree(folder)
        wake(page)
        expect(page.get_by_text("There is no such job")).to_be_visible()


def test_a_download_that_fails_says_so(opened, root):
    folder = store_run(root / "files", count=5)
    with opened("files") as page:
        with page.expect_download() as saved:
            page.get_by_role("link", name=SUMMARY).click()
        assert saved.value.path().read_bytes() == (folder / SUMMARY).read_bytes()
        page.route(f"**/files/{RECORDS}", lambda route: route.abort())
        page.get_by_role("link", name=RECORDS).click()
        expect(page.get_by_role("alert")).to_contain_text(f"{RECORDS} was not downloaded. The server does not answer")


def test_long_lists_give_their_count_and_lead_to_the_rest(opened, root):
    errors = [{"count": 1, "error_details": {"type": "Error", "message": f"cause {n}"}} for n in range(14)]
    replies = {"checked": 40, "invalid": 10, "tool_calls": 0, "has_target": True}
    replies["problems"] = [{"count": 10, "type": "cut_off", "message": "The call was cut off."}]
    samples = sampled([{"waiting": 2}])
    samples["servers"][0]["name"] = "pod-0"
    summary = {"reply_checks": replies, "valid_reply_rate": {"avg": 75}, "error_summary": errors}
    folder = store_run(root / "long", timeline=samples, deployment=deployed("pod-0", "pod-1"), **summary)
    (folder / "phases").mkdir()
    for number in range(60):
        (folder / "phases" / f"{number:02}.json").write_text("{}")
    with opened("long") as page:
        for title, count, last in (("Errors", "of 14", "cause 13"), ("Downloads", "of 63", "phases/59.json")):
            expect(section(page, title)).to_contain_text(count)
            section(page, title).get_by_role("button", name="Next").click()
            expect(section(page, title)).to_contain_text(last)
        pods = section(page, "The server's pods").locator("td")
        expect(pods).to_have_text(["pod-0", "node-of-pod-0", "2", "pod-1", "node-of-pod-1", "not read"])
        expect(page.locator(".tiles .card", has_text="Valid replies")).to_contain_text("75%")
        expect(section(page, "Figures")).to_contain_text("10 × cut_off: The call was cut off.")


def test_a_session_is_chosen_and_drawn_as_a_tree(opened, root, url):
    records = [record(number, 0, number, number + 10) for number in range(12)]
    records += [record(11, 1, 61, 111, agent=1, error="<b>No.</b>")]
    ended = {"finished": 11, "cut": 0, "failed": 1, "partway": 0}
    summary = {
        "prony_version": "1",
        "sessions": ended,
        "ledger": {"scheduled": 13, "succeeded": 12, "failed": 1, "lost": 0},
    }
    store_records(root / "agents", records, benchmark_id="a" * 12, **summary)
    with opened("agents") as page:
        expect(section(page, "Session 0: 1 request")).to_be_visible()
        section(page, "Sessions").get_by_role("button", name="Next").click()
        page.get_by_role("button", name="Session 11").click()
        page.reload()
        tree = section(page, "Session 11: 2 requests")
        expect(tree.locator("td:first-child")).to_have_text(["main, turn 1", "└ subagent 1, turn 1 failed<b>No.</b>"])
        expect(tree.locator("rect").last).to_have_attribute("x", "50.00%")
        expect(tree.locator("rect").last).to_have_attribute("width", "50.00%")
    listed = json.loads(fetch(f"{url}api/v1/jobs/{'a' * 12}/sessions?limit=5&offset=10"))
    assert ([each["id"] for each in listed["items"]], listed["total"]) == (["10", "11"], 12)
