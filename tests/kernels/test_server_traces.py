"""A server's traces join a run, and the dashboard shows profiles."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from prony._commands import kernels, ncu
from support import processes
from support.browser import chromium, watched_page
from support.kernel_traces import DECODE, kernel, step, write
from support.processes import ROOT, prony, summary_in
from support.scripted import good, serving


def test_a_run_keeps_its_own_trace_and_one_without_keeps_its_results(tmp_path):
    traces, run = tmp_path / "traces", tmp_path / "run"
    traces.mkdir()
    write(traces / "rank0.1.pt.trace.json.gz", step(DECODE, 0, kernels=99))
    to_write = [step(DECODE, 0, length=10)]

    def answer(request):
        if request.path == "/stop_profile" and to_write:
            write(traces / "rank0.2.pt.trace.json.gz", to_write.pop())
        return good()

    with serving(answer) as server:
        line = (
            f"profile -u {server.url} -m m --no-probe --isl 3 --request-count 2 --artifact-dir {run} --server-profiler"
        )
        line += f" --server-profiler-dir {traces}"
        done = prony(line, env={"PATH": ""})
        assert done.returncode == 0, done.stderr
        assert "The GPU waits for the CPU" in done.stderr
        assert json.loads((run / "profile_export_kernels/profile.json").read_text())["launches"] == 10
        said = " ".join(prony(f"explain {run}").stdout.split())
        for part in ("leave out --enforce-eager", "profiling itself slows the server", "-- vllm serve m"):
            assert part in said
        done = prony(f"{line} --server-profiler-timeout-seconds 1", env={"PATH": ""})
    assert (done.returncode, summary_in(run)["ledger"]["succeeded"]) == (0, 2)
    assert "wrote no trace" in done.stderr
    assert not (run / "profile_export_kernels/profile.json").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_profiles_page_shows_traces_durations_and_damage(tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    root = tmp_path / "served"
    trace = write(tmp_path / "a.json", step(DECODE, 0) + kernel(markup, 1001, 3000, 5))
    kernels.main([str(trace), "--artifact-dir", str(root)])
    ncu.main(["import", str(ROOT / "tests/data/ncu/raw.csv"), "--artifact-dir", str(root / "ncu")])
    for name, text in {"cut": (root / "profile.json").read_text()[:300], "foreign": '{"user": 1}'}.items():
        (root / name).mkdir()
        (root / name / "profile.json").write_text(text)
    with processes.serving(root) as url, chromium() as browser, watched_page(browser, f"{url}#/profiles") as page:
        rows = page.locator("tbody tr")
        expect(rows).to_contain_text(["damaged", "ncu", "4 ms"])
        expect(rows).to_have_count(3)
        page.get_by_role("link", name="served").click()
        for text in ("Decode, 1 step", "GEMM", markup, "prony ncu run --kernel"):
            expect(page.locator("main")).to_contain_text(text)
        page.goto(f"{url}#/profiles/cut")
        expect(page.locator("main")).to_contain_text("profile.json is damaged")
