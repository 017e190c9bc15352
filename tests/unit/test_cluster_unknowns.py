"""What could not be read of a cluster is never shown as zero, fine or failed."""

import asyncio
import json
import os
import random
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import HTTPException

from prony_cluster.dashboard import answer
from prony_cluster.log_search import search_cluster
from prony_common.errors import PronyError
from prony_common.ordering import natural_key
from prony_kube.api import Api
from prony_monitoring.logs import LogQuery
from prony_monitoring.questions import Question
from prony_results.dashboard import cluster_answers
from prony_results.dashboard.cluster_answers import ClusterAnswers
from support.fixtures import json_of, output_of
from support.stand_in_cluster import HANG, Cluster, agent, incident, log_of, node, pod


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    nodes = [
        node("n-10", cordoned=True),
        node("n-2", fault="It fell off the bus."),
        node("n-1"),
        node("n-3", fault="x"),
    ]
    pods = [pod("a", "serve", "n-10", 3, team="search"), pod("a", "small", "n-2"), pod("b", "hidden", "n-2", 2)]
    quota = {"metadata": {"name": "q", "namespace": "b"}, "spec": {"hard": {"requests.nvidia.com/gpu": "4"}}}
    cluster = Cluster(nodes=nodes, pods=pods, resourcequotas=[quota])
    for name in list(os.environ):
        if name.startswith("PRONY_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with cluster.running(tmp_path) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield cluster


def with_api(work):
    async def run():
        async with Api() as api:
            return await work(api)

    return asyncio.run(run())


def ask(topic, **more):
    return json.loads(with_api(lambda api: answer(api, Question(topic, **more))))


def audit():
    return {each["id"]: each for each in ask("audit")["items"]}


def having(status, checks):
    return {name for name, each in checks.items() if each["status"] == status}


@pytest.mark.parametrize("status", [422, 503])
def test_nothing_fails_an_audit_because_prometheus_gave_no_answer(cluster, status):
    cluster.faults["/prometheus"] = status
    checks = audit()
    assert having("fail", checks) == set()
    assert having("not-applicable", checks) == {"gb200", "nvlink", "infiniband"}  # the nodes' labels tell
    for name in ("dcgm", "kv_cache", "kernel_logs", "slurm", "job_history", "alerting", "perf"):
        assert (checks[name]["status"], "too many samples" in checks[name]["evidence"]) == ("manual", True)


def test_one_refused_query_leaves_only_its_checks_unmade(cluster):
    before = audit()
    cluster.faults["pcie_aer"] = cluster.faults["DCGM_FI_DEV_GPU_TEMP"] = 422
    checks = audit()
    assert having("fail", before) - having("fail", checks) == {"pcie_aer"}
    assert checks["dcgm"]["evidence"] == "Prometheus has no series for gpu_utilization, gpu_memory and gpu_power."
    missing = " ".join(ask("overview")["missing"])
    assert (missing.count("gpu_temperature"), "did not answer for gpu_temperature." in missing) == (1, True)


def test_prometheus_is_missing_only_if_it_could_be_looked_for(cluster, monkeypatch):
    monkeypatch.delenv("PRONY_PROMETHEUS_URL")
    assert audit()["dcgm"]["status"] == "fail"
    cluster.faults["/services"] = 403
    checks = audit()
    assert having("fail", checks) == set()
    assert "PRONY_PROMETHEUS_URL" in checks["dcgm"]["evidence"]


def gpu_counts(group):
    return [group[key] for key in ("gpus", "gpus_taken", "gpus_unavailable", "gpus_free")]


def test_gpus_are_taken_unavailable_or_free_and_a_node_names_their_holders(cluster):
    overview = json_of("cluster overview")
    assert gpu_counts(overview["cluster"]) == [32, 5, 19, 8]
    nodes = {each["name"]: each for each in overview["nodes"]}
    assert list(nodes) == ["n-2", "n-3", "n-10", "n-1"]
    assert gpu_counts(nodes["n-10"]) == [8, 3, 5, 0]
    assert nodes["n-10"]["holders"] == [{"namespace": "a", "pod": "serve", "team": "search", "gpus": 3}]
    assert nodes["n-1"]["holders"] == []
    assert "a/serve (team search, 3 GPU(s))" in output_of("cluster overview --node", "n-10 ")


@pytest.mark.parametrize(("status", "is_own_read"), [(403, True), (500, False)])
def test_without_all_pods_the_use_of_gpus_is_unknown(cluster, status, is_own_read):
    cluster.faults["/api/v1/pods"] = status
    overview = json_of("cluster overview")
    assert gpu_counts(overview["cluster"]) == [32, None, None, None]
    assert ({each["holders"] for each in overview["nodes"]}, overview["not_read"]) == ({None}, ["pods"])
    teams = {each["namespace"]: (each["pods_read"], each["gpus"]) for each in overview["namespaces"]}
    assert teams == {"b": (False, None)} | ({"a": (True, 3)} if is_own_read else {})


def test_a_node_is_not_said_to_be_absent_if_the_nodes_were_not_read(cluster):
    cluster.faults["/nodes"] = 403
    with pytest.raises(PronyError, match="The nodes were not read"):
        output_of("cluster overview --node n-1")


def test_the_terminal_counts_the_pending_pods_that_it_leaves_out(cluster):
    cluster.objects["pods"] += [pod("a", f"waits-{number}") for number in range(66)]
    assert "… and 56 more" in output_of("cluster overview")
    assert len(ask("overview")["troubled_pods"]) == 66


def test_a_namespace_hears_of_its_own_nodes_faults_and_of_no_other_tenant(cluster):
    found = ask("findings", namespace="a")
    assert [(each["id"], each["objects"]) for each in found["items"]] == [("node_gpu_fault", ["node/n-2"])]
    assert found["items"] == json_of("kube debug -n a")["findings"]
    assert "hidden" not in json.dumps(found)


def test_a_node_without_an_agent_is_not_watched(cluster):
    cluster.objects["pods"] += [agent("n-1"), agent("n-2")]
    cluster.incidents["agent-n-2"] = [incident("n-2", "0")]
    cluster.faults["agent-n-1:"] = 503
    found = ask("incidents")
    assert (found["total"], found["watched"], found["unwatched"]) == (1, 1, ["n-3", "n-10"])
    assert "The agent on n-1: It is refused." in found["not_checked"]
    assert [ask("incidents", node=name)["watched"] for name in ("n-1", "n-2", "n-3")] == [0, 1, 0]
    cluster.faults["/api/v1/pods"] = 403
    assert ask("incidents")["not_checked"] == ["The agents: you may not list pods everywhere."]


def search(limit_s=None, **fields):
    now = datetime.now(UTC)
    query = LogQuery(since=now - timedelta(hours=1), until=now, sources=["container"], **fields)
    return with_api(lambda api: search_cluster(api, query, limit_s=limit_s))


def test_colours_are_neither_shown_nor_in_a_searchs_way(cluster):
    cluster.logs["serve"] = log_of("\x1b[2K\x1b[1;31mERROR\x1b[0m no memory\x1b[A", "a[0m stays")
    assert [(line.level, line.text) for line in search(text="error no").lines] == [("error", "ERROR no memory")]
    assert [line.text for line in search(text="stays").lines] == ["a[0m stays"]


def test_logs_that_hang_are_counted_as_not_searched(cluster):
    cluster.faults["/log"] = HANG
    assert search(0.05).gaps == ["Only 0 of 3 logs were searched within 0.05 s. Name a namespace or a node."]


def test_a_slow_answer_is_refused_at_first_and_then_given_with_the_time_of_its_reading(monkeypatch):
    monkeypatch.setattr(cluster_answers, "WAIT_S", 0.01)
    monkeypatch.setattr(cluster_answers, "CACHE_S", 600)
    asked = []

    async def run():
        may_answer = asyncio.Event()

        async def slowly(_):
            asked.append(datetime.now(UTC))
            await may_answer.wait()
            return b"{}"

        answers = ClusterAnswers(slowly)
        with pytest.raises(HTTPException, match="424: The cluster was not read"):
            await answers.shared(Question("audit"))
        with pytest.raises(HTTPException, match="424: The cluster was not read"):
            await answers.fresh(Question("logs"), 0.01)
        may_answer.set()
        await asyncio.sleep(0)
        return [(await answers.shared(Question("audit"))).read_at for _ in range(2)]

    first, cached = asyncio.run(run())
    assert (len(asked), first) == (2, cached)
    assert first <= asked[0]


def test_names_sort_by_their_numbers():
    chance = random.Random(1)
    for _ in range(50):
        pairs = [(chance.randrange(30), chance.randrange(1000)) for _ in range(20)]
        names = sorted((f"rack{rack}-n{number}" for rack, number in pairs), key=natural_key)
        assert names == [f"rack{rack}-n{number}" for rack, number in sorted(pairs)]


def test_a_user_of_one_namespace_is_told_how_to_see_it(cluster):
    allowed = cluster.answer
    refused = 403, json.dumps({"message": "User ada cannot list that at the cluster scope"})
    cluster.answer = lambda address: allowed(address) if "/namespaces/a/" in address else refused
    assert "?namespace=NAME" in ask("findings")["not_checked"][0]
    assert "?namespace=NAME" not in str(ask("findings", namespace="a"))
    for topic in ("profiles", "schedules"):
        with pytest.raises(PronyError, match="namespace=NAME"):
            ask(topic)
        assert ask(topic, namespace="a") == []
