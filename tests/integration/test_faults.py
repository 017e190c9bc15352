"""One process of a real run is hit, and the run must account for every request."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from support.processes import PRONY, descendants, mock_server, prony, records_in, summary_in, title_of, until
from support.scripted import good, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")


@pytest.fixture
def start(tmp_path, spawn):
    """Starts a run of 40 requests a second, and returns once it is under way."""
    with serving(lambda _: good(0.2)) as server:

        def start(requests=120, flags="--concurrency 8", folder=tmp_path):
            line = f"profile -u {server.url} --request-count {requests} {flags} --artifact-dir {folder}"
            process = spawn([*PRONY, *line.split()])
            until(lambda: len(server.requests) >= 30)
            titles = descendants(process.pid)

            def hit(name, number):
                os.kill(next(pid for pid, title in titles.items() if name in title), number)

            def finish():
                output = "".join(process.communicate())
                assert "Traceback" not in output
                until(lambda: not any(map(title_of, titles)))
                return output

            def account():
                summary, ids = summary_in(folder), [request.headers["X-Request-ID"] for request in server.requests]
                ledger, recorded = summary["ledger"], [line["metadata"]["x_request_id"] for line in records_in(folder)]
                assert len(set(ids)) == len(ids), "a request went out twice"
                assert (
                    len(set(recorded)) == len(recorded) == ledger["succeeded"] + ledger["failed"] + ledger["cancelled"]
                )
                assert ledger["succeeded"] <= len(ids) <= ledger["scheduled"] - ledger["unsent"]
                return summary

            return SimpleNamespace(process=process, server=server, hit=hit, finish=finish, account=account)

        yield start


@pytest.mark.parametrize("flags", ["--concurrency 8 --workers-max 1", "--request-rate 40 --arrival-pattern constant"])
def test_a_killed_worker_loses_only_what_it_had_claimed(start, flags):
    run = start(160, flags)
    run.hit("worker", signal.SIGKILL)
    output, summary = run.finish(), run.account()
    assert (run.process.returncode, summary["verdict"], summary["ledger"]["unsent"]) == (1, "incomplete", 0)
    assert 0 < summary["ledger"]["lost"] <= 100
    assert "killed by SIGKILL" in output


def test_a_worker_that_is_shut_down_loses_nothing_but_the_run_is_not_whole(start):
    run = start(flags="--concurrency 8 --workers-max 1")
    run.hit("worker", signal.SIGTERM)
    output, summary = run.finish(), run.account()
    assert (summary["verdict"], summary["ledger"]["lost"], summary["ledger"]["unsent"]) == ("incomplete", 0, 0)
    assert "shut down under load" in output


def test_a_frozen_worker_sends_nothing_twice_and_its_late_records_count(start, tmp_path):
    run = start()
    run.hit("worker", signal.SIGSTOP)
    until(lambda: '"Missing"' in (tmp_path / "logs" / "prony.log").read_text())
    run.hit("worker", signal.SIGCONT)
    assert "fell silent" in run.finish()
    assert run.account()["ledger"]["succeeded"] == 120


@pytest.mark.parametrize("victim", ["records-manager", "timing-manager", "nats-server", "launcher"])
def test_a_run_outlives_any_other_process(start, victim):
    run = start()
    run.hit(victim, signal.SIGKILL)
    run.finish()
    summary = run.account()
    assert (run.process.returncode, summary["ledger"]["succeeded"]) == (0, 120)
    assert summary["is_complete"]  # whether it is also `valid` depends on how busy this machine is
    assert run.server.peak == 8


@pytest.mark.parametrize("victim", ["prony records-manager", "prony records-manager 1"])
def test_one_of_two_records_managers_is_killed_and_nothing_is_lost(start, victim, tmp_path):
    run = start(flags="--concurrency 8 --records-managers 2")
    titles = descendants(run.process.pid)
    os.kill(next(pid for pid, title in titles.items() if title == victim), signal.SIGKILL)
    run.finish()
    summary = run.account()
    assert (run.process.returncode, summary["ledger"]["succeeded"], summary["client"]["records_managers"]) == (
        0,
        120,
        2,
    )
    assert [path.name for path in tmp_path.glob(".r*")] == []


def test_a_process_that_stays_stopped_is_replaced(start, tmp_path):
    run = start()
    run.hit("records-manager", signal.SIGSTOP)
    run.finish()
    assert (run.process.returncode, run.account()["ledger"]["succeeded"]) == (0, 120)
    assert "was stopped by a signal" in (tmp_path / "logs" / "prony.log").read_text()


def test_a_bus_that_is_killed_while_it_restarts_is_started_again(start):
    run = start()
    killed = set()
    while len(killed) < 3:
        for pid, title in descendants(run.process.pid).items():
            if "nats-server" in title and pid not in killed:
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
    run.finish()
    assert (run.process.returncode, run.account()["ledger"]["succeeded"]) == (0, 120)


def test_a_folder_that_is_removed_gives_a_message(start, tmp_path):
    run = start(1000, folder=tmp_path / "out")
    (tmp_path / "out").rename(tmp_path / "gone")
    output = run.finish()
    assert (run.process.returncode, "was removed during the run" in output, "recover" in output) == (1, True, False)


@pytest.mark.parametrize("one_process", [False, True])
def test_a_hang_up_writes_partial_results(start, monkeypatch, one_process):
    if one_process:
        monkeypatch.setenv("PATH", "")
    run = start(1000)
    for _ in range(2):
        run.process.send_signal(signal.SIGHUP)
        time.sleep(0.01)
    run.finish()
    assert (run.process.returncode, run.account()["was_cancelled"]) == (130, True)


@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [
        (">&-", 0, ""),
        ("2>&-", 0, ""),
        ("2>/dev/full", 0, ""),
        (">/dev/full", 1, "No space left"),
        ("2> >(exit)", 0, ""),
    ],
)
def test_output_that_goes_nowhere_costs_no_results(tmp_path, redirection, status, said):
    with serving(lambda _: good(0.4)) as server:
        command = [*PRONY, "profile", "-u", server.url, "--request-count", "2", "--ui", "simple", "-o", "json"]
        line = f"PATH= {shlex.join(command)} --artifact-dir {tmp_path} {redirection}"
        done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (status, True, False)
    assert summary_in(tmp_path)["ledger"]["succeeded"] == 2
    if redirection.startswith("2"):
        assert json.loads(done.stdout)["ledger"]["succeeded"] == 2


def test_a_terminal_that_hangs_up_under_nohup_changes_nothing(tmp_path, spawn):
    terminal, line = os.openpty()
    with serving(lambda _: good(0.3)) as server:
        flags = f"profile -u {server.url} --request-count 4 --artifact-dir {tmp_path}".split()
        process = spawn(["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *PRONY, *flags], stdout=line, stderr=line)
        os.close(line)
        until(lambda: server.requests)
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
        assert (process.wait(), summary_in(tmp_path)["ledger"]["succeeded"]) == (0, 4)


def test_workers_ride_out_ten_seconds_without_the_bus(start):
    run = start(200)
    run.hit("nats-server", signal.SIGSTOP)
    sent = len(run.server.requests)
    time.sleep(10)
    assert len(run.server.requests) > sent, "they go on with the leases that they hold"
    run.hit("nats-server", signal.SIGCONT)
    output, summary = run.finish(), run.account()
    assert (run.process.returncode, summary["ledger"]["succeeded"]) == (0, 200)
    assert max(gap["seconds"] for gap in summary["client"]["load_gaps"]) > 6
    assert "had a gap" in output
    assert "silent" not in output


def test_a_killed_command_leaves_no_process_and_its_log_gives_the_results(start, tmp_path):
    run = start(1000)
    assert "in progress" in prony(f"recover {tmp_path}").stderr
    until(lambda: len(run.server.requests) > 60)
    run.process.kill()
    run.finish()
    assert prony(f"recover {tmp_path}").returncode == 1
    summary = run.account()
    assert (summary["verdict"], summary["ledger"]["succeeded"] > 0) == ("incomplete", True)
    assert "nothing to recover" in prony(f"recover {tmp_path}").stderr


def test_ctrl_c_cancels_what_is_in_flight_and_writes_partial_results(start):
    run = start(1000)
    run.server.answer = lambda _: good(60)
    time.sleep(0.5)
    run.process.send_signal(signal.SIGINT)
    run.finish()
    summary = run.account()
    assert (run.process.returncode, summary["verdict"], summary["was_cancelled"]) == (130, "incomplete", True)
    assert (summary["ledger"]["cancelled"], summary["ledger"]["lost"]) == (8, 0)


def test_a_second_ctrl_c_ends_at_once(start):
    run = start(1000)
    run.hit("records-manager", signal.SIGSTOP)
    for _ in range(2):
        run.process.send_signal(signal.SIGINT)
        time.sleep(0.2)
    assert "prony recover" in run.finish()
    assert run.process.returncode == 130


def test_a_starved_worker_is_flagged(start):
    run = start(120, "--request-rate 40 --workers-max 1")
    with suppress(ProcessLookupError):
        while run.process.poll() is None:
            for number, pause in ((signal.SIGSTOP, 0.2), (signal.SIGCONT, 0.05)):
                run.hit("worker", number)
                time.sleep(pause)
    assert "Requests went out late" in run.finish()
    summary = run.account()
    assert (run.process.returncode, summary["verdict"], summary["ledger"]["succeeded"]) == (0, "client-limited", 120)


def test_a_server_that_dies_gives_failures_by_cause(tmp_path, spawn):
    with mock_server() as url:
        line = f"profile -u {url} --concurrency 4 --osl 50 --request-count 400 --artifact-dir {tmp_path} --ui simple"
        process = spawn([*PRONY, *line.split()])
        next(line for line in process.stderr if " ok" in line and " 0 ok" not in line)
    assert process.wait() == 3
    assert "ConnectionRefusedError" in [
        group["error_details"]["type"] for group in summary_in(tmp_path)["error_summary"]
    ]


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    yield tmp_path
    subprocess.run(["umount", "-l", tmp_path], check=True)


@pytest.mark.parametrize(("left", "said"), [(8 << 20, "nearly full"), (0, "prony recover")])
def test_a_full_disk_gives_a_clear_error_and_spares_earlier_results(small_disk, start, left, said):
    (small_disk / "profile_export_aiperf.json").write_text("earlier")
    run = start(1000, folder=small_disk)
    with (small_disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while os.statvfs(small_disk).f_bavail * 4096 > left:
            filler.write(bytes(1 << 20))
    assert said in run.finish()
    assert run.process.returncode == 1
    assert [path.read_text() for path in small_disk.glob("earlier/*/*.json")] == ["earlier"]
    (small_disk / "filler").unlink()
    prony(f"recover {small_disk}")
    assert summary_in(small_disk)["verdict"] == "incomplete"
