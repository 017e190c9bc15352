"""`prony serve`, as a program uses it."""

import http.client
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from support.processes import PRONY, SHARED, TOKEN, prony, records_in, serving, until
from support.stored import sampled, store_run

SIGNED = {"Authorization": f"Bearer {TOKEN}"}


def ask(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection((parts := urlsplit(url)).netloc, timeout=30)
    connection.request(method, parts.path + path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    reply = connection.getresponse()
    reply.data = reply.read()
    connection.close()
    return reply


def get(url, path):
    reply = ask(url, f"api/v1/{path}")
    assert reply.status == 200, reply.data
    return json.loads(reply.data)


def names(url, query=""):
    return [job["name"] for job in get(url, f"jobs?{query}")["items"]]


def id_of(url, name):
    return next(job["id"] for job in get(url, "jobs?children=true")["items"] if job["name"] == name)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    for day, slowness in enumerate([1, 1.01, 0.99, 1, 1.5, 1.5], 1):
        store_run(
            root / f"day-{day}", day, slowness=slowness, start_time=f"2026-01-0{day}T00:00:00", benchmark_id="a" * 12
        )
    store_run(root / "wide", concurrency=8, start_time="2026-01-07T00:00:00", timeline=sampled([{"waiting": 3}]))
    store_run(root / "stopped", slowness=0.1, start_time="2026-01-08T00:00:00", was_cancelled=True)
    for load in (1, 2, 4):
        store_run(
            root / f"sweep/concurrency_{load}", slowness=max(1, load - 1), concurrency=load, start_time="2025-01-01"
        )
    (root / "sweep/sweep_aggregate").mkdir()
    for name, text in (
        ("cut", '{"request_count": '),
        ("sweep/concurrency_8", "[]"),
        ("newer", '{"request_count": {}, "prony_format_version": 9}'),
    ):
        (store_run(root / name) / "profile_export_aiperf.json").write_text(text)
    return root


@pytest.fixture(scope="module")
def url(root):
    with serving(root, "--base-path", "/behind", "--allow-host", "proxy.example") as url:
        yield url


def test_lists_are_filtered_sorted_and_paged_and_damage_hides_nothing(url):
    days = [f"day-{day}" for day in range(1, 7)]
    assert names(url) == ["stopped", "wide", *reversed(days), "sweep"]
    assert names(url, "q=DAY&sort=name&order=asc&limit=2&offset=2") == days[2:4]
    assert names(url, "sort=output_tokens_per_second&phase=Completed&limit=1") == ["wide"]
    assert names(url, "q=%25") == []
    page = get(url, "jobs?phase=Cancelled")
    assert (page["total"], page["phases"]) == (1, {"Completed": 8, "Cancelled": 1})
    assert len({job["id"] for job in get(url, "jobs?children=true&kind=run")["items"]}) == 11
    problems = get(url, "problems")["items"]
    assert [each["folder"] for each in problems] == ["cut", "newer", "sweep"]
    assert problems[1]["message"].startswith("newer/profile_export_aiperf.json is from a newer Prony")


def test_only_like_workloads_are_ranked_together(url):
    first, *others = get(url, "leaderboard?metric=ttft.p50")["items"]
    assert (first["workload"], first["runs"]) == ("m · about 50 in, about 20 out · concurrency 4", 7)
    values = [rank["value"] for rank in first["ranks"]]
    assert values == sorted(values)
    assert 97 < values[0] < 101  # not the cancelled run's 10
    assert sorted(board["workload"][-1] for board in others) == ["1", "2", "8"]
    assert b"no metric called" in ask(url, "api/v1/leaderboard?metric=nonsense").data


def test_history_has_a_line_for_each_workload_and_marks_a_shift_once(url):
    wide, trend = get(url, "history?metric=request_latency.avg")["items"]
    assert [each["shift"] and round(each["shift"], 1) for each in trend["points"]] == [*[None] * 4, 0.5, None]
    assert [each["changes"] for each in wide["points"] + trend["points"]] == [[]] * 7


def test_compare_and_sweep_give_the_commands_answers(url, root):
    found = get(url, f"compare?job={id_of(url, 'day-1')}&job={id_of(url, 'day-5')}")
    [pair] = json.loads(prony("compare day-1 day-5 -o json", cwd=root).stdout)["comparisons"]
    assert found["pairs"] == [pair]
    sweep = get(url, f"jobs/{id_of(url, 'sweep')}/sweep")
    assert sweep["answer"].startswith("The knee is at concurrency 2")
    marks = {each["job"]["load"][-1]: (each["is_knee"], each["on_pareto_front"]) for each in sweep["children"]}
    assert marks == {"1": (False, False), "2": (True, True), "4": (False, False)}


def test_who_may_ask(url):
    def status(path="api/v1/jobs", method="GET", **headers):
        return ask(url, path, method, **headers).status

    assert [status(), status(Host="localhost:1"), status(Host="[::1]:1"), status(Authorization="Bearer no")] == [
        200,
        200,
        200,
        401,
    ]
    assert [status(path, Host="evil.example", **SIGNED) for path in ("", "api/v1/jobs")] == [403, 403]
    assert [status(Host="proxy.example"), status(Host="proxy.example", **SIGNED)] == [401, 200]
    assert [status(Origin=origin) for origin in ("http://evil.example", "null", "http://localhost:1")] == [403] * 3
    assert [status(X_Forwarded_For="192.0.2.1"), status(Sec_Fetch_Site="cross-site")] == [401, 401]
    assert [status("api/v1/index", "POST"), status("api/v1/index", "POST", **SIGNED)] == [401, 200]
    assert status("api/v1/cluster/logs") == 401
    assert "unsafe" not in ask(url, "").headers["Content-Security-Policy"]
    assert ask(url.rstrip("/"), "").headers["Location"] == "behind/"
    live = f"{url.replace('http', 'ws')}api/v1/jobs/{id_of(url, 'wide')}/live"
    with pytest.raises(InvalidStatus):
        connect(live, origin="http://evil.example", proxy=None)
    with connect(live, proxy=None) as socket, pytest.raises(ConnectionClosedError, match="not known"):
        socket.send("wrong")
        socket.recv()


def test_no_route_reaches_a_file_that_is_not_a_result(tmp_path):
    outside, run = store_run(tmp_path / "outside"), store_run(tmp_path / "root/run")
    (run / "id_rsa").write_text("private")
    (run.parent / "linked").symlink_to(outside)
    for name, target in (
        ("logs", outside),
        ("phases", outside),
        ("profile_export.jsonl", outside / "profile_export.jsonl"),
    ):
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(target)
    (outside / "prony.log").write_text("private")
    with serving(run.parent) as url:
        assert names(url) == ["run"]
        job = f"jobs/{id_of(url, 'run')}"
        assert [each["path"] for each in get(url, job)["files"]] == ["profile_export_aiperf.json"]
        assert (
            ask(url, f"api/v1/{job}/files/profile_export_aiperf.json").data
            == (run / "profile_export_aiperf.json").read_bytes()
        )
        for path in (
            "id_rsa",
            "logs/prony.log",
            "profile_export.jsonl",
            "..%2F..%2Foutside/prony.log",
            outside / "prony.log",
        ):
            assert ask(url, f"api/v1/{job}/files/{path}").status == 404
        assert ask(url, "web/..%2Fapp.py").status == 404
        assert get(url, f"{job}/charts")["slowest"] == []


def test_the_index_follows_the_folders(tmp_path, mock, spawn):
    line = f"profile --url {mock} --osl 4 --concurrency 4 --artifact-dir {tmp_path / 'run'}"
    with serving(tmp_path) as url:
        prony(line, "--request-count", 60)
        [first] = until(lambda: get(url, "jobs?phase=Completed")["items"])
        latencies = sorted(each["metrics"]["request_latency"]["value"] for each in records_in(tmp_path / "run"))
        slowest = get(url, f"jobs/{first['id']}/charts")["slowest"]
        assert [each["request_latency"] for each in slowest] == latencies[:-21:-1]
        (tmp_path / "run/report.html").touch()
        again = spawn([*PRONY, *line.split(), "--benchmark-duration", 100])
        until(lambda: [job for job in get(url, "jobs?phase=Running")["items"] if job["figures"]])
        assert get(url, f"jobs/{first['id']}")["job"] == first | {"moved_aside": True}
        assert not (tmp_path / "run/report.html").exists()
        again.kill()
        [killed] = until(lambda: get(url, "jobs?phase=Failed")["items"])
        assert killed["error"].endswith(f"prony recover {tmp_path / 'run'}")
        shutil.rmtree(tmp_path / "run/earlier")
        store_run(tmp_path / os.fsdecode(b"caf\xe9"))
        until(lambda: sorted(names(url)) == ["caf\ufffd", "run"])


@pytest.mark.skipif(not SHARED.exists(), reason="needs AIPerf's sample")
def test_a_folder_of_aiperfs_is_read_as_it_is():
    with serving(SHARED / "reference/aiperf-sample") as url:
        [job] = get(url, "jobs")["items"]
        assert (job["tool"], job["workload"]) == ("aiperf 0.13.0", "truth · chat · 64 in, 16 out · concurrency 4")
        assert len(get(url, f"jobs/{job['id']}/charts")["slowest"]) == job["figures"]["requests"] == 20


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(url, tmp_path):
    ids = [id_of(url, name) for name in ("wide", "sweep", "stopped")]
    (tmp_path / "schemathesis.toml").write_text(
        f"dictionaries.ids.values = {json.dumps(ids)}\n"
        'parameters."path.id" = {dictionary = "ids", probability = 0.8}\n'
    )
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    flags = ["--url", url, "-H", f"X-Prony-Token: {TOKEN}", "--checks", checks, "--phases", "fuzzing", "--seed", "1"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}api/v1/openapi.json", *flags]
    examples = os.environ.get("PRONY_TEST_EXAMPLES", "15")
    done = subprocess.run(
        [*command, "-n", examples], capture_output=True, text=True, cwd=tmp_path, env=os.environ | {"NO_PROXY": "*"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
