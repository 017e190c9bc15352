"""The platform's parts that need no cluster: the results server, copied and lost logs, and watches that break."""

import asyncio
import hashlib
import io
import json
import tarfile
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta

import aiohttp
import msgspec
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace

from prony._launch.pod.inventory import take_inventory
from prony._launch.pod.results_server import platform_app
from prony_analysis.search import HISTORY_FILE
from prony_analysis.sweeps import SeriesState
from prony_cluster.log_search import search_cluster
from prony_common.bus.chunked_rpc import PART_BYTES, ChunkedRpc, collect
from prony_common.bus.memory import MemoryBus
from prony_common.errors import PronyError
from prony_common.files import SERIES_FILE
from prony_common.live import Live, write_live
from prony_common.logcopy import copy_of
from prony_common.plan import Phase
from prony_common.web import listen, serve_http
from prony_kube import names
from prony_kube.api import Api
from prony_kube.baselines import find_baseline
from prony_kube.controller import Listing, Report
from prony_kube.resources import Baseline, Resource, Upload
from prony_kube.store import InventoryOrder, Manifest, Retention, Store
from prony_kube.transfer import result_files
from prony_kube.watch import Mirror, WorkQueue
from prony_monitoring.logs import LogQuery
from prony_results.stored_api import apply_retention
from prony_triage.collect import Collector
from prony_triage.snapshot import Gap, Scope
from support.plans import make_plan, run_here
from support.stored import store_run

NOW = datetime.now(UTC)


def keep(store, namespace, epoch, days_ago=0, ttl_days=None, **more):
    incoming = store.incoming(namespace, "uid")
    (files := incoming / "draft" / "files").mkdir(parents=True)
    (files / "summary.json").write_text(str(epoch))
    who = {"kind": "BenchmarkJob", "namespace": namespace, "name": "one", "run": f"{epoch:012}", "epoch": epoch}
    when = {"stored_at": NOW - timedelta(days=days_ago), "ttl_days": ttl_days}
    store.keep(incoming, Manifest(**who | more, **when, report=Report(), runs=[], files=result_files(files)))


@asynccontextmanager
async def results_server(store, diagnosis=None):
    listener, url = listen("127.0.0.1", 0)
    settings = {"PRONY_TOKEN_KEY": "key", "PRONY_ADMIN_TOKEN": "admin", "PRONY_MAX_RESULT_BYTES": str(1 << 20)}
    serving = asyncio.create_task(serve_http(platform_app(store, Retention(30, 10), diagnosis, settings), listener))
    async with aiohttp.ClientSession(url, headers={"Host": "prony-results"}) as http:

        async def ask(path, token=None, method="GET", **options):
            headers = {names.TOKEN_HEADER: token} if token else options.pop("headers", {})
            async with http.request(method, f"/api/v1/{path}", headers=headers, **options) as response:
                return response.status, await response.text()

        yield ask
    serving.cancel()
    await asyncio.gather(serving, return_exceptions=True)


async def test_a_token_opens_one_namespace_and_no_path_leaves_it(tmp_path):
    store, own = Store(tmp_path), names.derived_token("key", "results", "a")
    keep(store, "a", 1)
    keep(store, "b", 2)
    async with results_server(store) as ask:
        theirs = "results/b/one/runs/latest/files/summary.json"
        assert await ask("results/a/one/runs/1/files/summary.json", own) == (200, "1")
        assert json.loads((await ask("results", own))[1])["items"] == [{"namespace": "a", "name": "one"}]
        assert [(await ask(theirs, token))[0] for token in (None, own, "admin")] == [401, 403, 200]
        assert (await ask(theirs, headers={"Authorization": "Bearer admin"}))[0] == 200
        forwarded = {"Host": "localhost:8081"}
        assert (await ask(theirs, headers=forwarded))[0] == 200
        assert (await ask(theirs, headers=forwarded | {"Origin": "http://elsewhere.example"}))[0] == 403
        for path in ("..%2Fmanifest.json", "..%2F..%2F..%2F..%2Fb%2Fone%2F2-000000000002%2Ffiles%2Fsummary.json"):
            assert (await ask(f"results/a/one/runs/1/files/{path}", own))[0] == 404


async def test_only_the_listed_uploads_are_taken(tmp_path):
    store, own = Store(tmp_path), names.derived_token("key", "results", "a")
    (folder := store.incoming("a", "uid")).mkdir(parents=True)
    (folder / "uploads.json").write_bytes(msgspec.json.encode([Upload("0/x", 4, hashlib.sha256(b"good").hexdigest())]))
    async with results_server(store) as ask:
        tries = [
            ("0/x", "wrong", b"good"),
            ("0/y", own, b"good"),
            ("0/x", own, b"evil"),
            ("0/x", own, b"good and more"),
        ]
        assert [(await ask(f"uploads/a/uid/{p}", t, "PUT", data=data))[0] for p, t, data in tries] == [
            403,
            404,
            400,
            400,
        ]
        assert not list((folder / "uploads").rglob("*x*"))
        assert (await ask("uploads/a/uid/0/x", own, "PUT", data=b"good"))[0] == 200
    assert (folder / "uploads/0/x").read_bytes() == b"good"


