"""The dashboard and a report in Firefox: no script fails, and the charts are drawn and can be read."""

import shutil

import pytest

from support.firefox import firefox
from support.processes import PRONY, prony, serving

pytestmark = pytest.mark.skipif(not shutil.which("firefox-esr"), reason="needs Debian's Firefox")
ARROW_RIGHT = "\ue014"
LOADED = "!document.querySelector('main .loading')"
# Firefox gives some SVG elements no size, and a chart that trusts that is drawn as a dot.
CHARTS_FILL_THEIR_BOXES = """((charts) => charts.length > 0 && charts.every((chart) => {
    const drawing = chart.querySelector("svg > g")?.getBoundingClientRect();
    return drawing?.width > 0.7 * chart.clientWidth && drawing.height > 20 && chart.querySelector("path, rect");
}))([...document.querySelectorAll(".chart")].filter((chart) => chart.checkVisibility()))"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, mock):
    root = tmp_path_factory.mktemp("runs")
    prony(f"sweep --url {mock} --isl 20 --osl 5 --concurrency 1,4 --request-count 12 --artifact-dir", root / "curve")
    return root


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(opened):
    yield opened
    opened.open("about:blank")
    errors, opened.errors = opened.errors, []
    assert not errors


def follow_link(tab, selector):
    href = tab.wait_for(f"document.querySelector({selector!r})?.href")
    tab.value("document.querySelector('main').replaceChildren()")
    tab.open(href)
    tab.wait_for(f"document.querySelector('h1') && {LOADED}")


def read_a_value(tab):
    tab.wait_for(CHARTS_FILL_THEIR_BOXES)
    tab.value("document.querySelector('.chart .reader').focus()")
    tab.press(ARROW_RIGHT)
    return tab.wait_for("document.querySelector('.chart .tip:not([hidden]) b')?.textContent")


def test_every_page_opens_and_a_sweep_and_its_run_have_their_charts(tab, root):
    with serving(root) as url:
        tab.open(url)
        for place in range(tab.wait_for("document.querySelectorAll('nav a').length"), 0, -1):
            follow_link(tab, f"nav a:nth-child({place})")
            assert "could not be loaded" not in tab.value("document.body.innerText")
        follow_link(tab, "main a[href^='#/sweeps/']")
        assert read_a_value(tab) == "1"
        follow_link(tab, "main td a[href^='#/jobs/']")
        assert read_a_value(tab)


def test_a_live_run_is_followed(tab, tmp_path, mock, spawn):
    line = f"profile --url {mock} --osl 5 --request-rate 5 --benchmark-duration 600 --artifact-dir {tmp_path / 'soak'}"
    run = spawn([*PRONY, *line.split()])
    with serving(tmp_path) as url:
        tab.open(f"{url}#/jobs")
        follow_link(tab, "main td a")
        outline = "document.querySelector('#live .line')?.getAttribute('d')"
        first = tab.wait_for(outline)
        tab.wait_for(f"{outline} !== {first!r}")
        run.terminate()
        run.wait()
        tab.wait_for("document.querySelector('header .badge')?.textContent === 'Cancelled'")


def test_a_report_has_its_charts(tab, root, tmp_path):
    prony("report", root / "curve", "-o", tmp_path / "report.html")
    tab.open((tmp_path / "report.html").as_uri())
    assert read_a_value(tab) == "1"


def test_an_error_in_a_page_is_seen(tab, tmp_path):
    (tmp_path / "faulty.html").write_text("<script>missing()</script>")
    tab.open((tmp_path / "faulty.html").as_uri())
    tab.wait_for("true")
    assert "missing is not defined" in tab.errors.pop()
