"""`prony fit --url` on servers that misbehave, and `prony search --like`. No time is asserted."""

import json
import signal
import subprocess
from itertools import count

import pytest

from prony_prediction.server_model import Costs, Limit, ServerModel, save_model
from support import scripted
from support.processes import PRONY, mock_server, prony, until

pytestmark = pytest.mark.timeout(600)


def test_a_server_that_refuses_ignore_eos_and_ends_its_replies_early_is_fitted(tmp_path):
    def refusing(answer):
        refusal = scripted.whole("400 Bad Request", {"error": {"message": "Unrecognized request argument: ignore_eos"}})
        return lambda request: refusal if "ignore_eos" in request.body else answer(request)

    with scripted.serving(refusing(lambda _: scripted.good(0.01)), probe=refusing(scripted.answer_probe)) as server:
        done = prony(f"fit --url {server.url} --benchmark-duration 20", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "ends its replies early" in done.stderr
    prompts = [request.body["messages"][0]["content"] for request in server.requests]
    assert len({prompt[:60] for prompt in prompts if len(prompt) > 60}) == sum(len(prompt) > 60 for prompt in prompts)
    [model] = tmp_path.glob("artifacts/*-fit/server_model.json")  # without --save, the load is not lost
    assert str(model.relative_to(tmp_path)) in done.stdout
    assert json.loads((model.parent / "series_state.json").read_text())["targets"] == []  # none, and not unknown
    assert prony(f"predict {model} --concurrency 1").returncode == 0


def test_a_server_that_fails_every_request_ends_the_fit_with_its_message(tmp_path):
    with scripted.serving(lambda _: scripted.whole("500 Oops", {"error": {"message": "out of memory"}})) as server:
        done = prony(f"fit --url {server.url} --save m.json", cwd=tmp_path)
    assert (done.returncode, len(server.requests) <= 8) == (1, True)
    assert "No request succeeded" in done.stderr
    assert "out of memory" in done.stderr
    assert not (tmp_path / "m.json").exists()


def test_a_server_that_stops_answering_is_not_said_to_have_never_answered(tmp_path):
    numbers = count()
    broken = scripted.whole("500 Oops", {"error": {"message": "the engine is dead"}})
    with scripted.serving(lambda _: scripted.good(0.01) if next(numbers) < 8 else broken) as server:
        done = prony(f"fit --url {server.url} --artifact-dir runs", cwd=tmp_path)
    assert done.returncode == 1
    assert "has answered no request since load" in done.stderr
    assert "prony fit runs" in done.stderr


def test_what_an_interrupted_fit_measured_can_be_fitted(tmp_path, mock):
    command = [*PRONY, "fit", "--url", mock, "--artifact-dir", "runs"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as fitting:
        until(lambda: list(tmp_path.glob("runs/03_*/profile_export_aiperf.json")), 300)
        fitting.send_signal(signal.SIGINT)
        said = fitting.communicate()[1]
    assert fitting.returncode == 130
    assert "prony fit runs" in said
    assert json.loads(prony("fit runs -o json", cwd=tmp_path).stdout)["runs"] >= 2


@pytest.mark.parametrize(("batch", "step_ms", "predicted"), [(2, 100, 2), (4, 100, 4), (2, 1, None)])
def test_a_search_measures_the_same_answer_with_a_right_or_a_wrong_model(tmp_path, batch, step_ms, predicted):
    """A third request waits over a second for a slot."""
    save_model(ServerModel(costs=Costs(step_ms=step_ms), max_batch=Limit(batch)), tmp_path / "m.json")
    flags = "--isl 8 --osl 12 --over concurrency --slo ttft.max<900ms --benchmark-duration 2 --like m.json"
    with mock_server("--max-batch", "2", "--step-ms", "100") as url:
        done = prony(f"search --url {url} {flags} -o json", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (found["answer"], found["confirmed"]) == (2, True)
    assert found["prediction"]["load"] == predicted
    assert found["trials"][0]["load"] == (predicted or 8)
