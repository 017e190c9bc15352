"""A failed export loses no result, changes no outcome, and ends."""

import json
import signal
from pathlib import Path

import pytest

from support.exporting import HANG, assert_nowhere, receiving
from support.processes import PRONY, descendants, summary_in, until


def test_a_refusal_is_said_without_the_login_that_it_repeats(benchmark, tmp_path):
    with receiving(401) as server:
        flags = f"--mlflow-tracking-uri http://{server.address} --otel-url {server.address}?team=Zq7vXK9q"
        done = benchmark(flags, MLFLOW_TRACKING_TOKEN="Zq7vXK9t", OTEL_EXPORTER_OTLP_HEADERS="x-team=Zq7vXK9h")
    assert (done.returncode, summary_in(tmp_path)["outcome"]["status"]) == (0, "passed")
    failures = [line for line in done.stderr.splitlines() if "failed:" in line]
    assert len(failures) == 2 and all("Refused" in line for line in failures), done.stderr
    assert_nowhere("Zq7vXK9", done, tmp_path)


def test_a_login_in_the_address_is_not_repeated_in_base64(benchmark, tmp_path):
    with receiving(401) as server:
        url = f"http://ada:Zq7vXK9@{server.address}"
        done = benchmark(f"--mlflow-tracking-uri {url} --otel-url {url}")
    assert {request.headers["Authorization"] for request in server.requests} == {"Basic YWRhOlpxN3ZYSzk="}
    assert done.stderr.count("Refused") == 2
    assert_nowhere("YWRhOlpxN3ZYSzk", done, tmp_path)


def test_a_server_that_is_away_leaves_a_missed_target_missed(benchmark):
    with receiving() as server:
        pass
    flags = f"--mlflow-tracking-uri {server.address} --otel-url {server.address} --slo latency<0.001ms"
    done = benchmark(flags, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", OTEL_EXPORTER_OTLP_TIMEOUT="2")
    failures = [line for line in done.stderr.splitlines() if "failed:" in line]
    assert done.returncode == 3 and len(failures) == 2 and all(server.address in line for line in failures), done.stderr


def test_a_sweep_gives_up_a_server_that_hangs_and_goes_on(benchmark, tmp_path):
    with receiving(HANG) as server:
        done = benchmark(f"--mlflow-tracking-uri {server.address} --export-timeout 2 --concurrency 1,2,3", "sweep")
    assert done.returncode == 0 and len(json.loads((tmp_path / "sweep.json").read_text())["points"]) == 3
    assert done.stderr.count("did not end in 2 s") == 2 and "later runs are not sent" in done.stderr


@pytest.mark.parametrize(
    ("number", "load", "exit_code"),
    [(signal.SIGINT, "1", 0), (signal.SIGTERM, "1,2", 130), (signal.SIGKILL, "1", -signal.SIGKILL)],
)
def test_a_signal_ends_an_export_that_hangs(mock, spawn, tmp_path, number, load, exit_code):
    def is_running(pid):
        path = Path(f"/proc/{pid}/cmdline")
        return path.exists() and b"exports" in path.read_bytes()

    with receiving(HANG) as server:
        flags = f"--url {mock} --isl 8 --osl 4 --request-count 4 --concurrency {load} --artifact-dir {tmp_path}"
        flags += f" --mlflow-tracking-uri {server.address} --export-timeout 1000"
        process = spawn([*PRONY, "profile", *flags.split()])
        until(lambda: server.requests or process.poll() is not None, 90)
        children = [pid for pid in descendants(process.pid) if is_running(pid)]
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
        assert children
        until(lambda: not any(map(is_running, children)))
    assert process.returncode == exit_code and "Traceback" not in errors
    assert number == signal.SIGKILL or "it was interrupted. The results are kept." in errors
    assert summary_in(tmp_path / "concurrency_1" if "," in load else tmp_path)["outcome"]["status"] == "passed"


def test_an_otlp_failure_is_said_without_the_exporters_retries(benchmark):
    with receiving(503) as server:
        busy = benchmark(f"--otel-url {server.address}", OTEL_EXPORTER_OTLP_TIMEOUT="3")
    closed = benchmark(f"--otel-url {server.address}", OTEL_EXPORTER_OTLP_TIMEOUT="3")
    assert "did not take the metrics: it answered" in busy.stderr
    assert "did not take the metrics: Connection refused." in closed.stderr
    assert not any(word in busy.stderr + closed.stderr for word in ("retrying", "Transient", "ConnectionPool"))