def packed(folder, name=None):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for path in folder.iterdir():
            tar.add(path, name or path.name)
    return data.getvalue()


async def test_a_namespaces_token_shows_that_namespace_alone_on_every_route(tmp_path):
    store, own, questions = Store(tmp_path / "volume"), names.derived_token("key", "results", "a"), []

    async def diagnosis(question):
        questions.append(question)
        return b'{"items": [], "not_checked": [], "lines": [], "gaps": []}'

    async with results_server(store, diagnosis) as ask:

        async def answer(path, token=own):
            status, text = await ask(path, token)
            assert status == 200, text
            return text

        ids = {}
        for namespace, model in (("a", "mine"), ("b", "hidden-model")):
            folder = store_run(tmp_path / model, input_config={"models": {"items": [{"name": model}]}})
            ids[namespace] = json.loads(
                (await ask(f"imports/{namespace}/{model}", "admin", "PUT", data=packed(folder)))[1]
            )["run"]
        (live := store.live("b", "b" * 12)).parent.mkdir(parents=True)
        write_live(live, Live(started=NOW, name="hidden-live"))
        (store.root / "results/b/hidden-damage/1-ffffffffffff").mkdir(parents=True)
        for path in ("jobs", "totals", "problems", "history", "leaderboard", "results", "jobs?namespace=b&q=hidden"):
            while "hidden" not in await answer(path, "admin"):
                await asyncio.sleep(0.02)
            assert "hidden" not in await answer(path)
        for path in (
            "jobs/{}",
            "jobs/{}/charts",
            "jobs/{}/explanation",
            "jobs/{}/files/profile_export.jsonl",
            f"compare?job={ids['a']}&job={{}}",
        ):
            assert [(await ask(path.format(ids[each]), own))[0] for each in "ab"] == [200, 404]
        refused = (
            "cluster/overview",
            "cluster/audit",
            "cluster/incidents",
            "findings?namespace=b",
            "cluster/logs?namespace=b",
            "profiles?namespace=b",
        )
        assert {(await ask(path, own))[0] for path in refused} == {403}
        assert {(await ask(path, own, "POST"))[0] for path in ("index", "cluster/nodes/n/bug-report")} == {403}
        assert (await ask("imports/b/x", own, "PUT", data=b""))[0] == 403
        assert (await ask("cluster/logs", headers={"Host": "localhost"}))[0] == 401
        assert not questions
        await answer("findings")
        assert "belongs to a node" in await answer("cluster/logs?source=kernel")
        await answer("cluster/logs")
    assert (questions[0].namespace, questions[1].search.namespace, questions[1].search.sources) == (
        "a",
        "a",
        ["container"],
    )


async def test_an_import_is_a_run_of_bounded_size_within_its_folder(tmp_path):
    store, folder = Store(tmp_path / "volume"), store_run(tmp_path / "run")
    whole, escaping = packed(folder), packed(folder, "../../x")
    (folder / "zeros").write_bytes(bytes(2 << 20))
    tries = {"named '../../x'": escaping, "holds over": packed(folder), "not a whole tar": whole[:300]}
    tries["holds no results"] = packed(store_run(tmp_path / "other"), "notes.txt")
    async with results_server(store) as ask:
        for cause, data in tries.items():
            status, text = await ask("imports/a/one", "admin", "PUT", data=data)
            assert (status, cause in text) == (400, True), text
    assert not [path for path in store.root.rglob("*") if path.is_file()]


