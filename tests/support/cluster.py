"""A real cluster for the tests: kubectl, helm and prony kube, always with the context that was named."""

import base64
import json
import os
import shlex
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.processes import PRONY, ROOT, until

CONTEXT = os.environ.get("PRONY_TEST_CONTEXT", "")
IMAGE = os.environ.get("PRONY_TEST_IMAGE", "")
RUNNER_IMAGE = os.environ.get("PRONY_TEST_RUNNER_IMAGE", "")
RELEASED_CHART = os.environ.get("PRONY_TEST_RELEASED_CHART", "")
RELEASED_IMAGE = os.environ.get("PRONY_TEST_RELEASED_IMAGE", "")
CHART = ROOT / "deploy" / "helm" / "prony"
HOME, TEAM, OTHER_TEAM, SERVING = (f"test-{name}" for name in ("platform", "team-a", "team-b", "serving"))
PRIVILEGED = "test-privileged"
URL = f"http://mock.{SERVING}.svc:8000"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def run(command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def kubectl(line, *more, check=True, **options):
    return run(["kubectl", "--context", CONTEXT, *shlex.split(line), *more], check, **options)


def helm(line, *more, check=True):
    return run(["helm", "--kube-context", CONTEXT, *shlex.split(line), *more], check)


def get(line):
    return json.loads(kubectl(f"get -o json {line}").stdout)


def secret(key, name="prony-platform", place=HOME):
    return base64.b64decode(get(f"secret {name} -n {place}")["data"][key]).decode()


def apply(*objects, flags="", check=True):
    return kubectl(f"apply {flags} -f -", input=yaml.safe_dump_all(objects), check=check)


def await_established(crd):
    """kubectl wait fails outright on one that has no conditions yet."""
    until(lambda: kubectl(f"wait --for condition=Established {crd}", check=False).returncode == 0)


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED}}


def pod(name, place, command, **container):
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    own = {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "securityContext": security,
    }
    spec = {
        "containers": [own | container],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 1,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": place, "labels": {"app": name}},
        "spec": spec,
    }


def offer_gpus(count):
    """On the first node, and only to the scheduler. Returns the node's name."""
    name, room = get("nodes")["items"][0]["metadata"]["name"], {"nvidia.com/gpu": count and str(count)}
    patch = json.dumps({"status": {"capacity": room, "allocatable": room}})
    kubectl(f"patch node {name} --subresource status --type merge -p", patch)
    return name


def server(name, command):
    service = {"selector": {"app": name}, "ports": [{"name": "http", "port": 8000}]}
    probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    apply(
        pod(name, SERVING, command, readinessProbe=probe),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": SERVING}, "spec": service},
    )


def install_crds(chart):
    kubectl(f"apply --server-side --force-conflicts -f {chart / 'crds'}")
    await_established(f"-f {chart / 'crds'}")


def image_values(image):
    repository, _, tag = image.rpartition(":")
    return f"image.repository={repository},image.tag={tag}"


@contextmanager
def installed(chart, image, *values):
    """The platform and the mock server. Nothing of the platform is left afterwards."""
    server("mock", ["prony", "mock-server", "--host", "0.0.0.0"])
    install_crds(chart)
    helm(f"install prony {chart} -n {HOME} --wait --skip-crds --set {','.join([image_values(image), *values])}")
    try:
        kubectl(f"wait -n {SERVING} pod/mock --for condition=Ready --timeout 60s")
        yield
    finally:
        kubectl(f"delete benchmarkjobs,benchmarksweeps --all -n {TEAM}")
        helm(f"uninstall prony -n {HOME} --wait")
        kubectl(f"delete persistentvolumeclaims,secrets,leases --all -n {HOME}")


def job(name, place=TEAM, load=None, kind="BenchmarkJob", **spec):
    benchmark = {"model": "mock", "endpoint": {"urls": [URL]}, "dataset": {"isl": 16, "osl": 8}}
    benchmark |= {"profiling": load or {"concurrency": 2, "requests": 10}} | spec.pop("benchmark", {})
    metadata = {"name": name, "namespace": place}
    return {
        "apiVersion": "prony.dev/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": {"benchmark": benchmark, **spec},
    }


def status(name, place=TEAM, kind="benchmarkjob"):
    return get(f"{kind} {name} -n {place}").get("status", {})


def await_status(name, condition, place=TEAM, kind="benchmarkjob", limit_s=150):
    return until(lambda: condition(now := status(name, place, kind)) and now, limit_s, every_s=0.5)


def under_load(name, requests=20):
    return await_status(name, lambda now: now.get("requestsCompleted", 0) >= requests)


def finished(name, place=TEAM, kind="benchmarkjob"):
    return await_status(name, lambda now: "completionTime" in now, place, kind)


def pods(name, role=None, place=TEAM):
    selector = f"prony.dev/name={name}" + (f",prony.dev/role={role}" if role else "")
    return [each["metadata"]["name"] for each in get(f"pods -n {place} -l {selector}")["items"]]


def served():
    """Requests that the mock server has finished."""
    text = kubectl(f"get --raw /api/v1/namespaces/{SERVING}/services/mock:http/proxy/metrics").stdout
    return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith("vllm:request_success_total"))


@dataclass
class User:
    folder: Path
    flags: list

    def command(self, line, *more):
        return [*PRONY, "kube", *shlex.split(line), *map(str, more), *self.flags]

    @property
    def place(self):
        kubeconfig = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
        return {"cwd": self.folder, "env": os.environ | {"HOME": str(self.folder), "KUBECONFIG": kubeconfig}}

    def __call__(self, line, *more, check=True):
        return run(self.command(line, *more), check, stdin=subprocess.DEVNULL, **self.place)

    @contextmanager
    def dashboard(self):
        command = self.command("dashboard --port 0 --no-browser")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self.place) as forwarding:
            try:
                yield next(word for word in forwarding.stdout.readline().split() if "://" in word)
            finally:
                forwarding.kill()


def kubeconfig(path, user, place=TEAM):
    """For the same cluster, as someone else."""
    cluster = json.loads(kubectl("config view --minify --flatten -o json").stdout)["clusters"][0]
    context = {"name": "tenant", "context": {"cluster": cluster["name"], "user": "tenant", "namespace": place}}
    config = {"clusters": [cluster], "users": [{"name": "tenant", "user": user}], "contexts": [context]}
    path.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "tenant", **config}))
    return path
