"""`prony profile` as a user runs it: real processes and a real nats-server."""

import csv
import json
import os
import pty
import resource
import socket
import ssl
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
import trustme

from prony_workload.tokenizer import token_counter
from support.plans import word_tokenizer
from support.processes import PRONY, ROOT, SHARED, metric, mock_server, prony, records_in, summary_in
from support.scripted import DONE, FINISH, TOKENS, answer_probe, close, good, serving, streamed, whole


def test_a_url_alone_gives_a_report_and_files_that_agree_with_the_server(mock, tmp_path):
    before = metric(mock, "vllm:generation_tokens_total")
    done = prony(f"profile --url {mock}/v1 --concurrency 8 --goodput request_latency:60000", cwd=tmp_path)
    folder = tmp_path / "artifacts" / "mock-openai-chat-concurrency8"
    summary, records = summary_in(folder), records_in(folder)
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("p95", "Throughput", "Goodput", "32 succeeded", "Verdict", folder.name))
    assert summary["total_osl"]["avg"] == 32 * 64 == metric(mock, "vllm:generation_tokens_total") - before - 1
    assert (summary["input_sequence_length"]["avg"], summary["usage_prompt_cache_read_tokens"]["sum"]) == (550, 0)
    assert (summary["client"]["bus"], summary["good_request_count"]["avg"]) == ("nats", 32)
    for tag in ("time_to_first_token", "inter_chunk_latency", "output_token_throughput_per_user"):
        values = np.hstack([record["metrics"][tag]["value"] for record in records])
        assert [summary[tag]["p50"], summary[tag]["p99"]] == pytest.approx(np.percentile(values, [50, 99]))
    table = {row[0]: row[1:] for row in csv.reader((folder / "profile_export_aiperf.csv").open()) if row}
    assert table["Request Latency (ms)"][0] == f"{summary['request_latency']['avg']:.2f}"
    assert not (folder / ".run").exists()
    if (sample := SHARED / "reference" / "aiperf-sample").exists():
        theirs = json.loads((sample / "profile_export_aiperf.json").read_text())
        for tag in (
            tag for tag in theirs.keys() & summary.keys() if isinstance(theirs[tag], dict) and "unit" in theirs[tag]
        ):
            assert (summary[tag].keys(), summary[tag]["unit"]) == (theirs[tag].keys(), theirs[tag]["unit"])
        titles = {row[0] for row in csv.reader((sample / "profile_export_aiperf.csv").open()) if row}
        assert table.keys() - titles == {
            "Prompt Token Count (tokens)",
            *(f"{total}Usage Prompt Cache Read Tokens (tokens)" for total in ("", "Total ")),
        }


@pytest.mark.parametrize("flags", ["--endpoint-type completions", "--no-streaming", "--request-rate 50"])
def test_json_output_is_the_summary_alone(mock, flags, tmp_path):
    done = prony(f"profile -u {mock} --osl 5 --request-count 6 -o json --ui simple {flags} --artifact-dir {tmp_path}")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary, summary["total_osl"]["avg"]) == (0, summary_in(tmp_path), 30)
    assert ("time_to_first_token" in summary) == (flags != "--no-streaming")


