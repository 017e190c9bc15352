"""History, the leaderboard, Compare and Schedules, in a browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from prony_common.errors import PronyError
from prony_kube.store import Store
from support.browser import watched_page
from support.histories import (
    answering,
    benchmark_resource,
    keep_scheduled,
    platform,
    ready,
    schedule_resource,
    store_day,
    store_repeats,
)
from support.processes import fetch, serving, until

TOKENS = [331, 333, 330, 334, 333, 333, 332, 200, 325, 198, 201, 199, 196]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    for day, tokens in enumerate(TOKENS, 1):
        config = {"endpoint": {"type": "chat"}, "runtime": dict.fromkeys("abcdef", day >= 10)}
        store_day(root / f"day-{day}", day, tokens, config=config)
    store_day(root / "broken", 0.5, 330, failed=100, config=config | {"runtime": dict.fromkeys("abcdef", False)})
    store_repeats(root / "before", 8.2, [1, 1.03, 0.97], concurrency=8)
    store_repeats(root / "after", 11.2, [2, 2.05, 1.95], concurrency=8)
    for load in range(20, 28):
        store_day(root / f"load-{load}", load / 100, concurrency=load)
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root) as url:
        yield url


def ids_of(url, *names):
    jobs = {job["name"]: job["id"] for job in json.loads(fetch(f"{url}api/v1/jobs"))["items"]}
    return ",".join(jobs[name] for name in names)


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def test_history_marks_the_shift_and_leads_to_every_line_and_setting(browser, url):
    with watched_page(browser, f"{url}#/history") as page:
        row = section(page, "Changes").locator("tbody tr")
        expect(row).to_have_count(1)
        expect(row).to_contain_text(re.compile("day-10.*-40%"))
        expect(row.get_by_text("runtime.f")).to_be_hidden()
        row.get_by_text("and 2 more").click()
        expect(row.get_by_text("runtime.f")).to_be_visible()
        compared = f"#/compare?jobs={ids_of(url, 'day-9', 'day-10')}"
        expect(row.get_by_role("link", name="Compare")).to_have_attribute("href", compared)
        expect(page.locator("tr", has_text="concurrency 8")).to_contain_text("too few runs to tell")
        expect(page.get_by_text("1 to 8 of 10")).to_be_visible()
        page.get_by_role("button", name="Next").click()
        expect(page.locator(".legend button")).to_contain_text(["concurrency 21", "concurrency 20"])


def test_the_leaderboard_states_its_direction_what_it_left_out_and_has_every_rank(browser, url):
    with watched_page(browser, f"{url}#/leaderboard") as page:
        expect(page.locator(".answer")).to_have_text("Token throughput. Higher is better.")
        board = section(page, re.compile("concurrency 4$"))
        expect(board).to_contain_text("Not ranked: 1 run had too many errors.")
        expect(section(page, "concurrency 8").locator("tbody tr")).to_contain_text(["3 repeats"] * 2)
        board.get_by_role("link", name="10 of 13").click()
        expect(page.locator("tbody tr")).to_have_count(13)
        expect(page.locator("tbody tr").last).to_contain_text(re.compile("13. day-13.*2026"))
        page.get_by_label("Metric").select_option("request_count")
        expect(page.locator(".answer")).to_contain_text("Neither more nor less")


def test_sets_of_repeats_are_compared(browser, url):
    with watched_page(browser, f"{url}#/compare") as page:
        for name in ("before", "after"):
            page.get_by_label(f"Add {name}").click()
            expect(page.get_by_label(f"Remove {name}")).to_be_visible()
        expect(page.locator(".answer")).to_contain_text("after is worse than before")
        expect(page.locator("main")).to_contain_text("from the spread between repeats")
        expect(page.locator("tr", has_text="p50 TTFT")).to_contain_text(re.compile(r"% to \+[\d.]+%worse"))


def test_the_page_of_repeats_says_that_it_has_means_and_that_the_client_was_the_limit(browser, tmp_path):
    store_repeats(tmp_path / "set", 1, [1, 1.1], verdict="client-limited")
    with serving(tmp_path) as url, watched_page(browser, f"{url}#/sweeps/{ids_of(url, 'set')}") as page:
        expect(page.locator("header .badge").last).to_have_text("client-limited")
        expect(page.locator(".tiles > *", has_text="Succeeded")).to_contain_text("mean of the repeats")
        expect(section(page, "Runs").get_by_role("link")).to_contain_text(["run_0001", "run_0002"])
        page.locator("main").get_by_role("link", name="Compare").click()
        expect(page.get_by_label("Remove set")).to_be_visible()


def test_no_name_in_the_legend_of_a_trend_is_cut_off_on_a_phone(browser, url):
    with watched_page(browser, url) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        expect(page.locator(".legend button")).to_have_count(8)
        assert page.locator(".legend").evaluate("legend => legend.scrollHeight <= legend.clientHeight")


def test_a_page_beyond_the_end_of_a_list_says_so_and_leads_back(browser, url):
    with watched_page(browser, f"{url}#/jobs?offset=9999") as page:
        expect(page.get_by_text("The list ends before this page")).to_be_visible()
        page.get_by_role("button", name="Previous").click()
        expect(page.get_by_role("link", name="day-13")).to_be_visible()


def test_a_seventh_or_a_deleted_run_is_left_out_and_the_rest_are_compared(browser, url, root):
    seven = ids_of(url, *(f"load-{load}" for load in range(20, 27)))
    with watched_page(browser, f"{url}#/compare?jobs={seven}") as page:
        left_out = page.locator(".notice", has_text="Left out")
        expect(left_out).to_contain_text("load-26 does not fit: at most 6 are compared at a time.")
        expect(section(page, "Figures")).to_contain_text("load-25")
        page.get_by_role("link", name="Put it in place of the last").click()
        expect(section(page, "Figures")).to_contain_text("load-26")
        shutil.move(root / "load-21", root / ".load-21")
        try:
            expect(left_out).to_have_count(0)
            until(lambda: "load-21" not in fetch(f"{url}api/v1/jobs"))
            page.reload()
            expect(left_out).to_contain_text("is not here. It may have been removed.")
            page.get_by_role("link", name="Go on without them").click()
            expect(left_out).to_have_count(0)
            expect(page.get_by_role("link", name="Remove")).to_have_count(5)
        finally:
            shutil.move(root / ".load-21", root / "load-21")


def test_a_schedule_leads_to_its_regression_and_is_not_lost_when_the_cluster_is(browser, tmp_path):
    store = Store(tmp_path)
    keep_scheduled(store, "a", 2, 2, keep_scheduled(store, "a", 1, 1))
    schedule = schedule_resource("a", conditions=ready("Running"), nextScheduleTime="2036-03-06T12:00:00Z")
    ask = answering([schedule], [benchmark_resource(schedule, 3, phase="Queued")])

    async def away(_):
        raise PronyError("The API server does not answer.")

    with platform(store, ask) as url, watched_page(browser, f"{url}#/schedules") as page:
        expect(page.locator("dl")).to_contain_text(re.compile(r"0 2 \* \* \*.*deployment/llm.*2036.*Baselinellm-1"))
        expect(page.locator("tbody tr")).to_contain_text(["Queued", "regressed", "first"])
        page.get_by_role("link", name="llm-2").click()
        expect(section(page, "Baseline")).to_contain_text(re.compile("regressed.*Compared withllm-1.*worse"))
        page.locator("nav").get_by_role("link", name="History").click()
        expect(section(page, "Changes").locator("tbody tr")).to_contain_text(["regressed", "baseline"])
    with platform(store, away) as url, watched_page(browser, f"{url}#/schedules") as page:
        expect(page.locator(".notice")).to_contain_text("does not answer")
        expect(page.locator("dd")).to_have_text(["not read"] * 3)
        expect(page.locator("tbody tr")).to_contain_text(["regressed", "first"])
