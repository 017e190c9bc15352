"""A redraw, Back and a reload keep what the user has done on a page."""

import random

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import serving
from support.stored import store_run

# Each round has another figure in every piece, and odd rounds have a notice and a trace more, ahead of the rest.
BUSY_PAGE = """async () => {
    const { View } = (await import("./dashboard.js")).modules["view.js"];
    const { chart } = (await import("./dashboard.js")).modules["chart.js"];
    const { card, fill, h, notice, table } = (await import("./dashboard.js")).modules["dom.js"];
    const view = new View(location.hash);
    const trace = (name, top) => ({ name, x: [0, 50, 100], y: [1, 2, top], mode: "lines", line: { color: "red" } });
    const draw = ({ round }) => [
        round % 2 > 0 && notice("warn", "Odd"),
        round % 2 > 0 && card("Only sometimes", h("input")),
        card(`Round ${round}`,
            h("p", { id: "fixed" }, "These words stay"),
            h("input", { "aria-label": "Note" }),
            h("input", { type: "checkbox", "aria-label": "Tick" }),
            view.select("Size", "size", ["small", "large"], "small"),
            h("button", { onclick: () => (window.clicked = round) }, `Press ${round}`),
            h("details", h("summary", "More"), `Inside ${round}`)),
        card("Wide", table([["Name", () => "x".repeat(400)], ["Round", () => round]], [1])),
        card("Curve", chart({
            data: [round % 2 > 0 && trace("new", 3), trace("one", round), trace("two", 4)].filter(Boolean),
            layout: { height: 300 },
        })),
        round < 9 && card("Inner", view.part(() => "inner", ({ words }) => h("p", `${words} in round ${round}`), 50)),
    ];
    document.querySelector("main").replaceChildren();
    fill(document.querySelector("main"), view.part(() => "rounds", draw, 50));
}"""
MERGES = """async (trees) => {
    const { fill, h } = (await import("./dashboard.js")).modules["dom.js"];
    const build = (tree) => (tree.tag ? h(tree.tag, tree.attributes, tree.children.map(build)) : tree);
    const shown = document.body.appendChild(h(""));
    return trees.filter((tree) => !fill(shown, tree.map(build)).isEqualNode(h("", tree.map(build))));
}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for day in range(1, 26):
        store_run(root / f"day-{day}", day, 20, start_time=f"2026-01-{day:02}T12:00:00")
    with serving(root) as url:
        yield url


@pytest.fixture
def page(browser, url):
    with watched_page(browser, f"{url}#/jobs") as page:
        expect(page.get_by_role("link", name="day-25")).to_be_visible()
        yield page


class Rounds:
    def __init__(self, page):
        self.page = page
        self.round = 2
        self.asked = []
        page.route("**/api/v1/rounds", lambda route: self._answer(route, "rounds", {"round": self.round}))
        page.route("**/api/v1/inner", lambda route: self._answer(route, "inner", {"words": "Nested"}))
        page.evaluate(BUSY_PAGE)
        expect(page.get_by_text("Nested in round 2")).to_be_visible()

    def _answer(self, route, name, answer):
        self.asked.append(name)
        route.fulfill(json=answer)

    def go_to(self, *rounds):
        for self.round in rounds:
            expect(self.page.get_by_role("heading", name=f"Round {self.round}")).to_be_visible()

    def wait_for_requests(self, count):
        for _ in range(count):
            self.page.wait_for_event("response", lambda response: response.url.endswith("rounds"))


def zoom_in(chart):
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    height = box["y"] + box["height"] / 2
    mouse = chart.page.mouse
    mouse.move(box["x"] + 0.4 * box["width"], height)
    mouse.down()
    mouse.move(box["x"] + 0.7 * box["width"], height)
    mouse.up()
    mouse.move(0, 0)
    expect(chart.get_by_role("button", name="Show all")).to_be_visible()


def test_a_redraw_keeps_all_that_the_user_has_done(page):
    page.set_viewport_size({"width": 900, "height": 500})
    rounds = Rounds(page)
    page.get_by_text("More").click()
    page.get_by_label("Tick").check()
    page.locator(".scroll").evaluate("(element) => (element.scrollLeft = 200)")
    page.get_by_role("button", name="two").click()
    zoom_in(page.get_by_role("figure"))
    note = page.get_by_label("Note")
    note.fill("ac")
    note.press("ArrowLeft")
    page.evaluate("scrollTo(0, 150)")
    rounds.go_to(3, 4, 5, 6)
    assert page.evaluate("scrollY") == 150
    page.keyboard.type("b")
    expect(note).to_have_value("abc")
    expect(page.get_by_text("Inside 6")).to_be_visible()
    expect(page.get_by_label("Tick")).to_be_checked()
    assert page.locator(".scroll").evaluate("(element) => element.scrollLeft") == 200
    rounds.go_to(7)
    expect(page.locator(".legend [aria-pressed=true]")).to_have_text(["new", "one"])
    expect(page.locator(".line")).to_have_count(2)
    expect(page.get_by_role("figure").get_by_text("100", exact=True)).to_have_count(0)


def test_a_selection_an_open_menu_and_a_click_go_on_through_a_redraw(page):
    rounds = Rounds(page)
    page.locator("#fixed").select_text()
    rounds.go_to(3, 4)
    assert page.evaluate("getSelection().toString().trim()") == "These words stay"
    page.get_by_role("button", name="Press 4").hover()
    page.mouse.down()
    rounds.go_to(6)
    page.mouse.up()
    assert page.evaluate("window.clicked") == 6
    page.get_by_label("Size").click()
    rounds.go_to(8)
    expect(page.locator("select:open")).to_have_count(1)


def test_an_inner_part_outlives_its_parents_redraws_and_stops_when_it_goes(page):
    rounds = Rounds(page)
    page.get_by_text("Nested").evaluate("(element) => (window.inner = element)")
    rounds.go_to(3, 4)
    expect(page.get_by_text("Nested in round 4")).to_be_visible()
    assert page.evaluate("window.inner.isConnected")
    rounds.go_to(10)
    rounds.wait_for_requests(3)
    rounds.asked.clear()
    rounds.wait_for_requests(4)
    assert set(rounds.asked) == {"rounds"}


def test_any_tree_is_merged_into_any_other(page):
    dice = random.Random(1)

    def node(depth):
        if not depth or dice.random() < 0.3:
            return dice.choice("abc")
        attributes = {name: dice.choice("xyz") for name in ("id", "title", "name") if dice.random() < 0.25}
        return {
            "tag": dice.choice(["p", "h2", "div.one", "div.one.two"]),
            "attributes": attributes,
            "children": nodes(depth - 1),
        }

    def nodes(depth):
        return [node(depth) for _ in range(dice.randrange(5))]

    assert page.evaluate(MERGES, [nodes(3) for _ in range(300)]) == []


def test_back_forward_and_a_reload_return_to_the_same_place(page):
    page.set_viewport_size({"width": 700, "height": 500})
    link = page.get_by_role("link", name="day-3", exact=True)
    link.focus()
    page.locator(".scroll").evaluate("(element) => (element.scrollLeft = 30)")
    in_list = page.evaluate("scrollY")
    link.press("Enter")
    chart = page.get_by_role("figure", name="TTFT, ms")
    expect(chart).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate("scrollY") == 0
    page.locator("summary").first.click()
    zoom_in(chart)
    labels = chart.locator("text").all_text_contents()
    in_run = page.evaluate("scrollY")
    assert min(in_list, in_run) > 0
    page.go_back()
    expect(link).to_be_focused()
    page.wait_for_function("(y) => scrollY === y", arg=in_list)
    assert page.locator(".scroll").evaluate("(element) => element.scrollLeft") == 30
    for move in (page.go_forward, page.reload):
        move()
        expect(chart.locator("text")).to_have_text(labels)
        expect(page.locator("details").first).to_have_attribute("open", "")
        page.wait_for_function("(y) => scrollY === y", arg=in_run)
