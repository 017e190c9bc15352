"""A benchmark's outcome is decided once, and every view shows that one."""

import html
import json
import re
import shutil
import signal
import subprocess
import sys

import nats as nats_client
import pytest

import prony as api
from support.processes import PRONY, ROOT, fetch, prony, summary_in, until
from support.processes import serving as dashboard
from support.scripted import good, serving, whole
from support.stored import store_run

SMALL = "--isl 8 --osl 6"


def failing(share):
    return lambda request: whole("500 Oops", {"error": "oops"}) if request.turn % 10 < 10 * share else good()


def read(path):
    return json.loads(path.read_text())


def ask(url, route):
    return json.loads(fetch(f"{url}api/v1/{route}"))


def test_the_exit_code_the_files_the_api_and_the_report_agree(tmp_path, spawn):
    codes = {}
    for name, answer, line in (
        ("passed", failing(0), "profile --slo latency.p99<60s"),
        ("errors", failing(0.8), "profile"),
        ("allowed", failing(0.8), "profile --max-error-rate 90%"),
        ("nothing", failing(1), "profile"),
        ("sweep", lambda _: good(0.02), "sweep --vary concurrency=1,2 --request-rate 500,1000 --slo latency.p50<1ms"),
        ("search", lambda _: good(0.02), "search --slo ttft.p50<1ms"),
    ):
        with serving(answer) as server:
            done = prony(f"{line} -u {server.url} {SMALL} --request-count 10 --artifact-dir {tmp_path / name} -o json")
        codes[name] = done.returncode, json.loads(done.stdout)["outcome"]
    with serving(lambda request: good(60 if request.turn == 3 else 0)) as server:
        line = f"sweep -u {server.url} {SMALL} --concurrency 1,2 --request-count 3 --artifact-dir {tmp_path}/stopped"
        process = spawn([*PRONY, *line.split()])
        until(lambda: len(server.requests) > 3)
        process.send_signal(signal.SIGINT)
        codes["stopped"] = process.wait(), read(tmp_path / "stopped/sweep.json")["outcome"]

    assert {name: (code, outcome["exit_code"], outcome["status"]) for name, (code, outcome) in codes.items()} == {
        "passed": (0, 0, "passed"),
        "errors": (3, 3, "missed"),
        "allowed": (0, 0, "passed"),
        "nothing": (1, 1, "failed"),
        "sweep": (3, 3, "missed"),
        "search": (3, 3, "missed"),
        "stopped": (130, 130, "interrupted"),
    }
    outcomes = {name: outcome for name, (_, outcome) in codes.items()}
    passed = summary_in(tmp_path / "passed")
    assert [each["value"] for each in passed["outcome"]["targets"]] == [passed["request_latency"]["p99"]]
    assert (outcomes["errors"]["failed_share"], api.load(tmp_path / "errors").outcome.exit_code) == (0.8, 3)
    assert outcomes["search"] == read(tmp_path / "search/search_history.json")["outcome"]
    assert outcomes["search"]["targets"][0]["value"] > 20
    assert outcomes["sweep"] == read(tmp_path / "sweep/sweep.json")["outcome"]
    axes = [(axis["name"], axis["is_load"], axis["values"]) for axis in outcomes["sweep"]["answer"]["axes"]]
    assert axes == [("concurrency", True, [1, 2]), ("rate", False, [500, 1000])]

    with dashboard(tmp_path) as url:
        jobs = {job["name"]: job for job in ask(url, "jobs")["items"]}
        sweep = ask(url, f"jobs/{jobs['sweep']['id']}/sweep")
        ranked = [rank["job"]["name"] for board in ask(url, "leaderboard")["items"] for rank in board["ranks"]]
    for name, outcome in outcomes.items():
        shown = jobs[name]["outcome"]
        assert [shown[key] for key in ("status", "reason", "targets")] == [
            outcome[key] for key in ("status", "reason", "targets")
        ]
    assert sweep["outcome"] == outcomes["sweep"]
    assert {child["label"] for child in sweep["children"]} == set(outcomes["sweep"]["answer"]["labels"].values())
    assert ("passed" in ranked, "errors" in ranked) == (True, False)

    prony("report", *(tmp_path / name for name in outcomes), "-o", tmp_path / "report.html")
    page = html.unescape(re.sub(r"<[^>]*>", "", (tmp_path / "report.html").read_text()))
    for outcome in outcomes.values():
        assert f"Outcome: {outcome['status']}, exit code {outcome['exit_code']}. {outcome['reason']}" in page
    assert outcomes["sweep"]["answer"]["text"] in page


def test_a_sweep_runs_from_a_config_without_the_command_line(mock, tmp_path):
    config = f"{{url: '{mock}', isl: 8, osl: 2, concurrency: [1, 2], artifact_dir: '{tmp_path}', slo: 'ttft<60s'}}"
    (tmp_path / "config.yaml").write_text(config)
    said = json.loads(
        subprocess.check_output([sys.executable, ROOT / "tests/support/sweep_without_cli.py", tmp_path / "config.yaml"])
    )
    assert "prony" not in said["imported"]
    assert said["result"] == read(tmp_path / "sweep.json")
    assert [point["outcome"]["status"] for point in said["result"]["points"]] == ["passed", "passed"]
    assert summary_in(tmp_path / "concurrency_2")["ledger"]["succeeded"] == 10


