"""A live job's page keeps the user's place, and says when the run or the server has gone quiet."""

import os
import re
import signal
import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from prony_common.live import LIVE_FILE, WORK, Live, Moment, hold, write_live
from support.browser import watched_page
from support.processes import PRONY, TOKEN, serving


def wait_for_redraws(line, count=3):
    for _ in range(count):
        expect(line).not_to_have_attribute("d", line.get_attribute("d"))


def test_a_live_job_keeps_its_place_and_is_old_while_nothing_is_heard(browser, tmp_path, mock, spawn):
    flags = f"--url {mock} --osl 5 --request-rate 5 --benchmark-duration 600 --artifact-dir {tmp_path / 'soak'}"
    run = spawn([*PRONY, "profile", *flags.split()])
    server = spawn([*PRONY, "serve", tmp_path, "--port", 0], env=os.environ | {"PRONY_TOKEN": TOKEN})
    url = server.stdout.readline().split()[-1]
    with watched_page(browser, f"{url}#/jobs", viewport={"width": 390, "height": 700}) as page:
        page.clock.install()
        page.reload()
        page.get_by_role("link", name="soak").click()
        expect(page.locator("main")).to_contain_text("rate 5")
        chart = page.get_by_role("figure", name="Requests/s")
        line = page.locator("#live .line").first
        warning = page.locator(".old > .reading")
        expect(line).to_have_attribute("d", re.compile("L"))
        chart.get_by_role("button", name="failed").click()
        chart.get_by_role("application").press("+")
        wait_for_redraws(line)
        expect(chart.get_by_role("button", pressed=True)).to_have_text(["succeeded"])
        expect(chart.get_by_role("button", name="Show all")).to_be_visible()
        expect(chart.get_by_role("application")).to_be_focused()
        expect(chart).to_be_in_viewport()

        server.send_signal(signal.SIGSTOP)
        page.clock.fast_forward(11_000)
        expect(warning).to_contain_text("Out of date. Read at")
        expect(page.locator("header .badge").first).to_have_text("Running")
        server.send_signal(signal.SIGCONT)
        expect(warning).to_have_count(0)
        expect(chart.get_by_role("button", name="Show all")).to_be_visible()

        run.send_signal(signal.SIGSTOP)
        os.waitpid(run.pid, os.WUNTRACED)
        [sign_of_life] = tmp_path.rglob(LIVE_FILE)
        os.utime(sign_of_life, (time.time() - 600,) * 2)
        expect(warning).to_contain_text("The server has heard nothing newer")
        run.send_signal(signal.SIGCONT)
        expect(warning).to_have_count(0)


def test_figures_that_came_late_and_together_draw_no_false_rate(browser, tmp_path):
    """Ten requests end each second, and nothing is heard from the fifth second to the twentieth."""
    began = time.time() - 30
    heard_at = [*range(1, 6), *(20 + each / 1000 for each in range(15)), *range(21, 30)]
    history = [Moment(began + at, 10 * age, 0, 10, 50, 1, 1, 1, 1, age) for age, at in enumerate(heard_at, 1)]
    (work := tmp_path / "soak" / WORK).mkdir(parents=True)
    write_live(work / LIVE_FILE, Live(started=datetime.now(UTC), run="a" * 12, history=history))
    held = hold(work)
    with serving(tmp_path) as url, watched_page(browser, f"{url}#/jobs/{'a' * 12}") as page:
        line = page.get_by_role("figure", name="Requests/s").locator(".line").first
        expect(line).to_have_attribute("d", re.compile("L"))
        heights = set(re.findall(r"[ML][\d.]+[ ,]([\d.]+)", line.get_attribute("d")))
    os.close(held)
    assert len(heights) == 1