def test_the_seed_fixes_the_requests_whatever_the_workers_and_no_run_is_overwritten(tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(word_tokenizer())
    out, sent, summaries = tmp_path / "out", [], []
    for flags in ("--random-seed 5 --workers-max 1", "--random-seed 5", ""):
        with serving(lambda _: good(0.02)) as server:
            load = f"--concurrency 5 --request-count 30 --isl 40 --tokenizer {tmp_path} --artifact-dir {out}"
            assert prony(f"profile -u {server.url} {load} {flags}").returncode == 0
        assert server.peak <= 5
        assert len(server.probes) == 1
        sent.append({request.body["messages"][0]["content"] for request in server.requests})
        summaries.append((out / "profile_export_aiperf.json").read_bytes())
    assert sent[0] == sent[1]
    assert sent[0].isdisjoint(sent[2])
    assert token_counter(word_tokenizer())(list(sent[2])) == [40] * 30
    assert {path.read_bytes() for path in out.rglob("profile_export_aiperf.json")} == set(summaries)


def test_without_nats_server_it_runs_in_one_process_and_says_so(mock, tmp_path):
    done = prony(f"profile -u {mock} --osl 4 --concurrency 4 --artifact-dir {tmp_path}", env={"PATH": str(tmp_path)})
    assert (done.returncode, summary_in(tmp_path)["client"]["bus"]) == (0, "in-process")
    assert len([line for line in done.stderr.splitlines() if "nats-server" in line]) == 1


def test_a_terminal_gets_a_progress_bar(mock, tmp_path, spawn):
    ours, theirs = pty.openpty()
    command = [*PRONY, "profile", "-u", mock, "--benchmark-duration", "1.5", "--osl", "9", "--artifact-dir", tmp_path]
    process = spawn(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"})
    report = process.communicate()[0]
    assert "req/s" in os.read(ours, 65536).decode()
    assert "Verdict" in report


@pytest.mark.parametrize(
    ("switch", "flags", "status"),
    [
        ("--error-rate 0.5", "", 3),
        ("--cut-rate 0.5", "--max-error-rate 90%", 0),
        ("--stall-rate 1 --stall-seconds 60", "--request-timeout-seconds 0.1 --no-probe", 1),
        ("--error-rate 1", "--request-count 10000000 --failed-request-threshold 0.5", 1),
    ],
)
def test_failures_decide_the_exit_status(switch, flags, status, tmp_path):
    with mock_server("--step-ms", "1", *switch.split()) as url:
        done = prony(f"profile -u {url} --osl 4 --concurrency 5 --artifact-dir {tmp_path} {flags}")
    [group] = summary_in(tmp_path)["error_summary"]
    assert done.returncode == status
    assert group["error_details"]["message"] in done.stdout


def test_a_servers_text_stays_text(tmp_path):
    with serving(lambda _: whole("500 Oops", {"error": "\x1b[2J[bold]%s[/nope]"})) as server:
        done = prony(f"profile -u {server.url} --artifact-dir {tmp_path}")
    assert "\ufffd[2J[bold]%s[/nope]" in done.stdout


@pytest.mark.parametrize("behaviour", ["refuses", "ignores"])
def test_the_probe_finds_the_length_field_that_the_server_takes(behaviour, tmp_path):
    def probe(request):
        if "max_tokens" in request.body:
            return answer_probe(request)
        refusal = whole("400 Bad Request", {"error": "unknown field max_completion_tokens"})
        return refusal if behaviour == "refuses" else streamed(*TOKENS, FINISH, DONE)

    with serving(probe=probe, models=whole("404 Not Found", b"")) as server:
        done = prony(
            f"profile -u {server.url} -m any --osl 6 --artifact-dir {tmp_path}",
            env={"http_proxy": "http://proxy.invalid", "no_proxy": ""},
        )
    assert (done.returncode, {request.body.get("max_tokens") for request in server.requests}) == (0, {6})
    assert "HTTP_PROXY is ignored" in done.stderr


def test_a_server_that_hangs_up_after_each_stream_fails_no_request(tmp_path):
    with serving(lambda _: [*good(), 0.005, close], probe=lambda request: [*answer_probe(request), close]) as server:
        prony(f"profile -u {server.url} --artifact-dir {tmp_path}")
    assert summary_in(tmp_path)["ledger"]["succeeded"] == len(server.requests) == 10


def test_a_first_command_works_on_a_server_that_needs_a_limit(tmp_path):
    def answer(request):
        return good() if "max_completion_tokens" in request.body else whole("400 No", {"error": "needs max_tokens"})

    ours, theirs = pty.openpty()
    with serving(answer) as server:
        command = [*PRONY, "profile", "-u", server.url]
        typed = subprocess.run(command, cwd=tmp_path, stdout=theirs, stderr=subprocess.PIPE, text=True)
        scripted = prony(f"profile -u {server.url}", cwd=tmp_path)
    for end in (ours, theirs):
        os.close(end)
    assert (typed.returncode, "first look" in typed.stderr) == (0, True)
    assert (scripted.returncode, "Add --osl" in scripted.stderr) == (1, True)


def assert_refused(done, status, *words):
    assert (done.returncode, done.stdout, done.stderr.count("Error:")) == (status, "", 1)
    assert len(done.stderr.splitlines()) == 2, "a cause and a fix"
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize(
    ("server", "flags", "words"),
    [
        (
            {"probe": lambda _: whole("404 No", {"error": "no model"})},
            "-m scripte",
            ["does not serve", "Did you mean scripted"],
        ),
        ({"probe": lambda _: whole("401 Unauthorized", {"error": "bad key"})}, "", ["bad key", "--api-key"]),
        ({"probe": lambda _: whole("404 Not Found", {"detail": "Not Found"})}, "", ["404", "path"]),
        ({"probe": lambda _: whole("200 OK", b"<html>")}, "", ["not an LLM's reply"]),
        ({"models": whole("404 Not Found", b"")}, "", ["--model"]),
        ({"models": [60]}, "", ["no answer", "--no-probe"]),
        ({}, "--tokenizer /dev", ["tokenizer.json"]),
        ({}, "--artifact-dir /dev/null/out", ["Cannot write", "--artifact-dir"]),
    ],
)
def test_bad_input_ends_with_one_message(server, flags, words, tmp_path):
    with serving(**server) as found:
        assert_refused(prony(f"profile -u {found.url} {flags}", cwd=tmp_path), 1, *words)
    assert (found.requests, list(tmp_path.iterdir())) == ([], [])


def test_a_wrong_port_certificate_flag_or_file_limit(tmp_path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with socket.socket() as unused, serving(tls=context) as server:
        unused.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unused.getsockname()[1]}"
        assert_refused(prony(f"profile -u {closed}", cwd=tmp_path), 1, "Cannot connect")
        assert_refused(prony(f"profile -u {server.url}", cwd=tmp_path), 1, "certificate", "--ca-cert")
        assert_refused(prony(f"profile -u {server.url.replace('https', 'http')}", cwd=tmp_path), 1, "https://")
        assert_refused(prony(f"profile -u {server.url} --insecure --bus {closed}", cwd=tmp_path), 1, "bus")
        assert_refused(prony("profil"), 2, "Did you mean profile")
        limited = prony(
            f"profile -u {server.url} --insecure --concurrency 5000 --workers-max 1",
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        )
        assert_refused(limited, 1, "ulimit -n")


def test_heavy_modules_are_imported_only_when_needed(mock, tmp_path):
    done = prony(f"profile -u {mock} --osl 2 --artifact-dir {tmp_path}", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "nats.aio.client" in imported
    assert imported.isdisjoint(
        {"aiohttp.client", "fastapi", "huggingface_hub", "tokenizers", "yaml", "uvicorn", "pyarrow", "jinja2", "PIL"}
    )


def test_it_runs_from_a_wheel_outside_the_checkout(mock, tmp_path):
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", "--target", tmp_path, *tmp_path.glob("*.whl")], check=True
    )
    # Without the site module, the editable install of the checkout is out of sight.
    path = os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", tmp_path / "bin" / "prony", "profile", "-u", mock, "--osl", "2", "-o", "json"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert json.loads(output)["ledger"]["succeeded"] == 10
