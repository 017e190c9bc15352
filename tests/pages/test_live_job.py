"""A live job's page keeps the user's place, and says when the run or the server has gone quiet."""

import os
import re
import signal
import time

from playwright.sync_api import expect

from prony_common.live import LIVE_FILE
from support.browser import watched_page
from support.processes import PRONY, TOKEN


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
