"""The JSON of node check, cluster audit and kube preflight keeps the keys and status words of release 0.1.0."""

import json

import pytest

from prony._output.checks import print_checklist, print_preflight
from prony_common.checks import Check
from prony_support.preflight.results import result
from prony_support.preflight.runner import TimedCheck
from support.processes import prony

CHECKLIST_KEYS = ["id", "title", "status", "evidence", "fix", "section"]


@pytest.fixture
def bare_host(tmp_path):
    """Runs a command with no cluster, no Prometheus and no vendor's tools, and returns its exit code and JSON."""

    def run(line):
        environment = {"PATH": str(tmp_path), "KUBECONFIG": "absent", "PRONY_PROMETHEUS_URL": ""}
        done = prony(f"{line} -o json", env=environment, cwd=tmp_path)
        return done.returncode, json.loads(done.stdout)

    return run


def test_node_check(bare_host):
    exit_code, printed = bare_host("node check --root . --kernel-log absent")
    assert (exit_code, list(printed), printed["passed"]) == (0, ["passed", "checks"], True)
    assert all(list(check) == CHECKLIST_KEYS and check["section"] == "" for check in printed["checks"])
    assert [(check["id"], check["status"]) for check in printed["checks"]] == [
        ("gpus", "not-applicable"),
        ("kernel_log", "manual"),
        ("pcie_aer", "not-applicable"),
        ("pcie_width", "not-applicable"),
        ("rdma_ports", "not-applicable"),
        ("imex", "not-applicable"),
    ]


def test_cluster_audit(bare_host):
    _, printed = bare_host("cluster audit")
    checks = {check["id"]: check for check in printed["checks"]}
    assert (list(printed), len(checks)) == (["passed", "checks"], 36)
    assert all(list(check) == CHECKLIST_KEYS for check in checks.values())
    assert [(checks[key]["section"], checks[key]["status"]) for key in ("inventory", "slurm", "kernel_logs")] == [
        ("Cluster overview", "manual"),
        ("Resource managers", "manual"),
        ("Hardware", "manual"),
    ]


def test_kube_preflight(bare_host):
    exit_code, printed = bare_host("kube preflight")
    assert isinstance(printed["checks"][0].pop("duration_ms"), float)
    check = {
        "name": "Cluster Connectivity",
        "status": "fail",
        "message": "There is no kubeconfig at absent.",
        "details": [],
        "hints": ["Pass --kubeconfig, or set KUBECONFIG."],
    }
    assert (exit_code, printed) == (1, {"passed": False, "has_warnings": False, "checks": [check]})


@pytest.mark.parametrize(
    ("status", "word", "exit_code"),
    [("pass", "pass", 0), ("fail", "fail", 1), ("skip", "not-applicable", 0), ("unknown", "manual", 0)],
)
def test_a_checklists_status_words(capsys, status, word, exit_code):
    assert print_checklist({"Hardware": {"fans": Check("Fans", status, "Seen.", "Do.")}}, "json") == exit_code
    row = dict(zip(CHECKLIST_KEYS, ["fans", "Fans", word, "Seen.", "Do.", "Hardware"], strict=True))
    assert json.loads(capsys.readouterr().out) == {"passed": not exit_code, "checks": [row]}


@pytest.mark.parametrize(
    ("status", "word"),
    [("pass", "pass"), ("fail", "fail"), ("warn", "warn"), ("info", "info"), ("skip", "skip"), ("unknown", "skip")],
)
def test_a_preflights_status_words(capsys, status, word):
    print_preflight([TimedCheck(result(status, "Seen."), 1.5)], "json")
    printed = json.loads(capsys.readouterr().out)
    assert printed["checks"][0]["status"] == word
    assert (printed["passed"], printed["has_warnings"]) == (word != "fail", word == "warn")


def test_a_preflights_details_and_hints_stay_apart_when_the_cluster_quotes_several_lines(capsys):
    check = result("fail", "One\ntwo.", "Do\nthis.", "Do that.", details=["password=hunter22", "Three\nfour."])
    print_preflight([TimedCheck(check, 1.5)], "json")
    (printed,) = json.loads(capsys.readouterr().out)["checks"]
    assert printed["message"] == "One two."
    assert printed["details"] == ["password=<redacted>", "Three four."]
    assert printed["hints"] == ["Do this.", "Do that."]
