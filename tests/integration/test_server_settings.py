"""A run records what its server says of itself, and finds its metrics or says how to turn them on."""

from support.fixtures import DATA
from support.processes import prony, summary_in
from support.scripted import serving, whole


def profile(routes, folder, owner):
    models = whole("200 OK", {"data": [{"id": "m", "owned_by": owner}]})
    with serving(routes=routes | {"/v1/models": models}) as server:
        return prony(f"profile -u {server.url} --isl 8 --osl 6 --request-count 4 --artifact-dir {folder}")


def test_settings_are_kept_and_compared_but_the_servers_key_is_not(tmp_path):
    for name, limit in (("base", 64), ("new", 2)):
        answer = {"version": "1.0", "max_total_num_tokens": 900, "max_running_requests": limit, "api_key": "hush-hush"}
        done = profile({"/server_info": whole("200 OK", answer)}, tmp_path / name, "sglang")
    [server] = summary_in(tmp_path / "new")["servers"]
    assert (server["kind"], server["version"], server["batch_requests"]) == ("sglang", "1.0", 2)
    assert "--enable-metrics" in done.stdout
    assert "Mean time" in done.stdout
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush-hush" in path.read_bytes()]
    assert "SGLang batch limit 64 → 2" in prony(f"compare {tmp_path}/base {tmp_path}/new").stdout


def test_nims_metrics_are_found(tmp_path):
    profile({"/v1/metrics": whole("200 OK", (DATA / "metrics" / "nim.prom").read_bytes())}, tmp_path, "system")
    [server] = summary_in(tmp_path)["servers"]
    assert (server["kind"], server["url"].endswith("/v1/metrics")) == ("nim", True)
