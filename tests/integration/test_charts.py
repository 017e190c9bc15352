"""The dashboard's charts in Chromium: what is drawn agrees with the axes, and with the stored values."""

import json
import random
import shutil

import pytest
from playwright.sync_api import expect

from support.browser import chromium, watched_page
from support.processes import serving
from support.stored import store_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
SHOW = """async (figure) => {
    const { chart } = (await import("./dashboard.js")).modules["chart.js"];
    document.querySelector("main").replaceChildren(chart(figure));
}"""
TICKS = """async (cases) => {
    const { Axis } = (await import("./dashboard.js")).modules["chart/axis.js"];
    return cases.map(([type, values]) => new Axis({ type }, values, 0.05).ticks(6));
}"""
CENTRE = """(element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
}"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for day in (1, 2):
        store_run(root / f"day-{day}", day, 50, day, start_time=f"2026-01-0{day}T12:00:00")
    return root


@pytest.fixture(scope="module")
def opened(root):
    with serving(root) as url, chromium() as browser:
        yield browser, url


@pytest.fixture
def page(opened):
    with watched_page(*opened) as page:
        expect(page.locator(".chart .markers")).to_be_visible()
        yield page


def trace(name, x, y, mode):
    return {"name": name, "x": x, "y": y, "mode": mode, "line": {"color": "red"}, "marker": {"color": "red", "size": 6}}


def centre_of_label(page, words):
    return page.locator(".chart > svg").get_by_text(words, exact=True).evaluate(CENTRE)


def settled_box(mark):
    expect(mark.page.locator(".loading")).to_have_count(0)
    mark.evaluate("(element) => element.scrollIntoView({ block: 'center' })")
    return mark.bounding_box()


@pytest.mark.parametrize("across", [{}, {"type": "log", "tickvals": [1, 8, 10]}])
def test_a_point_lies_where_the_axes_name_its_values(page, across):
    data = [trace("one", [8], [300], "markers"), trace("", [1, 10], [100, 500], "lines")]
    page.evaluate(SHOW, {"data": data, "layout": {"height": 400, "xaxis": across}})
    place = [centre_of_label(page, "8")[0], centre_of_label(page, "300")[1]]
    assert page.locator(".markers").evaluate(CENTRE) == pytest.approx(place, abs=1.5)
    page.get_by_role("button", name="one").press("Enter")
    expect(page.locator(".markers")).to_have_count(0)


def test_a_line_breaks_at_a_gap_and_a_drag_zooms(page):
    data = [trace("", [0, 10, None, 30, 40], [7000, 1000, None, 200, 300], "lines")]
    page.evaluate(SHOW, {"data": data, "layout": {"height": 400}})
    assert page.locator(".line").get_attribute("d").count("M") == 2
    (start, foot), (end, _) = centre_of_label(page, "20"), centre_of_label(page, "40")
    page.mouse.move(end + 2, foot - 100)
    page.mouse.down()
    page.mouse.move(start, foot - 100)
    page.mouse.up()
    expect(page.locator(".chart").get_by_text("7,000")).to_have_count(0)
    page.mouse.move(centre_of_label(page, "30")[0], centre_of_label(page, "200")[1])
    expect(page.locator(".tip b")).to_have_text(["30", "200"])
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".chart").get_by_text("7,000")).to_be_visible()


def test_a_box_zooms_both_axes_and_a_drag_with_shift_moves_them(page):
    data = [trace("", [0, 22, 26, 100], [0, 310, 900, 1000], "markers")]
    page.evaluate(SHOW, {"data": data, "layout": {"height": 400}})
    page.mouse.move(centre_of_label(page, "20")[0], centre_of_label(page, "400")[1])
    page.mouse.down()
    page.mouse.move(centre_of_label(page, "30")[0], centre_of_label(page, "200")[1])
    page.mouse.up()
    expect(page.locator(".chart").get_by_text("800")).to_have_count(0)
    page.mouse.move(centre_of_label(page, "22")[0], centre_of_label(page, "300")[1])
    expect(page.locator(".tip:visible b")).to_have_text(["22", "310"])
    goal = [centre_of_label(page, "27")[0], centre_of_label(page, "250")[1]]
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(*goal, steps=3)
    page.mouse.up()
    assert [centre_of_label(page, "22")[0], centre_of_label(page, "300")[1]] == pytest.approx(goal, abs=1.5)


def test_a_line_stays_in_view_when_zoomed_between_two_of_its_points(page):
    page.evaluate(SHOW, {"data": [trace("", [0, 100], [500, 700], "lines")], "layout": {"height": 400}})
    height = centre_of_label(page, "600")[1]
    page.mouse.move(centre_of_label(page, "40")[0], height)
    page.mouse.down()
    page.mouse.move(centre_of_label(page, "60")[0], height)
    page.mouse.up()
    expect(page.get_by_role("button", name="Show all")).to_be_visible()
    expect(page.locator(".chart").get_by_text("600")).to_be_visible()


def test_a_double_click_on_a_name_shows_it_alone_and_then_all_again(page):
    data = [trace(name, [1, 2], [1, 2], "lines") for name in ("one", "two", "three")]
    page.evaluate(SHOW, {"data": data, "layout": {"height": 400}})
    page.get_by_role("button", name="two").dblclick()
    expect(page.locator(".chart").get_by_role("button", pressed=True)).to_have_text(["two"])
    expect(page.locator(".line")).to_have_count(1)
    page.get_by_role("button", name="two").dblclick()
    expect(page.locator(".line")).to_have_count(3)


def test_a_runs_point_leads_to_its_page_whose_chart_reads_out_its_slowest_request(page, root):
    box = settled_box(page.locator(".chart .markers"))
    page.mouse.click(box["x"] + box["width"], box["y"] + box["height"])
    expect(page.locator("h1")).to_have_text("day-2")
    box = settled_box(page.get_by_role("figure", name="TTFT, ms").locator(".line"))
    page.mouse.move(box["x"] + box["width"] + 3, box["y"] - 3)
    records = map(json.loads, (root / "day-2" / "profile_export.jsonl").read_text().splitlines())
    slowest = max(each["metrics"]["time_to_first_token"]["value"] for each in records)
    expect(page.locator(".tip:visible b")).to_have_text(["100", f"{slowest:.6g}"])


def test_any_span_gets_a_few_distinct_labels_and_days_begin_at_midnight(opened):
    dice, (browser, url) = random.Random(1), opened
    cases = [["linear", values] for values in ([], [0], [5], [None, -3], [1e-9, 2e-9])]
    for _ in range(200):
        low, span = dice.uniform(-1, 1) * 10 ** dice.randint(-3, 6), 10 ** dice.uniform(-3, 9)
        start = dice.uniform(1.7e12, 1.8e12)
        cases += [["linear", [low, low + span]], ["date", [start, start + 10 ** dice.uniform(3.5, 11.5)]]]
    with browser.new_page(timezone_id="Europe/Berlin") as page:
        page.goto(url)
        for (kind, _), ticks in zip(cases, page.evaluate(TICKS, cases), strict=True):
            assert 2 <= len({words for _, words in ticks}) == len(ticks) <= 7
            if kind == "linear":
                assert [float(words.replace(",", "")) for _, words in ticks] == pytest.approx([at for at, _ in ticks])
            elif ":" not in ticks[0][1]:
                assert {at / 3.6e6 % 24 for at, _ in ticks} <= {22, 23}
