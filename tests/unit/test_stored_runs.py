"""Which stored runs stay, which is a baseline, and what the bucket has of them."""

import asyncio
import shutil
import socket
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest
from obstore.store import MemoryStore
from structlog.testing import capture_logs

from prony._commands.kube.stored_runs import runs_meant
from prony_analysis.baselines import compare_with_baseline
from prony_common.baselines import BaselineComparison
from prony_common.events import Ledger
from prony_kube.baselines import find_baseline
from prony_kube.controller import Report
from prony_kube.resources import Baseline, Resource, Spec
from prony_kube.store import Manifest, Quotas, Retention, Store, StoredRun
from prony_kube.transfer import result_files
from prony_results.bucket import Bucket, BucketError
from prony_results.stored_api import apply_retention, remove
from prony_scheduler.kube.follower import Archive, Follower
from prony_scheduler.kube.provider import Provider
from prony_scheduler.kube.settings import Settings
from prony_scheduler.kube.turn import Follow
from prony_scheduler.kube.vitals import Vitals
from support.stored import store_run

NOW = datetime.now(UTC)
COMPARED = {"comparison": BaselineComparison("passed", "")}


def keep(store, epoch, name="one", days_ago=0, exit_status=0, **more):
    incoming = store.incoming("a", "uid")
    (files := incoming / "draft" / "files").mkdir(parents=True)
    (files / "summary.json").write_text(str(epoch))
    (files / "records.jsonl").write_text("{}\n")
    run = StoredRun(
        run=f"{epoch:012}",
        summary_path="s",
        verdict="valid",
        verdict_reasons=[],
        ledger=Ledger(1, 1, 0, 0, 0, 0),
        was_cancelled=False,
        figures={},
    )
    who = {
        "kind": "BenchmarkJob",
        "namespace": "a",
        "name": name,
        "run": run.run,
        "epoch": epoch,
        "ttl_days": None,
    } | more
    manifest = Manifest(
        **who,
        stored_at=NOW - timedelta(days=days_ago),
        report=Report(exit_status=exit_status),
        runs=[run],
        files=result_files(files),
    )
    store.keep(incoming, manifest)
    return manifest


def epochs(store):
    return [each.epoch for each in store.of_namespace("a")]


def benchmark(name, **labels):
    metadata = {"name": name, "namespace": "a", "uid": "u", "creationTimestamp": NOW, "labels": labels}
    return msgspec.convert({"kind": "BenchmarkJob", "metadata": metadata}, Resource)


def test_newer_runs_push_out_neither_a_pinned_run_nor_one_that_is_for_ever(tmp_path):
    store = Store(tmp_path)
    keep(store, 1, ttl_days=0)
    keep(store, 2, days_ago=99, pinned=True)
    for epoch in (3, 4, 5):
        keep(store, epoch)
    apply_retention(store, Retention(days=30, runs=2), NOW)
    assert epochs(store) == [5, 4, 2, 1]


def test_a_schedules_last_pass_is_its_baseline_and_does_not_expire(tmp_path):
    store = Store(tmp_path)
    for epoch, exit_status in ((1, 0), (2, 0), (3, 3), (4, 1)):
        keep(store, epoch, f"night-{epoch}", 99, exit_status, series="night", **COMPARED)
    keep(store, 5, "night-shift")
    keep(store, 6, "night")
    keep(store, 7, "night", kind="Imported")
    resource = benchmark("night-5", **{"prony.dev/schedule": "night"})
    assert (
        find_baseline(store, resource, Baseline()).epoch,
        find_baseline(store, resource, Baseline(run="pinned")),
    ) == (2, None)
    apply_retention(store, Retention(days=30, runs=10), NOW)
    assert epochs(store) == [7, 6, 5, 2]


def test_the_last_pass_that_retention_keeps_is_the_one_that_is_found(tmp_path):
    """A copy of a schedule's benchmark has its label, and another name."""
    store = Store(tmp_path)
    keep(store, 1, "night-1", 99, series="night", **COMPARED)
    keep(store, 2, "copy", 99, series="night", **COMPARED)
    apply_retention(store, Retention(days=30, runs=10), NOW)
    assert find_baseline(store, benchmark("night-2", **{"prony.dev/schedule": "night"}), Baseline()).name == "copy"


def test_a_name_means_its_own_runs_before_a_schedules(tmp_path):
    store = Store(tmp_path)
    keep(store, 1, "night")
    keep(store, 2, "night-1", series="night")
    keep(store, 3, "night-2")
    keep(store, 4, "day-1", series="day")

    def meant(name, run=None):
        return [each.epoch for each in runs_meant(store.series("a", name), name, run)]

    assert [meant("night"), meant("night", "2"), meant("night", "3"), meant("day")] == [[1], [2], [], [4]]