async def test_an_import_is_a_last_pass_only_if_it_passed(tmp_path):
    store = Store(tmp_path / "volume")
    metadata = {"name": "gated", "namespace": "a", "uid": "u", "creationTimestamp": NOW}
    gated = msgspec.convert({"kind": "BenchmarkJob", "metadata": metadata}, Resource)
    erring = {"error_request_count": {"avg": 400}}
    folders = {
        "passed": [{}],
        "missed": [erring],
        "failed": [{"is_complete": False}],
        "interrupted": [{"was_cancelled": True}],
        "passed-sweep": [{}, {}],
        "missed-sweep": [{}, erring],
        "failed-oddly": [{"outcome": {"status": "failed", "exit_code": 999, "reason": "\x1b" * 5000}}],
    }
    async with results_server(store) as ask:
        for name, summaries in folders.items():
            for number, summary in enumerate(summaries, 1):
                below = f"concurrency_{number}" if summaries[1:] else ""
                store_run(tmp_path / name / below, count=20, concurrency=number, **summary)
            _, text = await ask(f"imports/a/{name}", "admin", "PUT", data=packed(tmp_path / name))
            assert json.loads(text)["outcome"] == name.partition("-")[0]
        (tmp_path / "wrapped").mkdir()
        (tmp_path / "passed-sweep").rename(tmp_path / "wrapped/sweep")
        (tmp_path / "wrapped/sweep" / SERIES_FILE).write_bytes(msgspec.json.encode(SeriesState()))
        _, text = await ask("imports/a/wrapped", "admin", "PUT", data=packed(tmp_path / "wrapped"))
        assert json.loads(text)["outcome"] == "interrupted"
        for odd in ({"outcome": {"status": "fine"}}, {"request_count": {"avg": 0}, "error_summary": [1]}):
            status, text = await ask("imports/a/odd", "admin", "PUT", data=packed(store_run(tmp_path / "odd", **odd)))
            assert (status, "is damaged" in text) == (400, True)
        (store_run(tmp_path / "newer") / HISTORY_FILE).write_text("[]")
        _, text = await ask("imports/a/newer", "admin", "PUT", data=packed(tmp_path / "newer"))
        assert json.loads(text)["outcome"] == ""
    assert [name for name in folders if find_baseline(store, gated, Baseline(name))] == ["passed", "passed-sweep"]
    [older] = store.runs("a", "passed")
    older.report = Report(exit_status=0)  # as an earlier release stored it
    store.pin(older, True)
    assert [bool(find_baseline(store, gated, Baseline("passed", run))) for run in ("last-pass", "pinned")] == [
        False,
        True,
    ]


async def test_a_schedules_name_shows_its_runs_and_deletes_none(tmp_path):
    store = Store(tmp_path)
    keep(store, "a", 1)
    keep(store, "a", 2, name="one-1", series="one")
    async with results_server(store) as ask:
        assert [each["name"] for each in json.loads((await ask("results/a/one/runs", "admin"))[1])["items"]] == [
            "one-1",
            "one",
        ]
        assert await ask("results/a/one/runs/latest/files/summary.json", "admin") == (200, "1")
        assert [(await ask("results/a/one/runs/latest", "admin", "DELETE"))[0] for _ in range(2)] == [200, 404]
        assert await ask("results/a/one/runs/latest/files/summary.json", "admin") == (200, "2")


async def test_a_slow_and_large_answer_crosses_the_bus_in_parts_and_holds_up_no_other():
    bus, large, released = MemoryBus(), bytes(range(256)) * (PART_BYTES // 100), asyncio.Event()

    async def answer(question):
        if question == b"bad":
            raise PronyError("No such node.", "Check it.")
        await released.wait()
        return large

    await bus.subscribe("rpc", ChunkedRpc(answer).handle)
    slow = asyncio.create_task(collect(lambda data: bus.request("rpc", data, 5), b"slow"))
    with pytest.raises(PronyError, match=r"No such node\. Check it"):
        await collect(lambda data: bus.request("rpc", data, 5), b"bad")
    assert not slow.done()
    released.set()
    assert await slow == large


def test_retention_goes_by_age_and_by_count_and_spares_what_it_cannot_read(tmp_path):
    store = Store(tmp_path)
    for epoch, days_ago, ttl_days in ((1, 0, None), (2, 31, None), (3, 31, 0), (4, 2, 1), (5, 29, None), (6, 99, None)):
        keep(store, "a", epoch, days_ago, ttl_days)
    newer = next(tmp_path.glob("results/a/one/6-*/manifest.json"))
    newer.write_text(newer.read_text().replace('"format_version": 1', '"format_version": 2'))
    apply_retention(store, Retention(days=30, runs=3), NOW)
    assert [manifest.epoch for manifest in store.runs("a", "one")] == [5, 3]
    assert newer.exists()


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a//b", ".hidden", "a\nb", "x\n"])
def test_a_controller_cannot_name_a_path_outside_its_folder(path):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"files": [{"path": path, "size": 1, "sha256": ""}]}, Listing)


