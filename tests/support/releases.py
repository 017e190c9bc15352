"""What released versions left in tests/releases, and the steps that both the recording and the tests take."""

import json
import re
import urllib.request

from support import processes

RELEASES = sorted(path.parent for path in (processes.ROOT / "tests" / "releases").glob("*/surface.txt"))
# A sweep resumes only with the same URL, so this address is fixed. Nothing else is likely to use it.
HOST = "127.0.49.1"
PORT = "18491"
SERVER = f"http://{HOST}:{PORT}"
SWEEP = f"sweep -u {SERVER} --isl 16 --osl 8 --concurrency 1,2 --request-count 24 --artifact-dir results/interrupted"
PRINTED = [
    "compare results/base results/new --fail-on ttft.p50>+50% -o json",
    "explain results/phases -o json",
    "ncu import results/kernels -o json",
    "kube debug --bundle bundle.tar.gz -o json",
    "recover results/cut-off -o json",
]

# In a short run, a median's interval spanned nearly all its values, so that a doubling passed a gate.
CORRECTED = {PRINTED[0]: re.compile(r"\.comparisons\[0\]\.changes\[[024]\]\.(low|high) was ")}
# The bundle has no ResourceSlices, so a node without a device plugin is not known to have no GPU.
CORRECTED["kube debug --bundle bundle.tar.gz -o json"] = re.compile(r"\.nodes\[0\]\.gpu\.\w+ was 0, and is None")
# A trial that failed was on the Pareto front, and no legend said that it failed.
CORRECTED["api"] = re.compile(
    r"\.search\.sweep\.(charts\[[01]\]\.layout\.showlegend|charts\[2\]\.data\[0\]\.[xy]"
    r"|children\[1\]\.on_pareto_front) was "
)


def mock_server():
    return processes.mock_server("--host", HOST, "--port", PORT, "--max-batch", "2")


def replies_about(url, token=None):
    """The API's answers about each job, by its name."""

    def get(path):
        request = urllib.request.Request(
            f"{url}api/v1/{path}", headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)

    replies = {"problems": get("problems"), "profiles": get("profiles")}
    for job in get("jobs?children=true&limit=100")["items"]:
        replies[job["name"]] = get(f"jobs/{job['id']}")
        if job["kind"] != "run":
            replies[job["name"]]["sweep"] = get(f"jobs/{job['id']}/sweep")
    return replies


def losses(old, new, path=""):
    """The keys, items and numbers of `old` that `new` lacks. Texts may be reworded."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from losses(value, new[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        if path.endswith(".files") and all(isinstance(each, dict) and "path" in each for each in old):
            by_path = {each["path"]: each for each in new}  # their order is the file system's
            new = [by_path.get(each["path"]) for each in old]
        for place, value in enumerate(old):
            yield from losses(value, new[place], f"{path}[{place}]")
    elif isinstance(old, float) and isinstance(new, float):
        if abs(old - new) > 1e-6 * abs(old):
            yield f"{path} was {old}, and is {new}"
    elif old is not None and old != new and not (isinstance(old, str) and isinstance(new, str)):
        yield f"{path} was {old!r:.200}, and is {new!r:.200}"
