"""A part says when it was read, and never passes an old answer off as new. The tests move the page's clock."""

import json
import os
import re
import signal
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import PRONY, TOKEN, fetch, serving
from support.stored import store_run

ONE_PART = """async (everyMs) => {
    const { View } = (await import("./dashboard.js")).modules["view.js"];
    const { fill, h } = (await import("./dashboard.js")).modules["dom.js"];
    const view = new View(location.hash);
    const draw = ({ words }) => [view.searchBox("Words"), h("p", words)];
    document.querySelector("main").replaceChildren();
    fill(document.querySelector("main"), view.part(() => ["source", view.query], draw, everyMs));
}"""
FIGURES = """async () => {
    const { number, withUnit } = (await import("./dashboard.js")).modules["format.js"];
    const figures = [0, -0, 0.00039, -0.00039, 1.5e-7, 1e-10, 1234.5, NaN].map(number);
    return [figures, withUnit(7 / 86400, "ops"), withUnit(2e-7, "s")];
}"""
HIDE = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    store_run(root / "stored", count=20)
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root) as url:
        yield url


@pytest.fixture
def page(browser, url):
    with watched_page(browser, f"{url}#/jobs") as page:
        page.clock.install()
        page.reload()
        expect(page.get_by_role("link", name="stored")).to_be_visible()
        yield page


class Source:
    """Stands in for a route of the API. With no `reply`, it hangs."""

    def __init__(self, page, every_ms=50, **answer):
        self.reply = {"json": {"words": "All is well", **answer}}
        self.held = []
        page.route("**/api/v1/source*", self._answer)
        page.evaluate(ONE_PART, every_ms)
        expect(page.get_by_text("All is well")).to_be_visible()

    def _answer(self, route):
        if self.reply:
            route.fulfill(**self.reply)
        else:
            self.held.append(route)


def start_server(spawn, root, port=0):
    server = spawn([*PRONY, "serve", root, "--port", port], env=os.environ | {"PRONY_TOKEN": TOKEN})
    return server, server.stdout.readline().split()[-1]


def expect_old(page, reason):
    expect(page.locator(".old > .reading").first).to_contain_text(re.compile(f"Out of date. Read at .*{reason}"))
    expect(page.locator(".old > .stack").first).to_have_css("filter", "grayscale(1)")


def expect_fresh(page):
    expect(page.locator(".old")).to_have_count(0)
    expect(page.locator(".reading", has_text="Read at").first).to_be_visible()


def read_at(page):
    return datetime.fromisoformat(page.locator(".reading time").first.get_attribute("datetime"))


def test_a_server_that_hangs_ends_and_comes_back(browser, root, spawn):
    server, url = start_server(spawn, root)
    with watched_page(browser, f"{url}#/jobs") as page:
        page.clock.install()
        page.reload()
        expect_fresh(page)
        server.send_signal(signal.SIGSTOP)
        page.clock.fast_forward(12_000)
        expect_old(page, "")
        page.clock.fast_forward(30_000)
        expect_old(page, "did not answer within 30 s")
        server.send_signal(signal.SIGCONT)
        page.clock.fast_forward(2000)
        expect_fresh(page)
        server.kill()
        server.wait()
        expect_old(page, "The server does not answer")
        expect(page.get_by_role("link", name="stored")).to_be_visible()
        last = read_at(page)
        start_server(spawn, root, url.rstrip("/").rpartition(":")[2])
        expect_fresh(page)
        assert read_at(page) > last


@pytest.mark.parametrize("status", [424, 500, 503])
def test_a_failing_source_leaves_its_last_answer_marked(page, status):
    source = Source(page)
    good, source.reply = source.reply, {"status": status, "json": {"detail": "The cluster is away."}}
    expect_old(page, "The cluster is away")
    expect(page.get_by_text("All is well")).to_be_visible()
    source.reply = good
    expect_fresh(page)
    source.reply = {"status": 404, "json": {"detail": "It was removed."}}
    expect(page.get_by_text("It was removed")).to_be_visible()
    expect(page.get_by_text("All is well")).to_have_count(0)


@pytest.mark.parametrize("hours", [-5, 5])
def test_the_servers_own_time_of_reading_counts_whatever_the_browsers_clock_says(page, hours):
    def reply(age_s):
        now = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
        answer = {"words": "All is well", "read_at": (now - timedelta(seconds=age_s)).isoformat()}
        return {"json": answer, "headers": {"Date": now.strftime("%a, %d %b %Y %H:%M:%S GMT")}}

    source = Source(page)
    source.reply = reply(600)
    expect_old(page, "nothing newer")
    assert timedelta(minutes=9) < datetime.now(UTC) - read_at(page) < timedelta(minutes=13)
    source.reply = reply(0)
    expect_fresh(page)


