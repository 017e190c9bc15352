"""A chart's values can be read with the keys and with a finger, and a phone shows all of a chart and a table."""

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import prony, serving
from support.stored import store_run

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
SHOW = """async (figure) => {
    const { chart } = (await import("./dashboard.js")).modules["chart.js"];
    const { h } = (await import("./dashboard.js")).modules["dom.js"];
    const filler = h("");
    filler.style.height = "2000px";
    document.querySelector("main").replaceChildren(chart(figure, "Test", (id) => (window.picked = id)), filler);
}"""
OUTSIDE = """([selector, frame]) => [...document.querySelectorAll(selector)].filter((element) => {
    const box = element.getBoundingClientRect();
    const { left, right } = element.closest(frame).getBoundingClientRect();
    return element.checkVisibility() && (box.left < left - 1 || box.right > right + 1);
}).map((element) => element.textContent)"""


def trace(name, y, **more):
    return {"name": name, "x": [10, 20, 30], "y": y, "mode": "lines", "line": {"color": "red"}, **more}


LINES = {
    "data": [trace("one", [1, 2, 3], customdata=["a", "b", "c"]), trace("two", [7, None, 9])],
    "layout": {"height": 300, "xaxis": {"title": {"text": "load"}}, "yaxis": {"title": {"text": "speed"}}},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for day in (1, 2):
        store_run(root / f"day-{day}-{'long' * 12}", day, 50, day, start_time=f"2026-01-0{day}T12:00:00")
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root) as url:
        yield url


@pytest.fixture
def page(browser, url):
    with watched_page(browser, url, **PHONE) as page:
        expect(page.locator(".chart .markers").first).to_be_visible()
        yield page


def show(page, figure):
    page.evaluate(SHOW, figure)
    expect(page.locator(".chart text").first).to_be_visible()


def swipe(page, start, end):
    device = page.context.new_cdp_session(page)
    for step in range(9):
        x, y = (one + (other - one) * step / 8 for one, other in zip(start, end, strict=True))
        kind = "touchMove" if step else "touchStart"
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_the_keys_read_each_value_aloud_zoom_and_pick(page):
    show(page, LINES)
    page.locator("main").press("Tab")
    spoken = page.locator("[aria-live]")
    for key, words in (
        ("ArrowRight", "one. load 10. speed 1. Enter opens it"),
        ("ArrowDown", "two. load 10. speed 7"),
        ("ArrowRight", "two. load 30. speed 9"),
        ("ArrowRight", "two. load 30. speed 9"),
        ("Enter", "two. load 30. speed 9"),
        ("ArrowUp", "one. load 30. speed 3. Enter opens it"),
        ("ArrowLeft", "one. load 20. speed 2. Enter opens it"),
    ):
        page.keyboard.press(key)
        expect(spoken).to_have_text(words)
    assert page.evaluate("window.picked") is None
    page.keyboard.press("+")
    expect(page.get_by_role("button", name="Show all")).to_be_visible()
    expect(page.locator(".tip:visible b")).to_have_text(["20", "2"])
    page.keyboard.press("Enter")
    assert page.evaluate("window.picked") == "b"
    page.keyboard.press("Escape")
    expect(page.locator(".tip")).to_be_hidden()


def test_a_finger_reads_values_and_still_scrolls_the_page(page):
    show(page, LINES)
    line = page.locator(".line").first.bounding_box()
    first = (line["x"] + 4, line["y"] + line["height"])
    last = (line["x"] + line["width"] - 4, line["y"])
    page.touchscreen.tap(*first)
    expect(page.locator(".tip:visible b")).to_have_text(["10", "1"])
    swipe(page, first, last)
    expect(page.locator(".tip:visible b")).to_have_text(["30", "3"])
    assert page.evaluate("window.picked") is None
    page.touchscreen.tap(*last)
    page.wait_for_function("() => window.picked === 'c'")
    page.get_by_role("button", name="Zoom in").tap()
    expect(page.locator(".chart svg").get_by_text("10", exact=True)).to_have_count(0)
    swipe(page, last, (last[0], last[1] - 150))
    page.wait_for_function("() => scrollY > 0")


def test_a_reports_chart_is_read_in_the_same_ways(page, root, tmp_path):
    prony("report", next(root.glob("day-1*")), "-o", tmp_path / "report.html")
    with page.context.browser.new_page(**PHONE) as report:
        report.goto((tmp_path / "report.html").as_uri())
        chart = report.get_by_role("figure", name="TTFT, ms")
        expect(chart.locator(".line")).to_be_visible()
        chart.get_by_role("application").press("End")
        expect(chart.locator("[aria-live]")).to_contain_text("percentile 100")
        report.keyboard.press("Escape")
        chart.locator(".line").scroll_into_view_if_needed()
        line = chart.locator(".line").bounding_box()
        report.touchscreen.tap(line["x"] + line["width"] / 2, line["y"] + line["height"] / 2)
        expect(chart.locator(".tip")).to_be_visible()
        assert report.evaluate("document.documentElement.scrollWidth") == 390


def test_long_labels_stay_inside_their_chart_and_the_keys_give_them_whole(page):
    names = [f"{place} {letter * 60}" for place, letter in enumerate("W0i漢")]
    title = {"title": {"text": "A LONG TITLE " * 9}}
    bars = {"type": "bar", "name": "M" * 90, "x": [1e9, 2e9, 3e9, 4e9], "y": names, "marker": {"color": "red"}}
    named = {"tickvals": [10, 20, 30], "ticktext": names[:3]}
    for figure in (
        {"data": [trace("", [1, 2, 3])], "layout": {"height": 300, "xaxis": named, "yaxis": title}},
        {"data": [bars], "layout": {"height": 300, "xaxis": title, "yaxis": {"categoryarray": names[::-1]}}},
    ):
        show(page, figure)
        assert page.evaluate(OUTSIDE, [".chart :is(text, button)", ".chart"]) == []
    for name in names[:2]:
        page.get_by_role("application").press("ArrowDown")
        expect(page.locator(".tip")).to_contain_text(name)


def test_no_figure_is_off_a_phones_screen(page, url):
    run = page.locator("td a").first.get_attribute("href")
    for address in (run, "#/", "#/jobs", "#/leaderboard", "#/history"):
        page.evaluate("document.querySelector('main').replaceChildren()")
        page.goto(url + address)
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate(OUTSIDE, ["main :is(td, .card, .badge, a, button, p)", "html"]) == [], address


def test_the_labels_of_near_points_never_overlap_or_leave_the_chart(page):
    points = {"x": [1, 98, 99, 100], "y": [5] * 4, "text": ["shift one", "shift two", "shift three", "shift four"]}
    marked = trace("one", None, mode="markers+text", marker={"color": "red", "size": 8}) | points
    show(page, LINES | {"data": [marked]})
    labels = page.locator(".chart text", has_text="shift")
    expect(labels).to_have_text(["shift one", "shift two", "shift three"])
    _, above, below = (each.bounding_box() for each in labels.all())
    assert above["y"] + above["height"] <= below["y"]
    assert page.evaluate(OUTSIDE, [".chart text", ".chart"]) == []