def test_any_beginning_of_a_logs_copy_gives_a_ledger_that_adds_up(mock, tmp_path):
    bus, plan = MemoryBus(), make_plan(mock, Phase(concurrency=2, requests=60))
    plan = replace(plan, endpoint=replace(plan.endpoint, models=["mock"]))
    whole, _ = run_here(plan, tmp_path / "live", bus=bus)

    async def copy(offset):
        data = b""
        async with aclosing(copy_of(bus, plan.run, tmp_path / "live", offset)) as pieces:
            while b"Outcome" not in data:
                data += await anext(pieces)
        return data

    data, counts = asyncio.run(copy(0)), []
    assert data[1234:] == asyncio.run(copy(1234))
    for length in (*range(0, len(data), len(data) // 12), len(data)):
        (logs := tmp_path / str(length) / "log").mkdir(parents=True)
        (logs / plan.run).write_bytes(data[:length])
        found = take_inventory(logs.parent, InventoryOrder("The pod is gone."))
        assert not found.error
        for run in found.runs:
            scheduled, *outcomes = msgspec.structs.astuple(run.ledger)
            assert scheduled == sum(outcomes) == 60
            assert run.verdict == "incomplete" or run.ledger.succeeded == 60
            counts.append(run.ledger.succeeded)
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == 60
    assert found.runs[0].figures["request_latency"]["p99"] == whole["request_latency"]["p99"]
    (logs / plan.run).write_bytes(data.replace(b'"folder":"","gated":false', b'"folder":"../../escaped!"'))
    assert "No results could be built" in take_inventory(logs.parent, InventoryOrder("The pod is gone.")).error


@asynccontextmanager
async def scripted_api(folder, answer):
    app = web.Application()
    app.router.add_get("/api/{rest:.*}", answer)
    async with TestServer(app) as server:
        cluster = {"name": "c", "cluster": {"server": str(server.make_url(""))}}
        config = {
            "clusters": [cluster],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (folder / "config").write_text(yaml.safe_dump(config))
        async with Api(str(folder / "config")) as api:
            yield api


async def test_a_log_that_the_node_has_removed_is_a_gap_and_not_the_containers_words(tmp_path):
    now, hour, lost = datetime.now(UTC), timedelta(hours=1), "unable to retrieve container logs for containerd://5e1f"
    ended, own = {"terminated": {"exitCode": 1}}, f"{now.isoformat()} {lost}\n"
    pod = {
        "metadata": {"name": "a", "namespace": "n"},
        "spec": {"nodeName": "node", "containers": [{"name": "c"}]},
        "status": {"containerStatuses": [{"name": "c", "state": ended, "lastState": ended}]},
    }

    async def answer(request):
        if request.path.endswith("/log"):
            return web.Response(text=lost if request.query["previous"] == "true" else own)
        return web.json_response({"items": [pod], "metadata": {}})

    async with scripted_api(tmp_path, answer) as api:
        collector = Collector(api, Scope(namespace="n"))
        assert await collector.logs_of(pod, 10) == {"c": own}
        found = await search_cluster(api, LogQuery(text="unable", since=now - hour, until=now + hour), "app=a")
    why = "The node has removed that container's log."
    assert collector.snapshot.gaps == [Gap("the log of n/a/c before its restart", why)]
    assert ([line.text for line in found.lines], found.gaps) == ([lost], [f"n/a/c: {why}"])


async def test_a_watch_resumes_and_after_a_410_lists_again(tmp_path):
    def item(name, version):
        return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}

    lists = [[item("a", "1"), item("b", "2")], [item("b", "2"), item("d", "9")]]
    watches = {"2": [("ADDED", item("c", "3")), ("BOOKMARK", item("", "5"))], "5": [("ERROR", {"code": 410})]}
    told, caught_up = [], asyncio.Event()

    async def answer(request):
        if "watch" not in request.query:
            items = lists.pop(0)
            return web.json_response({"items": items, "metadata": items[-1]["metadata"]})
        if (version := request.query["resourceVersion"]) == "9":
            caught_up.set()
        return web.Response(
            text="".join(json.dumps({"type": t, "object": o}) + "\n" for t, o in watches.get(version, []))
        )

    async with scripted_api(tmp_path, answer) as api:
        mirror = Mirror(
            api, names.POD, None, lambda each, present: told.append("-+"[present] + each["metadata"]["name"])
        )
        watching = asyncio.create_task(mirror.run())
        await caught_up.wait()
        watching.cancel()
    assert told == ["+a", "+b", "+c", "+b", "+d", "-a", "-c"]


async def test_a_key_that_fails_or_hangs_holds_up_no_other():
    turns, done = [], asyncio.Event()

    async def work(key):
        turns.append(key)
        if key == "hangs":
            await asyncio.Future()
        if key == "fails" and turns.count(key) < 3:
            raise RuntimeError
        if key == "fails":
            done.set()

    queue = WorkQueue(work, at_once=2)
    working = asyncio.create_task(queue.run())
    for key in ("hangs", "fails", "fine", "fine"):
        queue.add(key)
    await done.wait()
    working.cancel()
    assert turns == ["hangs", "fails", "fine", "fails", "fails"]
