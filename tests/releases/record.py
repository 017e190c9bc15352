"""Records what a release stores, and what it prints about it: python record.py CHECKOUT ARCHIVE

CHECKOUT holds the release, with its .venv. Run this in the test cluster, as README.md says.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import cluster, processes
from support.processes import prony, serving, until
from support.releases import PRINTED, SERVER, SWEEP, mock_server, replies_about

LOAD = f"-u {SERVER} --isl 16 --osl 8"
PHASES = {"phases": [{"name": "low", "concurrency": 1, "requests": 6}, {"name": "high", "rate": 20, "requests": 30}]}


def stop(line, when, number):
    with subprocess.Popen([*processes.PRONY, *shlex.split(line)]) as process:
        until(when)
        process.send_signal(number)


def succeeded(folder):
    live = Path(folder, ".run", "live.json")
    return live.exists() and sum(stage["succeeded"] for stage in json.loads(live.read_text())["stages"])


def record_local():
    Path("phases.json").write_text(json.dumps(PHASES))
    with mock_server():
        prony(f"profile {LOAD} -f phases.json --slice-duration 1 --export-level raw --artifact-dir results/phases")
        for name in ("base", "new"):
            prony(f"profile {LOAD} --concurrency 2 --request-count 30 --artifact-dir results/{name}")
        prony(f"profile {LOAD} --request-timeout-seconds 0.001 --request-count 5 --artifact-dir results/errors")
        prony(f"sweep {LOAD} --concurrency 1,2,4,8 --request-count 16 --artifact-dir results/sweep")
        prony(f"sweep {LOAD} --num-profile-runs 2 --request-count 4 --artifact-dir results/repeats")
        search = "--slo ttft.p50<60ms --over concurrency --max 4 --request-count 12"
        prony(f"search {LOAD} {search} --artifact-dir results/search")
        first_point = Path("results/interrupted/concurrency_1/.aiperf_results_ready.json")
        stop(SWEEP, lambda: first_point.exists() and succeeded("results/interrupted"), signal.SIGINT)
        endless = f"profile {LOAD} --concurrency 2 --benchmark-duration 600 --artifact-dir results/cut-off"
        stop(endless, lambda: succeeded("results/cut-off") > 20, signal.SIGKILL)
    shutil.copy(processes.ROOT / "tests" / "support" / "ncu" / "ncu", ".")
    prony("ncu run --ncu ./ncu --artifact-dir results/kernels -- true")
    Path("ncu").unlink()


def record_cluster(checkout):
    cluster.apply(*map(cluster.namespace, (cluster.HOME, cluster.TEAM, cluster.SERVING)))
    with cluster.installed(checkout / "deploy" / "helm" / "prony", cluster.IMAGE):
        sweep = {"sweep": {"parameters": {"concurrency": [1, 2]}}, "slo": ["latency.p50<1ms"]}
        cluster.apply(cluster.job("done"), cluster.job("swept", kind="BenchmarkSweep", **sweep))
        cluster.finished("done")
        cluster.finished("swept", kind="bsw")
        cluster.apply(cluster.job("running", load={"concurrency": 2, "duration": 600}))
        cluster.under_load("running", 100)
        line = f"--context {cluster.CONTEXT} exec deploy/prony-operator -n {cluster.HOME} -- tar -c -C /data ."
        volume = subprocess.run(["kubectl", *line.split()], stdout=subprocess.PIPE).stdout
        Path("volume").mkdir()
        subprocess.run(["tar", "-x", "-C", "volume"], input=volume, check=True)
        cluster.apply(cluster.pod("broken", cluster.TEAM, ["false"]))
        until(lambda: "BackOff" in cluster.kubectl(f"get pod broken -n {cluster.TEAM}").stdout, 60, every_s=0.5)
        prony(f"kube bundle -n {cluster.TEAM} --context {cluster.CONTEXT} --output bundle.tar.gz")


def record_output():
    """In a copy, because `recover` changes its folder."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(".", copy, dirs_exist_ok=True)
        with serving(Path(copy, "results")) as url:
            output = {"api": replies_about(url)}
        output |= {line: json.loads(prony(line, cwd=copy).stdout) for line in PRINTED}
    Path("output.json").write_text(json.dumps(output))


def main(checkout, archive):
    processes.PRONY[:] = [str(checkout / ".venv" / "bin" / "python"), "-m", "prony"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record_local()
        record_cluster(checkout)
        record_output()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(".")


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