def test_a_tab_that_was_asleep_is_old_until_it_has_asked_again(page):
    source = Source(page)
    page.evaluate(HIDE, True)
    source.reply = None
    page.clock.fast_forward(20_000)
    page.evaluate(HIDE, False)
    expect_old(page, "")
    source.reply = {"json": {"words": "Later"}}
    page.evaluate(HIDE, False)
    expect(page.get_by_text("Later")).to_be_visible()
    expect_fresh(page)


def test_a_dated_answer_that_is_asked_for_once_grows_old_too(page):
    source = Source(page, 0, read_at=datetime.now(UTC).isoformat())
    expect_fresh(page)
    page.clock.fast_forward(600_000)
    source.reply = {"json": {"words": "Later"}}
    page.get_by_role("button", name="Read again").click()
    expect(page.get_by_text("Later")).to_be_visible()


def test_a_new_question_never_shows_the_old_ones_answer(page):
    source = Source(page, 0)
    source.reply = None
    with page.expect_request(re.compile(r"q=x$")):
        page.get_by_label("Words").fill("x")
    expect(page.get_by_text("All is well")).to_be_hidden()
    expect(page.get_by_label("Words")).to_be_focused()
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("has not answered yet")).to_be_visible()
    page.clock.fast_forward(300_000)
    expect(page.get_by_text("did not answer within")).to_be_visible()
    expect(page.get_by_text("All is well")).to_have_count(0)
    source.reply = {"json": {"words": "Found"}}
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text("Found")).to_be_visible()


def test_a_refusal_is_in_plain_words_and_has_a_way_on(page, url):
    page.goto(f"{url}#/jobs?offset=many")
    expect(page.get_by_role("alert")).to_contain_text('offset must be a whole number, not "many"')
    page.get_by_role("link", name="Start again").click()
    expect(page.get_by_role("link", name="stored")).to_be_visible()
    page.goto(f"{url}#/jobs/cut%E0%A")
    expect(page.get_by_text("There is no such page")).to_be_visible()
    page.goto(f"{url}#/jobs/none")
    page.get_by_role("link", name="Back to the jobs").click()
    expect(page.get_by_role("link", name="stored")).to_be_visible()


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ("jobs?limit=0", "The value of limit must be 1 or more, not 0."),
        ("jobs?limit=9999", "The value of limit must be 500 or less, not 9999."),
        ("jobs?order=up", "The value of order must be 'asc' or 'desc', not \"up\"."),
        ("jobs?q=" + "x" * 1001, "The value of q is too long. It may have 1000 characters."),
    ],
    ids=["low", "high", "choice", "long"],
)
def test_a_parameter_is_refused_in_plain_words(url, route, words):
    with pytest.raises(HTTPError) as refused:
        fetch(f"{url}api/v1/{route}")
    with refused.value as reply:
        assert json.load(reply)["detail"].startswith(words)


def test_a_wrong_token_locks_nothing_and_signing_in_can_be_cancelled(page):
    dialog = page.get_by_role("dialog", name="Sign in")
    page.locator("#sign").click()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("That token is not known")
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(dialog).to_have_count(0)
    page.reload()
    expect(page.get_by_role("link", name="stored")).to_be_visible()
    page.locator("#sign").click()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#sign")).to_have_text("Sign out (administrator)")
    page.evaluate("sessionStorage.setItem('prony-token /', 'of an earlier server')")
    page.reload()
    expect(page.get_by_role("link", name="stored")).to_be_visible()
    expect(page.locator("#sign")).to_have_text("Sign in")


def test_only_zero_is_shown_as_zero(page):
    figures = ["0", "0", "0.00039", "-0.00039", "1.5e-7", "1e-10", "1,235", "–"]
    assert page.evaluate(FIGURES) == [figures, "8.1e-5/s", "0.0002 ms"]


def test_the_page_says_so_when_its_script_does_not_load(page):
    words = page.get_by_text("script has not loaded")
    page.route("**/dashboard.js", lambda route: route.abort(), times=1)
    page.reload()
    expect(words).to_be_visible()
    page.reload()
    expect(page.get_by_role("link", name="stored")).to_be_visible()
    expect(words).to_have_count(0)