def test_a_quota_is_for_one_namespace(tmp_path):
    store = Store(tmp_path)
    keep(store, 1)
    quotas = Quotas(default=4 / 2**30, namespaces={"b": 0})
    assert [bool(store.over_quota(name, quotas)) for name in "abc"] == [True, False, False]
    assert not store.over_quota("a", Quotas(default=1))


@pytest.mark.parametrize(
    ("slowness", "limits", "result"),
    [
        (1.5, ["ttft.p50>+10%"], "regressed"),
        (1, ["ttft.p50>+10%"], "passed"),
        (1.5, [], "compared"),
        (1, ["goodput<-5%"], "unknown"),
    ],
)
def test_a_comparison_names_no_folder(tmp_path, slowness, limits, result):
    def deployed(image):
        return {"deployment": {"replicas": 2, "gpus": None, "groups": [{"image": image, "arguments": []}]}}

    base = store_run(tmp_path / "base", **deployed("llm:1"))
    new = store_run(tmp_path / "new", seed=1, slowness=slowness, **deployed("llm:2"))
    found = compare_with_baseline(base, new, limits, "night", "0" * 12)
    assert (found.result, "image: llm:1 → llm:2" in found.answer) == (result, True)
    assert str(tmp_path) not in repr(found) + (new / "comparison.json").read_text()


def test_a_comparison_says_when_the_loads_differ_or_a_pod_restarted(tmp_path):
    found = compare_with_baseline(
        store_run(tmp_path / "base"),
        store_run(tmp_path / "new", 1, concurrency=1),
        ["ttft.p50>+10%"],
        "night",
        "0" * 12,
    )
    assert "differ" in found.answer
    restart = {"events": [{"time_ns": 1, "kind": "restarted", "subject": "a", "text": "a restarted"}]}
    shaken = store_run(tmp_path / "shaken", 2, timeline=restart, deployment={})
    assert "pod a restarted" in compare_with_baseline(tmp_path / "base", shaken, [], "night", "0" * 12).answer


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [
        ("404 Not Found", "NoSuchBucket", "does not exist"),
        ("403 Forbidden", "InvalidAccessKeyId", "InvalidAccessKeyId"),
    ],
)
def test_a_bucket_that_refuses_says_why(tmp_path, monkeypatch, status, code, said):
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code></Error>'
    reply = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()
    store = Store(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(reply)

        threading.Thread(target=answer, daemon=True).start()
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "ACCESS_KEY_ID": "a",
            "SECRET_ACCESS_KEY": "b",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        Bucket(store, "s3://results", cache_days=0).synchronize()
    assert said in store.bucket_state().trouble


def bucket_of(store, objects):
    bucket = Bucket(store, "s3://results", cache_days=0)
    bucket._objects = objects
    return bucket


def test_records_leave_the_volume_only_when_the_bucket_has_them_and_come_back_checked(tmp_path):
    store, objects = Store(tmp_path), MemoryStore()
    plain, pinned = keep(store, 1), keep(store, 2, pinned=True)
    records = store.files(plain) / "records.jsonl"
    bucket = bucket_of(store, objects)
    bucket.trim()
    assert records.exists()
    bucket.synchronize()
    bucket.trim()
    assert (records.exists(), (store.files(pinned) / "records.jsonl").exists()) == (False, True)
    bucket.fetch_folder(store.files(plain))
    assert records.read_text() == "{}\n"
    records.unlink()
    objects.put(f"{plain.place}/files/records.jsonl", b"[]\n")
    with pytest.raises(BucketError, match="damaged"):
        bucket.fetch(plain)


def test_a_new_volume_gets_back_all_but_what_was_deleted(tmp_path):
    store, objects = Store(tmp_path), MemoryStore()
    first, _, _ = keep(store, 1), keep(store, 2), keep(store, 10)
    bucket = bucket_of(store, objects)
    bucket.synchronize()
    remove(store, bucket, first)
    objects.put("a/junk/1-x/manifest.json", b"no JSON")
    shutil.rmtree(tmp_path / "results")
    bucket_of(store, objects).synchronize()
    assert (epochs(store), store.bucket_state().waiting, store.bucket_state().trouble) == ([10, 2], 0, "")


def gate_of(store):
    async def fetch(_):
        pass

    archive = Archive(store, None, 0, None, fetch)
    return Follower(benchmark("one"), Spec({}, fail_on=["ttft.p50>+10%"]), "", archive, Follow(""), None)._gate()


class Away:
    def list(self, *_):
        raise OSError("error sending request")


async def test_on_a_new_volume_a_baseline_is_not_missing_until_the_bucket_has_been_read(tmp_path):
    old, objects = Store(tmp_path / "old"), MemoryStore()
    passed = keep(old, 1)
    bucket_of(old, objects).synchronize()
    (tmp_path / "new").mkdir()
    store = Store(tmp_path / "new", has_bucket=True)
    provider = Provider(None, Settings(namespace="p", name="prony", image="i"), "", store, None)
    assert not provider._refusal(benchmark("two"), Spec({}, baseline=Baseline("one")))

    early = asyncio.create_task(gate_of(store))
    assert not (await asyncio.wait([early], timeout=0.05))[0]
    bucket_of(store, Away()).synchronize()
    comparison = await early
    assert (comparison.result, "does not answer" in comparison.answer) == ("unknown", True)

    bucket_of(store, objects).synchronize()
    assert (await gate_of(store)).run == passed.run
    assert provider._refusal(benchmark("two"), Spec({}, baseline=Baseline("three"))).name == "BaselineMissing"

    store.remove(passed)
    bucket_of(store, Away()).synchronize()  # a restart forgets nothing
    assert (await gate_of(store)).result == "first"


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        ("manifest.json", b"{", "manifest.json is damaged"),
        ("files/summary.json", b"9", "copy of summary.json is damaged"),
        ("files/summary.json", None, "lacks its summary.json"),
    ],
)
@pytest.mark.parametrize("older", [False, True])
async def test_a_baseline_that_is_damaged_in_the_bucket_is_unknown_until_it_is_mended(
    tmp_path, path, content, said, older
):
    old, objects = Store(tmp_path / "old"), MemoryStore()
    if older:
        keep(old, 1)
    passed = keep(old, 2)
    bucket_of(old, objects).synchronize()
    key = f"{passed.place}/{path}"
    whole = bytes(objects.get(key).bytes())
    objects.put(key, content) if content else objects.delete(key)
    (tmp_path / "new").mkdir()
    store = Store(tmp_path / "new", has_bucket=True)
    bucket = bucket_of(store, objects)
    bucket.synchronize()
    comparison = await gate_of(store)
    assert (comparison.result, said in comparison.answer, passed.place in comparison.answer) == ("unknown", True, True)
    provider = Provider(None, Settings(namespace="p", name="prony", image="i"), "", store, None)
    assert said in provider._refusal(benchmark("two"), Spec({}, baseline=Baseline("one"))).message
    assert find_baseline(store, benchmark("another"), Baseline()) is None

    objects.put(key, whole)
    bucket._checked_at = 0
    bucket.synchronize()
    assert (await gate_of(store)).run == passed.run


