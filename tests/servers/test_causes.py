"""`prony explain` names the true cause first on real servers, and following its advice helps."""

import json
import os
import warnings
from contextlib import ExitStack
from pathlib import Path

import pytest

from servers.cases import HEALTHY, TUNED, UNSEEN
from servers.loads import run_load
from servers.stacks import COMMANDS, running

ATTEMPTS = 3
IMPROVEMENT = 0.1

pytestmark = pytest.mark.timeout(1800)  # a first start installs the server


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Gives a running stack, and keeps it for the next case that needs the same."""
    log = tmp_path_factory.mktemp("servers") / "log"
    current = {}
    with ExitStack() as held:

        def get(stack):
            if stack not in current:
                current.clear()
                held.close()
                current[stack] = held.enter_context(running(stack, log))
            return current[stack]

        yield get


def measure(case, serve, folder):
    """A run that a busy machine spoiled is not the case that was meant, so it is made again."""
    for _ in range(ATTEMPTS):
        explanation = run_load(case, serve(case.stack), folder)
        summary = json.loads((folder / "profile_export_aiperf.json").read_text())
        if summary["verdict"] != "client-limited" or case.cause == "client-limited":
            break
    return explanation, summary


def figure_of(summary, figure):
    tag, _, statistic = figure.removesuffix("+").partition(".")
    return summary[tag][statistic or "avg"]


def check_against_vllm(explanation, folder, record_property):
    """Decoding is timed by the client alone. A part that is under 1% of the latency is held to 5% of that."""
    metrics = json.loads((folder / "server_metrics_export.json").read_text())["metrics"]
    first_token, decoding = explanation["breakdown"]
    parts = {part["name"]: part["ms"] for part in first_token["parts"]} | {"decode": decoding["ms"]}
    for name in ("queue", "prefill", "decode"):
        [series] = metrics[f"vllm:request_{name}_time_seconds"]["series"]
        own = 1000 * series["stats"]["avg"]
        record_property(name, [parts[name], own])
        assert parts[name] == pytest.approx(own, rel=0.05, abs=0.0005 * (first_token["ms"] + decoding["ms"]))


def parameters():
    cases = [("tuned", case) for case in TUNED] + [("unseen", case) for case in UNSEEN]
    for group, case in sorted(cases, key=lambda pair: (pair[1].remedy is not None, repr(pair[1].stack))):
        missing = [name.upper() for name in case.stack.programs if not COMMANDS[name]]
        marks = [pytest.mark.skipif(bool(missing), reason=f"no command in {' or '.join(missing)}")]
        name = f"{group}-{case.stack.programs[-1]}-{case.cause}-{case.name}"
        yield pytest.param(group, case, id="".join(each if each.isalnum() else "-" for each in name), marks=marks)


def check(case, serve, folder, record_property):
    explanation, summary = measure(case, serve, folder)
    findings = explanation["findings"]
    record_property("findings", [each["id"] for each in findings])
    assert explanation["breakdown"]
    if case.stack.program == "vllm":
        check_against_vllm(explanation, folder, record_property)
    if case.cause == HEALTHY:
        assert findings == []
        return
    assert [each["id"] for each in findings[:1]] == [case.cause], findings
    if remedy := case.remedy:
        assert remedy.advice in findings[0]["next_step"]
        changed = case._replace(cause=HEALTHY, stack=remedy.stack or case.stack, load=remedy.load or case.load)
        _, after = measure(changed, serve, folder.with_name(f"{folder.name}-after"))
        old, new = (figure_of(each, remedy.figure) for each in (summary, after))
        record_property("remedy", [case.cause, remedy.advice, remedy.figure, old, new])
        assert new > (1 + IMPROVEMENT) * old if remedy.figure.endswith("+") else new < (1 - IMPROVEMENT) * old


@pytest.mark.parametrize(("group", "case"), list(parameters()))
def test_the_cause_is_first_and_its_advice_helps(group, case, serve, tmp_path, request, record_property):
    """A busy machine adds causes of its own, so a case that fails gets two more tries. The tables count the first."""
    folder = Path(os.environ.get("PRONY_TEST_KEEP") or tmp_path) / request.node.callspec.id
    folder.parent.mkdir(parents=True, exist_ok=True)
    record_property("case", [group, case.cause, case.stack.programs[-1]])
    for attempt in range(ATTEMPTS):
        try:
            return check(case, serve, folder.with_name(folder.name + "-again" * attempt), record_property)
        except AssertionError as error:
            if attempt == ATTEMPTS - 1:
                raise
            warnings.warn(f"Try {attempt + 1} failed: {error}"[:600], stacklevel=1)
