"""Schedules and baselines in the dashboard's API."""

import json
from urllib.error import HTTPError

import msgspec
import pytest

from prony_common.errors import PronyError
from prony_kube.names import derived_token
from prony_kube.schedule_overview import readings_of
from prony_kube.store import Store
from support.histories import answering, benchmark_resource, keep_scheduled, platform, ready, schedule_resource
from support.processes import fetch

TOKEN_A = derived_token("key", "results", "a")


def get(url, path, token="admin"):
    return json.loads(fetch(f"{url}api/v1/{path}", token))


def refusal(url, path, token="admin"):
    with pytest.raises(HTTPError) as refused:
        get(url, path, token)
    with refused.value as reply:
        return reply.code, json.load(reply)["detail"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("volume"))
    first = keep_scheduled(store, "a", 1, 1)
    second = keep_scheduled(store, "a", 2, 1, first)
    keep_scheduled(store, "a", 3, 2, second)
    keep_scheduled(store, "b", 1, 1)
    return store


@pytest.fixture(scope="module")
def url(store):
    schedule = schedule_resource("a", conditions=ready("Running"), nextScheduleTime="2026-03-06T01:00:00Z")
    with platform(store, answering([schedule], [benchmark_resource(schedule, 4, phase="Queued")])) as url:
        yield url


def test_a_schedule_has_its_trigger_its_jobs_verdicts_and_its_baseline(url):
    own, deleted = get(url, "schedules")["items"]
    assert (own["facts"]["cron"], own["facts"]["rollout"]) == ("0 2 * * *", "deployment/llm")
    assert own["facts"]["next_run"] == "2026-03-06T01:00:00Z"
    jobs = [(job["name"], job["outcome"], job["comparison"] and job["comparison"]["result"]) for job in own["jobs"]]
    assert jobs == [
        ("llm-4", "", None),
        ("llm-3", "missed", "regressed"),
        ("llm-2", "passed", "passed"),
        ("llm-1", "passed", "first"),
    ]
    assert (own["baseline"]["state"], own["baseline"]["name"]) == ("found", "llm-2")
    assert (deleted["namespace"], deleted["is_deleted"], deleted["total"]) == ("b", True, 1)
    [page] = get(url, "schedules?namespace=a&name=llm&top=2&skip=3")["items"]
    assert ([job["name"] for job in page["jobs"]], page["total"]) == (["llm-1"], 4)


def test_a_namespaces_token_shows_only_its_own(url):
    assert [each["namespace"] for each in get(url, "schedules", TOKEN_A)["items"]] == ["a"]
    assert refusal(url, "schedules?namespace=b", TOKEN_A)[0] == 403
    assert refusal(url, "jobs/b00000000001/baseline", TOKEN_A)[0] == 404
    found = get(url, "compare?job=a00000000001&job=b00000000001&partial=true", TOKEN_A)
    assert [(each["id"], each["job"]) for each in found["left_out"]] == [("b00000000001", None)]
    assert [len(get(url, "history", token)["items"]) for token in (TOKEN_A, "admin")] == [1, 2]


def test_a_job_has_its_stored_comparison_and_history_marks_it(url, store):
    found = get(url, "jobs/a00000000003/baseline")
    assert found["comparison"] == json.loads(msgspec.json.encode(store.runs("a", "llm-3")[0].comparison))
    assert (found["baseline"]["name"], bool(found["comparison"]["changes"])) == ("llm-2", True)
    assert get(url, "jobs/a00000000002/baseline")["compared_jobs"] == 1
    [line] = get(url, "history", TOKEN_A)["items"]
    marks = [(point["is_baseline"], point["job"]["comparison"]["result"]) for point in line["points"]]
    assert marks == [(True, "first"), (True, "passed"), (False, "regressed")]


def test_too_many_or_missing_jobs_of_a_comparison_are_told_in_plain_words(url):
    seven = "&".join(["job=a00000000001"] * 7)
    assert refusal(url, f"compare?{seven}") == (422, "A comparison takes 2 to 6 jobs, and this has 7.")
    assert refusal(url, "compare?job=x") == (422, "A comparison takes 2 to 6 jobs, and this has 1.")
    assert refusal(url, "compare?job=a00000000001&job=gone")[0] == 404


def test_a_cluster_that_is_not_read_has_not_lost_its_schedules(store):
    async def away(_):
        raise PronyError("The API server does not answer.")

    with platform(store, away) as url:
        found = get(url, "schedules")
    assert "does not answer" in found["not_checked"][0]
    unknowns = [(each["facts"], each["is_deleted"], each["baseline"]["state"]) for each in found["items"]]
    assert unknowns == [(None, False, "not read")] * 2


def test_a_damaged_baseline_is_not_read_and_a_missing_one_is_none(tmp_path):
    store = Store(tmp_path)
    (store.folder(keep_scheduled(store, "a", 1, 1)) / "manifest.json").write_text("{")
    with platform(store, answering([schedule_resource("a"), schedule_resource("b")], [])) as url:
        assert [each["baseline"]["state"] for each in get(url, "schedules")["items"]] == ["not read", "none"]


def test_a_templates_secrets_and_another_namespaces_benchmarks_are_not_passed_on():
    schedule = schedule_resource("a")
    schedule["spec"]["template"]["spec"]["benchmark"]["endpoint"]["api_key"] = "sk-secret"
    stranger = benchmark_resource(schedule, 1)
    stranger["metadata"]["namespace"] = "b"
    [reading] = readings_of([schedule], [stranger])
    assert (reading.jobs, b"sk-secret" in msgspec.json.encode(reading)) == ([], False)
