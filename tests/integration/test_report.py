"""The HTML report in Chromium, opened from a file."""

import shutil

import pytest
from playwright.sync_api import expect

import prony as api
from support.browser import chromium
from support.processes import prony
from support.stored import sampled, store_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
MARKUP = "</script><img src=x onerror=alert(1)><a href=x>&lt;"
KERNELS = """\
"ID","Process ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","1","copy<AddFunctor>","Duration","ns","3000000"
"0","1","copy<AddFunctor>","Memory Throughput","%","90"
"0","1","copy<AddFunctor>","Compute (SM) Throughput","%","20"
"1","1","multiply","Duration","ns","1000000"
"1","1","multiply","Memory Throughput","%","10"
"1","1","multiply","Compute (SM) Throughput","%","80"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two sweeps that share a point, and a kernel profile."""
    folder = tmp_path_factory.mktemp("report")
    samples = sampled([{"waiting": 9, "running": 4}] * 2, [{"power_w": 400}])
    samples["servers"][0]["name"] = MARKUP
    store_run(folder / "a" / "concurrency_1", concurrency=1, timeline=samples, warnings=[MARKUP])
    store_run(folder / "a" / "concurrency_8", concurrency=8)
    store_run(folder / "b" / "concurrency_1", seed=1, concurrency=1, slowness=1.2)
    store_run(folder / "b" / "concurrency_4", concurrency=4)
    (folder / "kernels.csv").write_text(KERNELS)
    assert prony("report a b kernels.csv -o report.html", cwd=folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    """The page may not throw, log, open a dialog or load anything."""
    url = (folder / "report.html").as_uri()
    events = []
    with browser.new_page(offline=True) as page:
        page.on("request", lambda request: events.append(request.url))
        for kind in ("pageerror", "console", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(url)
        yield page
    assert events == [url]


def box_of(locator):
    expect(locator).to_be_attached()
    return locator.evaluate("(element) => element.getBoundingClientRect().toJSON()")


def centre_of(locator):
    box = box_of(locator)
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def in_view(figure):
    figure.evaluate("(element) => element.scrollIntoView({ block: 'center' })")
    return figure


def label(figure, words):
    return figure.locator("svg").get_by_text(words, exact=True)


def test_every_chart_is_drawn_once_its_section_is_open(page):
    expect(page.locator("details .chart")).to_have_count(0)
    for summary in page.locator("body > details > summary").all():
        summary.click()
    # Two of kernels, two for each sweep, a comparison, three distributions, and four for each run.
    expect(page.locator(".chart:has(path, rect)")).to_have_count(2 + 2 * 2 + 1 + 3 + 4 * 4)
    expect(page.locator(".figure > script")).to_have_count(0)
    for said in ("Requests queue", "No knee", "GPU W"):
        expect(page.locator("body")).to_contain_text(said)


def test_others_text_stays_text(page):
    page.locator("body > details > summary").first.click()
    expect(page.locator(".warning", has_text=MARKUP)).to_be_visible()
    expect(page.get_by_role("button", name=f"running {MARKUP}")).to_be_visible()
    expect(page.locator("img, a")).to_have_count(0)


def test_a_change_has_the_interval_of_the_comparison(page, folder):
    [pair] = api.compare(folder / "a" / "concurrency_1", folder / "b" / "concurrency_1").comparisons
    change = pair.changes[0]
    figure = in_view(page.locator(".beside .chart"))
    zero = centre_of(figure.locator(".zero"))[0]
    x, y = centre_of(figure.locator(".markers").first)
    bar = box_of(figure.locator(".error").first)
    scale = (x - zero) / change.change
    assert [bar["left"], bar["right"]] == pytest.approx(
        [zero + scale * change.low, zero + scale * change.high], abs=0.5
    )
    assert y == pytest.approx(centre_of(label(figure, "p50 TTFT"))[1], abs=1.5)
    page.mouse.move(x, y)
    interval = f"{100 * change.low:.6g} to {100 * change.high:.6g}"
    expect(figure.locator(".tip b")).to_have_text([f"{100 * change.change:.6g}", interval, "p50 TTFT"])


def test_kernels_are_read_out_as_bars_and_on_the_plane(page):
    bars = in_view(page.locator(".chart:has(rect)"))
    bars.get_by_role("button", name="compute-bound").click()
    expect(bars.locator("rect")).to_have_count(1)
    page.mouse.move(*centre_of(bars.locator("rect")))
    expect(bars.locator(".tip b")).to_have_text(["75", "1 copy<AddFunctor>"])
    plane = in_view(page.get_by_role("figure", name="compute, % of the peak"))
    expect(plane.locator(".guide")).to_have_count(4)
    page.mouse.move(*centre_of(plane.locator(".markers").last))
    expect(plane.locator(".tip b")).to_have_text(["90", "20"])


def test_a_drag_zooms_and_a_double_click_goes_back(page):
    figure = in_view(page.get_by_role("figure", name="ITL, ms"))
    middle = centre_of(figure)[1]
    page.mouse.move(centre_of(label(figure, "60"))[0], middle)
    page.mouse.down()
    page.mouse.move(centre_of(label(figure, "100"))[0], middle)
    page.mouse.up()
    expect(label(figure, "40")).to_have_count(0)
    figure.dblclick()
    expect(label(figure, "40")).to_be_visible()


def test_the_charts_follow_the_theme(page):
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        quiet = page.locator("th").first.evaluate("(element) => getComputedStyle(element).color")
        expect(page.locator(".chart text").first).to_have_css("fill", quiet)
