"""`prony fit --url` and `prony predict` on Dynamo. Nothing here depends on how fast the machine is."""

import json

import pytest

from servers.stacks import Stack, running
from support.processes import prony, records_in, summary_in

pytestmark = pytest.mark.timeout(1200)

WORKER = "--max-num-seqs 4 --speedup-ratio 0.3 --max-model-len 1024"


def json_of(line):
    done = prony(f"{line} -o json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_designed_load_finds_the_limits_and_can_be_fitted_again(tmp_path):
    runs, model = tmp_path / "runs", tmp_path / "model.json"
    lengths = "--isl 200 --isl-stddev 40 --osl 12 --osl-stddev 3 --request-count 12 --random-seed 3"
    with running(Stack(WORKER), tmp_path / "log") as server:
        fitted = json_of(f"fit --url {server.url} --benchmark-duration 25 --artifact-dir {runs} --save {model}")
        measured = json_of(
            f"profile --url {server.url} {lengths} --extra-inputs ignore_eos:true --artifact-dir {tmp_path}/p"
        )
    assert fitted == json.loads(model.read_text()) == json.loads((runs / "server_model.json").read_text())
    assert fitted["max_batch"]["value"] == 4
    assert fitted["checks"]
    for folder in runs.glob("[0-9]*"):
        assert summary_in(folder)["ledger"]["failed"] == 0
        for record in records_in(folder):
            assert record["metrics"].get("usage_total_tokens", {"value": 0})["value"] <= 1024
    assert json_of(f"fit {runs}")["costs"] == fitted["costs"]
    predicted = json_of(f"predict {runs} {lengths}")
    assert predicted["output_sequence_length"]["avg"] == pytest.approx(measured["output_sequence_length"]["avg"])
    one, two = (json_of(f"predict {model} {lengths} --replicas {n}")["max_request_throughput"] for n in (1, 2))
    assert two == pytest.approx(2 * one)
