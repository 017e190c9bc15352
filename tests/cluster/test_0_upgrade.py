"""From the last release to this checkout. It runs first, because the other tests share one installation."""

import json
from pathlib import Path

import pytest

from support.cluster import (
    CHART,
    CONTEXT,
    HOME,
    IMAGE,
    RELEASED_CHART,
    RELEASED_IMAGE,
    TEAM,
    User,
    apply,
    await_status,
    finished,
    get,
    helm,
    image_values,
    install_crds,
    installed,
    job,
    kubectl,
    served,
    status,
    under_load,
)
from support.processes import summary_in

pytestmark = pytest.mark.skipif(not (IMAGE and RELEASED_IMAGE), reason="it needs the release's image, and this one's")
UNREACHABLE = "latency.p50<1ms"


def images_of(name):
    pods = get(f"pods -n {TEAM} -l prony.dev/name={name}")["items"]
    return {container["image"] for pod in pods for container in pod["spec"]["containers"]}


def test_an_upgrade_keeps_stored_results_and_lets_running_benchmarks_finish(tmp_path):
    user = User(tmp_path, ["--context", CONTEXT, "-n", TEAM])
    with installed(Path(RELEASED_CHART), RELEASED_IMAGE):
        apply(job("stored"))
        finished("stored")
        points = {"parameters": {"duration": [1, 600]}}
        apply(job("sweep", kind="BenchmarkSweep", load={"concurrency": 1}, sweep=points, slo=[UNREACHABLE]))
        apply(job("running", load={"concurrency": 2, "requests": 1500}, slo=[UNREACHABLE]))
        under_load("running")
        await_status("sweep", lambda now: now.get("currentCell") == "duration_600", kind="bsw")

        install_crds(CHART)
        helm(f"upgrade prony {CHART} -n {HOME} --reset-then-reuse-values --wait --set {image_values(IMAGE)}")
        assert get(f"deploy prony-operator -n {HOME}")["spec"]["template"]["spec"]["containers"][0]["image"] == IMAGE
        assert (status("running")["phase"], images_of("running")) == ("Running", {RELEASED_IMAGE})

        user("cancel sweep")
        now = finished("sweep", kind="bsw")
        assert (now["phase"], now["outcome"]["status"]) == ("Cancelled", "interrupted")
        now = finished("running")
        assert (now["phase"], now["exitCode"], now["outcome"]["status"]) == ("Completed", 3, "missed")
        for name, folder in (("stored", "stored"), ("running", "running"), ("sweep", "sweep/duration_1")):
            user(f"results {name}")
            assert summary_in(tmp_path / "artifacts" / folder)["is_complete"]
        assert summary_in(tmp_path / "artifacts" / "running")["ledger"]["succeeded"] == 1500 < served()

        apply(job("after"))
        assert finished("after")["outcome"]["status"] == "passed"
        assert "missed" in kubectl(f"get bj running -n {TEAM}").stdout
        assert len(json.loads(user("results list-runs stored -o json").stdout)) == 1
