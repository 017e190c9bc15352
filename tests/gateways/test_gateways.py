"""HTTP/2, client certificates and a proxy's tunnel, against real programs."""

import json
import threading

import pytest

from support.processes import prony, records_in, summary_in, until
from support.scripted import DONE, FINISH, TOKENS, close, event, good, serving, streamed, whole

METRICS = {
    "/v1/models": whole("200 OK", {"data": [{"id": "m"}]}),
    "/metrics": whole("200 OK", b"vllm:num_requests_waiting 0\n"),
}


def spaced(_):
    return streamed(0.05, *(step for token in TOKENS for step in (token, 0.01)), FINISH, DONE)


@pytest.fixture
def profile(tmp_path, keys):
    def run(url, flags, count=12, concurrency=6):
        line = f"profile -u {url} --ca-cert {keys}/ca.pem --osl 6 --workers-max 1 --artifact-dir {tmp_path}/out"
        return prony(f"{line} --request-count {count} --concurrency {concurrency} {flags}")

    return run


def errors_in(folder):
    return {group["error_details"]["type"]: group["count"] for group in summary_in(folder / "out")["error_summary"]}


@pytest.mark.parametrize("listen", ["http2", "ssl http2", "ssl", ""])
@pytest.mark.parametrize("through_proxy", [False, True], ids=["direct", "proxy"])
def test_the_load_the_probe_and_the_metrics_all_go_the_same_way(
    nginx, proxy, keys, profile, tmp_path, listen, through_proxy
):
    flags = "--http2" * ("http2" in listen) + f" --proxy {proxy.url}" * through_proxy
    flags += f" --client-cert {keys}/client.crt --client-key {keys}/client.key" * ("ssl" in listen)
    with nginx(listen, "ssl_verify_client on;" * ("ssl" in listen), answer=spaced, routes=METRICS) as gateway:
        done = profile(gateway.url, f"{flags} --export-level raw")
    summary = summary_in(tmp_path / "out")
    assert (done.returncode, summary["ledger"]["succeeded"], summary["inter_chunk_latency"]["count"]) == (0, 12, 60)
    assert (summary["client"]["clock_source"], summary["client"]["doubtful_share"]) == ("kernel", 0)
    assert summary["time_to_first_token"]["min"] >= 50
    assert summary["servers"][0]["kind"] == "vllm"
    log = gateway.log()
    assert {(line[0], line[4]) for line in log} == {
        ("HTTP/2.0" if "http2" in listen else "HTTP/1.1", "SUCCESS" if "ssl" in listen else "-")
    }
    connections = {line[1] for line in log}
    assert proxy.log().count("CONNECT 127.0.0.1") == len(connections) * through_proxy
    assert len({line[1] for line in log if line[2] == "POST"}) == 1 + (1 if "http2" in listen else 6)
    assert ("through the proxy" in done.stdout) == through_proxy
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not any(secret in stored for secret in (b"a-proxy-password", b"c29tZW9uZTph", b"PRIVATE KEY"))
    assert not any("Proxy-Authorization" in request.headers for request in gateway.server.requests)


@pytest.mark.parametrize("settings", ["http2_max_concurrent_streams 4;", "keepalive_requests 7;"])
def test_a_limit_on_a_connection_costs_no_request_and_sends_none_twice(nginx, profile, tmp_path, settings):
    with nginx("ssl http2", settings, answer=lambda _: good(0.3)) as gateway:
        profile(gateway.url, "--http2", count=60, concurrency=20)
    ids = [request.headers["X-Request-ID"] for request in gateway.server.requests]
    assert (errors_in(tmp_path), len(ids), len(set(ids)), gateway.server.peak) == ({}, 60, 60, 20)


def test_more_streams_than_one_connection_takes(nginx, profile, tmp_path):
    with nginx("http2", answer=lambda _: good(1.5)) as gateway:
        profile(gateway.url, "--http2", count=250, concurrency=250)
    assert (errors_in(tmp_path), len({line[1] for line in gateway.log() if line[2] == "POST"})) == ({}, 1 + 3)


def test_bodies_larger_than_the_servers_window(nginx, profile, tmp_path):
    with nginx("ssl http2") as gateway:
        profile(gateway.url, "--http2 --isl 400000", count=6, concurrency=3)
    assert errors_in(tmp_path) == {}
    assert [len(request.body["messages"][0]["content"].split()) for request in gateway.server.requests] == [400_000] * 6