@pytest.mark.parametrize("path", ["with nats-server", "without"])
def test_each_point_of_a_sweep_sends_its_own_secrets(tmp_path, path):
    with serving() as server:
        endpoint = {"url": server.url + "?team={{ tier }}", "headers": {"X-Tier": "{{ tier }}"}}
        endpoint |= {"api_key": "key-{{ tier }}", "extra": {"password": "is-{{ tier }}"}}
        config = {"variables": {"tier": "a"}, "endpoint": endpoint, "request_count": 2, "isl": 8, "osl": 6}
        (tmp_path / "config.json").write_text(json.dumps(config))
        line = f"sweep -f {tmp_path}/config.json --vary variables.tier=a,b,c --artifact-dir {tmp_path}/out"
        assert prony(line, env={"PATH": ""} if path == "without" else {}).returncode == 0
    sent = [(r.headers["X-Tier"], r.headers["Authorization"], r.body["password"], r.path[-6:]) for r in server.requests]
    assert sent == [(tier, f"Bearer key-{tier}", f"is-{tier}", f"team={tier}") for tier in "aabbcc"]


async def test_no_message_grows_with_the_run(nats, tmp_path):
    spy, events = await nats_client.connect(nats.url), []

    async def keep(message):
        events.append(json.loads(message.data))

    await spy.subscribe("prony.v1.events.*.*.run.completed", cb=keep)
    await spy.flush()
    phases = [{"name": f"p{number}", "requests": 1} for number in range(200)]
    (tmp_path / "config.json").write_text(json.dumps({"phases": phases}))
    with serving() as server:
        line = f"profile -u {server.url} {SMALL} -f {tmp_path}/config.json --bus {nats.url} -o json"
        done = prony(f"{line} --artifact-dir {tmp_path} --no-server-metrics")
    await spy.drain()
    assert (done.returncode, len(json.loads(done.stdout)["by_phase"])) == (0, 200)
    summary = events[0]["data"]["summary"]
    assert (summary["omitted"], summary["ledger"]["succeeded"], summary["outcome"]["status"]) == (
        ["by_phase"],
        200,
        "passed",
    )


def test_a_resumed_sweep_runs_again_what_was_sent_from_another_file(tmp_path, spawn):
    (prompts := tmp_path / "prompts.txt").write_text("first\n")
    with serving(lambda request: good(60 if request.turn == 1 else 0)) as server:
        line = f"sweep -u {server.url} --concurrency 1,2 --input-file {prompts} --artifact-dir {tmp_path}"
        process = spawn([*PRONY, *line.split()])
        until(lambda: len(server.requests) == 2)
        process.send_signal(signal.SIGINT)
        process.wait()
        prompts.write_text("edited\n")
        assert prony(line).returncode == 0
    assert [request.body["messages"][0]["content"] for request in server.requests[2:]] == ["edited", "edited"]


def test_use_server_token_count_false_is_obeyed(tmp_path):
    with serving() as server:
        run = api.profile(server.url, isl=4, request_count=2, use_server_token_count=False, artifact_dir=tmp_path)
    assert "stream_options" not in server.requests[0].body
    assert (run.summary["input_sequence_length"]["avg"], run.summary["usage_prompt_tokens"]["avg"]) == (4, 9)
    assert run.summary["token_count_source"] == {"input": "words", "output": "chunks", "tokenizer": None}


def test_a_later_run_in_the_same_folder_takes_nothing_from_a_run_or_a_sweep(mock, tmp_path):
    settings = {"isl": 8, "request_count": 2, "artifact_dir": tmp_path}
    api.sweep(mock, osl=2, concurrency=[1, 2], **settings)
    point = api.load(tmp_path / "concurrency_2")
    first = api.profile(mock, osl=3, **settings)
    second = api.profile(mock, osl=4, **settings)
    lengths = [run.records()["output_sequence_length"].to_pylist() for run in (point, first, second)]
    assert lengths == [[2, 2], [3, 3], [4, 4]]
    assert not (tmp_path / "sweep.json").exists()
    assert "mean output tokens 3 against 4" in str(api.compare(first, second).comparisons[0].warnings)


def test_a_benchmark_that_ends_early_still_prints_its_result(mock, tmp_path, spawn):
    line = f"sweep -u {mock} {SMALL} --request-count 1,100000 --artifact-dir {tmp_path} -o json"
    process = spawn([*PRONY, *line.split()])
    until((tmp_path / "requests_1" / ".aiperf_results_ready.json").exists)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["outcome"]["status"] == "interrupted"
    with serving() as server:
        gone = server.url
    assert 'failures="1"' in prony(f"profile -u {gone} -o junit", cwd=tmp_path).stdout


def test_a_run_whose_files_are_gone_keeps_its_summary_and_its_name(tmp_path):
    run = api.load(folder := store_run(tmp_path / "run", count=20))
    shutil.rmtree(folder)
    assert (run.folder, str(folder) in repr(run), run.outcome.status) == (folder, True, "passed")
    with pytest.raises(api.PronyError, match="no longer in"):
        run.records()
