"""`prony tune` with real processes. A trial is one request, so that no result depends on the machine's speed."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from prony._tuning.readiness import free_port
from support.processes import ROOT, TOKEN, descendants, fetch, prony, serving, title_of, until

SERVER = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/tunable_server.py")])
SERVE = f"{SERVER} {{port}} {{mode}}"
SEARCH = "--slo request_latency<100s --over concurrency --max 1 --request-count 1 --isl 4 --osl 8 --artifact-dir out"
TUNE = [sys.executable, "-P", str(ROOT / "tests/support/prony_on_a_busy_machine.py"), "tune", *SEARCH.split()]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for pid in alive():
        os.kill(pid, signal.SIGKILL)


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def alive():
    return [pid for pid in map(int, lines("pids")) if title_of(pid)]


def tune(*arguments):
    done = subprocess.run([*TUNE, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def stored():
    return json.loads(Path("out/tuning.json").read_text())


def statuses(tuning):
    return {each["values"]["mode"]: each["status"] for each in tuning["settings"]}


@pytest.fixture
def held(spawn):
    """Starts a tuning, and returns once the load waits at the server that has this mode."""

    def start(mode, *arguments):
        Path(f"hold-{mode}").touch()
        process = spawn([*TUNE, *arguments], start_new_session=True)
        until(lambda: mode in lines("loaded"), 90)
        return process

    return start


def test_it_outlives_bad_servers_names_the_best_and_keeps_the_secrets():
    secrets = ["hf_secret_one", "Key-2222", "tiny3"]
    serve = f'HF_TOKEN={secrets[0]} {SERVE} --api-key {secrets[1]} --hf-token={secrets[2]} \'{{"a": "{{mode}} b"}}\''
    done = tune("--serve", serve, "--vary", "mode=weak,crashes,dies,loading", "--gpus", 2, "--gpu-hour-cost", 3)
    tuning = stored()
    assert done.returncode == tuning["outcome"]["exit_code"] == 0
    assert statuses(tuning) == {"weak": "dropped", "crashes": "failed", "dies": "failed", "loading": "measured"}
    weak, crashes, dies, best = tuning["settings"]
    assert tuning["best"] == best
    assert best["cost_per_million_output_tokens"] > 0
    assert (weak["capacity"], weak["fails_at"]) == (None, 1)
    assert "below 1" in done.stdout
    assert "exited with code 1 before it was ready" in crashes["reason"]
    assert "| no such GPU" in done.stderr
    assert "\x1b" not in done.stderr
    assert "exited with code 9 during its search" in dies["reason"]
    assert dies["log_tail"][-1] == "CUDA out of memory"
    assert shlex.split(done.stdout.splitlines()[-1])[-1] == '{"a": "loading b"}'
    assert secrets[1] in json.loads(Path("arguments").read_text())
    assert not alive()

    explained = prony("explain out").stdout
    assert "The best is mode=loading" in explained
    assert "Below concurrency 1" in json.loads(Path("out/mode_weak/search_history.json").read_text())["sentence"]
    assert prony("report out").returncode == 0
    assert "The best is mode=loading" in Path("out/report.html").read_text()
    with serving("out") as url:
        jobs = until(lambda: json.loads(fetch(f"{url}api/v1/jobs?children=true", TOKEN))["items"])
    [whole] = [job for job in jobs if job["kind"] == "tuning"]
    assert {job["name"] for job in jobs if job["parent"] == whole["id"]} >= {"out/mode_weak", "out/mode_loading"}
    assert "sweep" not in {job["kind"] for job in jobs}

    written = [path.read_text(errors="replace") for path in Path("out").rglob("*") if path.is_file()]
    assert "arguments:" in Path("out/mode_weak/server.log").read_text()
    assert "not now: <redacted> <redacted>" in Path("out/mode_weak/search_history.json").read_text()
    assert not [secret for secret in secrets for text in (done.stdout, done.stderr, *written) if secret in text]


def test_a_server_that_hangs_at_its_start_is_ended():
    done = tune("--serve", SERVE, "--vary", "mode=hangs", "--ready-timeout", 1, "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["outcome"]["status"]) == (1, "failed")
    assert "not ready after 1 s" in done.stderr
    assert not alive()


def test_no_setting_meets_the_targets_and_a_closed_pipe_loses_nothing(spawn):
    command = [*TUNE, "--serve", SERVE, "--vary", "mode=weak", "--reset", "touch was-reset"]
    process = spawn(command)
    process.stdout.close()
    process.stderr.close()
    process.wait()
    assert (stored()["outcome"]["exit_code"], stored()["sentence"]) == (3, "No setting meets the targets.")
    assert Path("was-reset").exists()
    assert not alive()


@pytest.mark.parametrize(
    ("mode", "signals"),
    [
        ("family", [signal.SIGHUP]),
        ("family", [signal.SIGTERM]),
        ("stubborn", [signal.SIGINT, signal.SIGINT]),
        ("stubborn", [signal.SIGKILL]),
    ],
)
def test_whatever_ends_it_the_whole_tree_is_ended_and_the_reset_runs(held, mode, signals):
    process = held(mode, "--serve", SERVE, "--vary", f"mode={mode}", "--reset", "touch was-reset")
    tree = descendants(process.pid)
    assert len(alive()) == 2
    os.killpg(process.pid, signals[0])
    if signals[1:]:
        next(line for line in process.stderr if "Ending the server" in line)
        os.killpg(process.pid, signals[1])
    assert "Traceback" not in process.communicate()[1]  # the keeper holds these pipes too
    assert process.returncode == (-9 if signals == [signal.SIGKILL] else 130)
    assert not alive()
    assert Path("was-reset").exists()
    assert stored()["outcome"]["status"] == "interrupted"
    until(lambda: not any(map(title_of, tree)))


def test_a_killed_keeper_leaves_no_server_and_the_reset_runs(held):
    process = held("good", "--serve", SERVE, "--vary", "mode=good", "--reset", "touch was-reset")
    [keeper] = (pid for pid, title in descendants(process.pid).items() if title == "prony keeper")
    os.kill(keeper, signal.SIGKILL)
    assert "'prony keeper' was killed" in process.communicate()[1]
    assert Path("was-reset").exists()
    until(lambda: not alive())


def test_it_resumes_but_not_with_other_settings(held):
    arguments = ["--serve", SERVE, "--vary", "mode=family,good"]
    process = held("family", *arguments)
    assert "in progress" in tune(*arguments).stderr
    process.send_signal(signal.SIGINT)
    assert "Run the same command to resume it" in process.communicate()[1]
    Path("hold-family").unlink()
    assert (stored()["best"], statuses(stored())) == (None, {"family": "untried", "good": "measured"})

    refused = tune(*arguments, "--osl", 9)
    assert (refused.returncode, "--no-resume" in refused.stderr) == (2, True)
    done = tune(*arguments)
    assert (done.returncode, lines("started")) == (0, ["good", "family", "family"])
    assert "cannot be told apart" in done.stdout
    assert not alive()


@pytest.fixture
def old_server():
    port = free_port()
    with subprocess.Popen([*shlex.split(SERVER), str(port), "old"], stdout=subprocess.DEVNULL) as server:

        def answers():
            with suppress(OSError):
                return fetch(f"http://127.0.0.1:{port}/metrics")

        until(answers)
        yield port, server
        server.kill()


def test_a_server_that_is_already_on_the_port_is_not_measured(old_server):
    port, server = old_server
    done = tune("--serve", f"{SERVER} {port} {{mode}}", "--url", f"127.0.0.1:{port}", "--vary", "mode=good")
    assert (done.returncode, "already answers" in done.stderr) == (1, True)
    assert (lines("loaded"), server.poll()) == ([], None)


def rollout(port, server, wait):
    """Like kubectl, it returns at once, and the old server answers until `wait` is over."""
    Path("rollout").write_text(
        f"({wait}; kill {server.pid}; while [ -s /proc/{server.pid}/cmdline ]; do sleep 0.1; done; sleep 0.2\n"
        f'CLOCK_AHEAD=60 exec {SERVER} {port} "$1") &\n'
    )
    return ["--set", "sh rollout {mode}", "--url", f"127.0.0.1:{port}", "--vary", "mode=new"]


def test_after_set_it_waits_for_the_new_server_and_a_failed_reset_is_told(old_server):
    done = tune(*rollout(*old_server, "sleep 1"), "--settle", 100, "--reset", "sh -c 'echo no cluster; exit 4'")
    assert set(lines("loaded")) == {"new"}
    assert statuses(stored()) == {"new": "measured"}
    assert (done.returncode, stored()["outcome"]["status"], stored()["best"]["warning"]) == (1, "failed", "")
    assert "--reset command exited with code 4" in done.stderr
    assert "| no cluster" in done.stderr
    assert not alive()


def test_a_restart_in_the_middle_begins_the_search_again(old_server):
    Path("hold-old").touch()
    done = tune(*rollout(*old_server, "until [ -e loaded ]; do sleep 0.1; done"), "--settle", 0.1)
    assert "the search begins again" in done.stderr
    assert (done.returncode, lines("loaded")[-1], stored()["best"]["warning"]) == (0, "new", "")


def test_a_set_that_restarts_nothing_gets_a_warning_and_what_reset_starts_stays(old_server):
    port, _ = old_server
    flags = ["--set", "test {mode} = same", "--url", f"127.0.0.1:{port}", "--vary", "mode=other,same", "--settle", 0.1]
    done = tune(*flags, "--reset", "sh -c 'sleep 600 & echo $! >>pids'")
    assert statuses(stored()) == {"other": "failed", "same": "measured"}
    assert "no restart was seen" in done.stdout
    assert len(alive()) == 2