def test_a_stream_that_fails_spoils_no_other(nginx, profile, tmp_path):
    troubles = {
        1: whole("429 Too Many Requests", {"error": {"message": "slow"}}),
        2: [*streamed(*TOKENS)[:-1], close],
        3: streamed(TOKENS[0], event({"error": {"message": "dead"}}), 60),
        4: streamed(TOKENS[0], 60),
    }
    with nginx("http2", answer=lambda request: troubles.get(request.turn) or spaced(request)) as gateway:
        profile(gateway.url, "--http2 --request-timeout-seconds 3")
    assert errors_in(tmp_path) == {"Too Many Requests": 1, "StreamCut": 1, "StreamError": 1, "TimeoutError": 1}
    assert len(gateway.server.requests) == 12


def test_a_gateway_that_dies_fails_what_it_carried(nginx, profile, tmp_path):
    with nginx("ssl http2", answer=lambda _: streamed(TOKENS[0], 60)) as gateway:
        killer = threading.Thread(
            target=lambda: until(lambda: len(gateway.server.requests) == 6) and gateway.process.kill()
        )
        killer.start()
        profile(gateway.url, "--http2")
        killer.join()
    assert (sum(errors_in(tmp_path).values()), len(gateway.server.requests)) == (12, 6)


@pytest.mark.parametrize(("strategy", "connections"), [("never", 8), ("sticky-user-sessions", 4)])
def test_strategies_of_reuse(nginx, profile, tmp_path, strategy, connections):
    with nginx("http2") as gateway:
        flags = f"--http2 --connection-reuse-strategy {strategy} --conversation-turn-mean 2"
        profile(gateway.url, flags, count=8, concurrency=2)
    assert len({line[1] for line in gateway.log() if line[2] == "POST"}) == 1 + connections
    assert len(records_in(tmp_path / "out")) == 8


@pytest.mark.parametrize(
    ("listen", "settings", "flags", "words", "error"),
    [
        ("ssl", "", "--http2", "Leave out --http2", "ProtocolError"),
        ("", "", "--http2", "leave out --http2", "ProtocolError"),
        ("ssl", "ssl_verify_client on;", "", "--client-cert", "Bad Request"),
        ("ssl", "", "--proxy {address}", "Give the right login", "ProxyError"),
        ("ssl", "", "--proxy 127.0.0.1:9", "that the proxy is running", "ConnectionRefusedError"),
    ],
)
def test_a_wrong_setting_is_named_by_the_probe_and_by_the_load(
    nginx, proxy, profile, tmp_path, listen, settings, flags, words, error
):
    flags = flags.format(address=proxy.address)
    with nginx(listen, settings) as gateway:
        refused = profile(gateway.url, flags)
        loaded = profile(gateway.url, f"{flags} --no-probe --model m")
    assert "Read the server's log" not in loaded.stdout
    assert (refused.returncode, words in refused.stderr) == (1, True), refused.stderr
    assert errors_in(tmp_path) == {error: 12}


def test_a_proxy_that_cannot_reach_the_server(proxy, profile):
    with serving() as server:
        pass
    assert "The proxy refused the tunnel: 500" in profile(server.url, f"--proxy {proxy.url}").stderr


def test_a_comparison_names_the_other_way(nginx, proxy, tmp_path):
    with nginx("") as gateway:
        for name, flags in (("a", ""), ("b", f"--proxy {proxy.url}")):
            prony(f"profile -u {gateway.url} --request-count 4 --artifact-dir {tmp_path}/{name} {flags}")
    compared = json.loads(prony(f"compare {tmp_path}/a {tmp_path}/b -o json").stdout)
    assert f"proxy none against http://{proxy.address}" in json.dumps(compared)


def test_a_sweep_refuses_to_put_a_proxys_password_into_its_labels(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "sweep: {parameters: {endpoint.proxy: ['me:hush@127.0.0.1:9', '127.0.0.1:9']}}"
    )
    done = prony(f"sweep -u 127.0.0.1:9 -f {tmp_path}/sweep.yaml", cwd=tmp_path)
    assert (done.returncode, "may be secret" in done.stderr, "hush" in done.stderr) == (2, True, False)