async def test_a_damaged_run_matters_only_if_it_may_be_the_baseline(tmp_path):
    store = Store(tmp_path)
    for epoch, name in ((1, "one"), (3, "night-3"), (4, "one-2")):
        (store.folder(keep(store, epoch, name)) / "manifest.json").write_text("{")
    assert (await gate_of(store)).result == "unknown"
    scheduled = benchmark("night-4", **{"prony.dev/schedule": "night"})
    assert find_baseline(store, scheduled, Baseline()).place == "a/night-3/3-000000000003"
    assert find_baseline(store, scheduled, Baseline(run="000000000009")) is None
    newer = keep(store, 2)
    assert (await gate_of(store)).run == newer.run


def test_a_run_that_has_lost_a_file_is_reported_and_holds_up_no_other(tmp_path):
    store, objects = Store(tmp_path), MemoryStore()
    damaged, whole = keep(store, 1), keep(store, 2)
    (store.files(damaged) / "summary.json").unlink()
    bucket = bucket_of(store, objects)
    vitals = Vitals(store, SimpleNamespace(is_refused=False, connected=True), {}, {})
    with capture_logs() as logged:
        bucket.synchronize()
        bucket.synchronize()
    assert [(each["place"], each["file"]) for each in logged] == [(damaged.place, "summary.json")]
    assert {each["path"].rsplit("/files", 1)[0] for page in objects.list() for each in page} == {
        whole.place,
        f"{whole.place}/manifest.json",
    }
    check = vitals.checks()[-1]
    assert (check.status, "1 stored run(s) cannot be copied" in check.detail) == ("warn", True)
    remove(store, bucket, damaged)
    bucket.synchronize()
    assert (vitals.checks()[-1].status, store.bucket_state().waiting) == ("pass", 0)
