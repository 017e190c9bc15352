"""The terminal, the API, the page and the report say the same of runs, sweeps, searches and tunings of many shapes.

What the terminal printed is the measure, so no figure is expected here, and none depends on the machine's speed.
"""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from support import scripted
from support.browser import watched_page
from support.printed import Printed, plain, read_printed, row_key
from support.processes import ROOT, fetch, prony, serving, trials_so_far, until

pytestmark = pytest.mark.timeout(900)

PRONY = [sys.executable, "-P", str(ROOT / "tests/support/prony_on_a_busy_machine.py")]
TUNABLE = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/tunable_server.py")])
FEW = "--isl 16 --osl 6 --request-count 12"
COSTS = "--gpus 2 --gpu-hour-cost 3"
MET = "latency.p99<600s"
MISSED = "ttft.p50<0.001ms"
SEARCH = f"search {FEW} --over concurrency --max 9 --slo {MET}"
PHASES = {"phases": [{"name": "low", "concurrency": 1, "requests": 6}, {"name": "high", "rate": 50, "requests": 12}]}
# Each has its outcome, its server and its command.
SHAPES = {
    "run": ("passed", "mock", f"profile {FEW} --concurrency 3 --slo {MET} --goodput request_latency:60000 {COSTS}"),
    "run that misses": ("missed", "mock", f"profile {FEW} --slo {MET},{MISSED}"),
    "run with errors": ("missed", "half", f"profile {FEW}"),
    "run that fails": ("failed", "none", f"profile {FEW}"),
    "run of phases": ("passed", "mock", "profile --isl 16 --osl 6 -f phases.json"),
    "run of sessions": ("passed", "mock", f"profile {FEW} --concurrency 2 --conversation-turn-mean 3"),
    "run that is stopped": ("interrupted", "hanging", f"profile {FEW}"),
    "repeats": ("passed", "mock", f"profile {FEW} --repeats 2"),
    "variants": ("passed", "mock", "sweep --concurrency 1,4 --variant a:isl=8,osl=4 --variant b:isl=300,osl=6"),
    "two loads": ("passed", "mock", f"sweep {FEW} --vary request-rate=100,400 --concurrency 2,8 --slo {MET} {COSTS}"),
    "lengths": ("missed", "mock", f"sweep --isl 8,64 --osl 6 --request-count 6 --repeats 2 --slo {MISSED}"),
    "sweep that fails": ("failed", "weakening", f"sweep {FEW} --concurrency 1,2,4,8"),
    "sweep that is stopped": ("interrupted", "hanging later", f"sweep {FEW} --concurrency 1,2,4,8"),
    "sweep that is resumed": ("passed", "hanging once", f"sweep {FEW} --concurrency 1,2,4 --slo {MET}"),
    "search": ("passed", "limited", f"{SEARCH} {COSTS}"),
    "search with no answer": ("missed", "mock", f"search {FEW} --slo {MISSED}"),
    "search that is stopped": ("interrupted", "limited and hanging", SEARCH),
    "tuning": (
        "passed",
        None,
        f"tune --serve {shlex.quote(TUNABLE + ' {port} {mode}')} --vary mode=good,crashes,weak,other {COSTS} "
        f"--slo {MET} --over concurrency --max 1 --request-count 1 --isl 4 --osl 8",
    ),
}
STATES = {"passed": "Completed", "missed": "Missed", "failed": "Failed", "interrupted": "Cancelled"}
BAD = scripted.whole("500 Oops", {"error": "oops"})
HANG = "hang"
ROWS_OF_A_PAGE = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"


class Made(NamedTuple):
    exit_code: int
    printed: Printed


class Shown(NamedTuple):
    rows: list[list[str]]
    text: str


def script_of(server, folder):
    """Whether a request succeeds, by its turn. Of a search's trials, the second fails."""

    def limited(turn):
        return turn % 2 or trials_so_far(folder) != 1

    return {
        "half": lambda turn: turn % 2,
        "none": lambda _: False,
        "hanging": lambda turn: turn < 5 or HANG,
        "weakening": lambda turn: turn < 24 or (turn < 36 and turn % 2),
        "hanging later": lambda turn: turn < 26 or HANG,
        "hanging once": lambda turn: turn != 15 or HANG,
        "limited": limited,
        "limited and hanging": lambda turn: HANG if trials_so_far(folder) == 2 else limited(turn),
    }[server]


def make(root, name, mock):
    _, server, line = SHAPES[name]
    command = [*PRONY, *shlex.split(line), "--artifact-dir", f"results/{name}"]
    hung = []

    def answer(request):
        step = script_of(server, root / "results" / name)(request.turn)
        if step == HANG:
            hung.append(request)
            return scripted.good(600)
        return scripted.good(0.002) if step else BAD

    with ExitStack() as stack:
        if server:
            command += ["-u", mock if server == "mock" else stack.enter_context(scripted.serving(answer)).url]
        process = stack.enter_context(subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        if server and "hanging" in server:
            until(lambda: hung, 300)
            process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
        if server == "hanging once":
            process = stack.enter_context(subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True))
            output = process.communicate()[0]
    return Made(process.returncode, read_printed(output))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("agreement")
    (root / "results").mkdir()
    (root / "phases.json").write_text(json.dumps(PHASES))
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root / "results") as url:
        yield url


def ask(url, route):
    return json.loads(fetch(f"{url}api/v1/{route}"))


def listed(url, name, state):
    def find():
        return next((job for job in ask(url, "jobs")["items"] if (job["name"], job["state"]) == (name, state)), None)

    return until(find, every_s=0.2)


def texts_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in texts_in(each)]
    return [value] if isinstance(value, str) else []


def in_the_api(url, job):
    detail = ask(url, f"jobs/{job['id']}")
    if job["kind"] == "run":
        more = ask(url, f"jobs/{job['id']}/explanation")
        words = detail["words"]
        rows = [row for table in (words["table"], *words["breakdowns"].values()) for row in table]
    else:
        more = ask(url, f"jobs/{job['id']}/sweep")
        table = more["table"]
        rows = [[column["title"] for column in table["columns"]], *(row["cells"] for row in table["rows"])]
    return Shown(rows, " ".join(texts_in([detail, more])))


def on_screen(part):
    return Shown(part.locator("tr").evaluate_all(ROWS_OF_A_PAGE), part.inner_text())


def finding_in(printed):
    """Its title and its evidence."""
    text = " ".join(fact for label, fact in printed.facts if label == "Finding")
    return re.split(r" \([\w-]+(?:; the evidence is thin)?\)\.(?: prony explain shows \d+ more\.)?", text)


def parts_of(line):
    """A page shows a run's model, address and load apart."""
    heading = re.fullmatch(r"(\w+) at (http\S+), (.*)", line)
    return heading.groups() if heading else [line]


def lacking(printed, shown):
    """What was printed, and is not shown. The outcome and the targets are laid out otherwise, and checked apart."""
    keys = [row_key(row) for row in shown.rows]
    text = plain(shown.text)
    said = [fact for label, fact in printed.facts if label not in ("Files", "Met", "Missed", "Outcome", "Finding")]
    said += finding_in(printed)
    said += [part for line in printed.sentences for part in parts_of(line)]
    # A page makes the first cell of such a header the title of its card.
    said += [row[0] for row in printed.rows if row[0].startswith("By ")]
    rows = [row for row in printed.rows if row_key(row) not in keys]
    rows = [row for row in rows if not (row[0].startswith("By ") and row_key(row[1:]) in keys)]
    return [*rows, *(words for words in said if plain(words) not in text)]


def targets_in(printed):
    lines = [(label, fact) for label, fact in printed.facts if label in ("Met", "Missed")]
    return [(label, *fact.split(": ", 1)) for label, fact in lines if "<" in fact]


@pytest.mark.parametrize("name", SHAPES)
def test_the_terminal_the_api_the_page_and_the_report_agree(browser, root, url, mock, name):
    status = SHAPES[name][0]
    exit_code, printed = make(root, name, mock)
    assert ("Outcome", status) in printed.facts
    assert len(printed.rows) > 1 or name == "run that fails"

    job = listed(url, name, STATES[status])
    outcome = job["outcome"]
    assert (outcome["status"], outcome["exit_code"]) == (status, exit_code)
    assert lacking(printed, in_the_api(url, job)) == []
    targets = {each["name"]: each for each in outcome["targets"]}
    for word, target, detail in targets_in(printed):
        assert targets[target]["passed"] == (word == "Met")
        assert targets[target]["detail"].startswith(detail)

    with watched_page(browser, f"{url}#/jobs/{job['id']}") as page:
        expect(page.locator("header .badge").first).to_have_text(STATES[status])
        expect(page.locator("main .loading")).to_have_count(0)
        shown = on_screen(page.locator("main"))
        if job["kind"] != "run":
            page.goto(f"{url}#/sweeps")
            row = page.locator("tr", has=page.get_by_role("link", name=name, exact=True))
            expect(row).to_contain_text(outcome["answer"]["text"])
    assert lacking(printed, shown) == []
    assert plain(outcome["reason"]) in plain(shown.text)
    if job["kind"] in ("sweep", "search"):
        why = json.loads(prony("explain", f"results/{name}", "-o", "json", cwd=root).stdout)["answer"]
        assert plain(why) in plain(shown.text)
    for target, check in targets.items():
        word = {"pass": "met", "fail": "missed", "unknown": "not measured"}[check["status"]]
        assert row_key([target, word, check["detail"]]) in map(row_key, shown.rows)

    report = prony("report", f"results/{name}", cwd=root).stdout.strip()
    with watched_page(browser, (root / report).as_uri()) as page:
        shown = on_screen(page.locator("body > details" if job["kind"] == "run" else "section.series"))
    assert lacking(printed, shown) == []
    assert f"Outcome: {status}, exit code {exit_code}. {outcome['reason']}".strip() in shown.text
    for word, target, detail in targets_in(printed):
        assert f"{word} {target}: {detail}" in shown.text
