import json
import math
import shlex
from itertools import product

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from prony._commands.tune import _read
from prony._tuning.commands import CommandSecrets, Template
from prony._tuning.keeping import LOG_BACKLOG_BYTES, _Output
from prony._tuning.readiness import Sighting
from prony_analysis import search, tuning
from prony_analysis import tuning_steps as steps
from prony_analysis.search import Range, Trial
from prony_analysis.tuning import Candidate, Tuning
from prony_analysis.tuning_outcome import conclude
from prony_analysis.words.tuning import tuning_table
from prony_common.errors import PronyError, UsageError
from prony_kube.resources import Spec
from prony_plan.checking import check
from prony_plan.host import Host
from prony_plan.loader import Benchmark
from prony_plan.resource import config_of_spec
from prony_plan.submission import Offer, Submission, check_submission
from support.processes import ROOT

SLO = ["--slo", "ttft<1s"]


def tuned(capacities, over="rate", full_grid=False, gpus=None, most=100_000, later=None):
    """Against servers that hold exactly these loads, or the `later` ones at a second start. Also the trials' time."""
    values = [str(2 << place) for place in range(len(capacities))]
    counts = gpus or [None] * len(values)
    grid = [Candidate(values={"n": n}, folder=n, command="", gpus=g) for n, g in zip(values, counts, strict=True)]
    found = Tuning(over=over, targets=[], varied={"n": values}, full_grid=full_grid, settings=grid)
    space = Range(over, 8, 1 if over == "concurrency" else 0.1, most, True)
    seconds = 0
    while setting := steps.next_setting(found):
        capacity = (later if later and setting.folder in found.order else capacities)[values.index(setting.folder)]
        approach = steps.approach_to(setting, found)
        trials = []
        while load := steps.next_load(trials, space, approach):
            seconds += 5 if steps.is_short(trials, approach, load) else 10
            trials.append(Trial(load=load, outcome="passed" if load <= capacity else "failed", reason="it is slow"))
        steps.take_search(found, setting, search.conclude(trials, space, [], ""), approach)
        found.order.append(setting.folder)
    conclude(found)
    return found, seconds


@given(
    st.lists(st.tuples(st.floats(1, 3000), st.sampled_from([1, 2, 8])), min_size=1, max_size=8),
    st.sampled_from(["rate", "concurrency"]),
    st.booleans(),
)
def test_every_interval_is_true_and_the_true_best_is_named_or_tied(servers, over, per_gpu):
    capacities = [math.floor(capacity) if over == "concurrency" else capacity for capacity, _ in servers]
    found, _ = tuned(capacities, over, gpus=[gpus if per_gpu else 1 for _, gpus in servers])
    scores = {}
    for setting, capacity in zip(found.settings, capacities, strict=True):
        assert (setting.capacity or 0) <= capacity < setting.fails_at
        assert (setting.status == "dropped") == (setting.capacity is None)
        scores[setting.folder] = capacity / setting.gpus
    assert max(scores[folder] for folder in (found.best.folder, *found.tied)) == max(scores.values())
    assert found.best.confirmed


@settings(max_examples=60)
@given(st.floats(5, 1000), st.integers(0, 5), st.floats(1.3, 2))
def test_with_one_peak_it_has_the_full_grids_winner_for_half_the_time(top, peak, factor):
    capacities = [top / factor ** abs(place - peak) for place in range(6)]
    (quick, few), (full, many) = tuned(capacities), tuned(capacities, full_grid=True)
    assert quick.best.values == full.best.values == {"n": str(2 << peak)}
    assert not quick.tied
    assert few <= 0.5 * many
    assert "dropped" not in {each.status for each in full.settings}


@given(st.lists(st.tuples(st.floats(1, 300), st.floats(0, 1.5)), min_size=2, max_size=6))
def test_a_leader_that_does_worse_at_its_second_start_leaves_no_setting_wrongly_dropped(servers):
    found, _ = tuned([first for first, _ in servers], later=[first * factor for first, factor in servers])
    dropped = [each for each in found.settings if each.status == "dropped" and found.order.count(each.folder) < 3]
    assert all(each.fails_at < found.best.capacity for each in dropped)
    assert found.finished
    assert not {"rough", "untried"} & {each.status for each in found.settings}


def test_it_says_when_settings_are_tied_at_the_edge_capped_or_all_too_slow():
    tied, _ = tuned([10, 50, 50])
    assert ("cannot be told apart from n=4" in tied.sentence, tied.warnings) == (True, [])
    assert [row[1][:5] for row in tuning_table(tied).lines() if "dropped" in row] == ["below"]
    assert "A higher one may be better" in tuned([10, 20, 40])[0].warnings[0]
    assert "A lower one may be better" in tuned([40, 20, 10])[0].warnings[0]
    assert tuned([10, 40, 20])[0].warnings == []
    capped, _ = tuned([100, 200], most=50)
    assert ("at least 50" in capped.sentence, len(capped.tied), "--max" in capped.warnings[0]) == (True, 1, True)
    none, _ = tuned([0, 0])
    assert (none.best, none.outcome.status, none.outcome.exit_code) == (None, "missed", 3)
    assert "The best per GPU is n=2" in tuned([30, 40], gpus=[1, 2])[0].sentence


def test_a_trial_that_the_client_spoiled_is_no_limit_of_the_server():
    def taken(*outcomes):
        found, _ = tuned([10])
        trials = [Trial(load=load, outcome=outcome, reason="") for load, outcome in enumerate(outcomes, start=1)]
        searched = search.conclude(trials, Range("rate", 1, 1, 9, True), [], "")
        steps.take_search(found, setting := found.settings[0], searched, steps.Approach())
        return setting.status, setting.capacity, setting.fails_at

    assert taken("passed", "client", "failed") == ("measured", 1, 3)
    assert taken("passed", "client") == ("measured", 1, None)
    assert taken("client") == ("failed", None, None)


def test_a_stored_tuning_opens_unless_it_is_newer(tmp_path):
    found, _ = tuned([10, 20])
    (tmp_path / "tuning.json").write_bytes(msgspec.json.encode(found))
    assert tuning.read_tuning(tmp_path) == found
    (tmp_path / "tuning.json").write_bytes(msgspec.json.encode(msgspec.structs.replace(found, format_version=2)))
    with pytest.raises(PronyError, match="newer"):
        tuning.read_tuning(tmp_path)


@given(st.text(st.sampled_from("ab 1;$`'\"\\\n*{}()|&~="), min_size=1))
def test_a_value_stays_within_its_argument_and_the_command_can_be_pasted(value):
    command = Template("""A={v} run {v} --b={v} '{"c": {v}}' {{v}} '${v}' "a;b" """, "--serve").fill({"v": value})
    assert command.arguments == ["run", value, f"--b={value}", f'{{"c": {value}}}', "{v}", "${v}", "a;b"]
    assert command.environment["A"] == value
    assert shlex.split(CommandSecrets().shown(command)) == [f"A={value}", *command.arguments]


def request(serve, *more):
    return _read(["--serve", serve, *SLO, *more])[0]


def test_values_stay_as_typed_and_make_a_grid():
    varied = ["share=0.90, 1e3", 'switch=["", "--eager"]', 'json={"a":1,"b":2},{"a":3}', "tp=1,2"]
    asked = request("echo {port} \\\n {share} {switch} {json} {tp}", "--vary", *varied, "--gpus", "tp*4")
    assert len({each.folder for each in asked.settings}) == 16
    assert (asked.settings[0].command, asked.settings[0].gpus) == ("""echo 8000 0.90 '{"a": 1, "b": 2}' 1""", 4)
    assert (asked.settings[-1].command, asked.settings[-1].gpus) == ("""echo 8000 1e3 --eager '{"a": 3}' 2""", 8)
    assert len({each.folder for each in request("echo {port} {n}", "--vary", "n=a/b,a_b,../..").settings}) == 3


@pytest.mark.parametrize(
    ("serve", "more", "said"),
    [
        ("echo {port} {n} > log", "", "has >"),
        ("cd x && echo {port} {n}", "", "has &&"),
        ("echo {port} {n} $MODEL", "", "does not go through a shell"),
        ('echo {port} {n} "$(id)"', "", "does not go through a shell"),
        ('echo {port} {"a":{n}}', "", "JSON"),
        ("echo {port} '{n}", "", "quotes"),
        ("A={n} B={port}", "", "names no program"),
        ("no-such-program {port} {n}", "", "no program"),
        ("echo {port} {n} {prot}", "", "Did you mean port"),
        ("echo {port}", "", "does not use it"),
        ("echo {n}", "", "has no {port}"),
        ("echo {port} {n}", "--url localhost:1", "--url must have {port}"),
        ("echo {port} {n}", "--set echo", "either --serve"),
        ("echo {port} {n}", "--reset 'echo {n}'", "--reset has {n}"),
        ("echo {port} {n}", "--gpus tp", "neither a number"),
        ("echo {port} {n}", "--gpu-hour-cost 2", "needs the number of GPUs"),
        ("echo {port} {n}", "--ready-timeout soon", "--ready-timeout"),
        ("echo {port} {n}", "--wait-for-model-timeout soon", "--wait-for-model-timeout"),
        ("echo {port} {n}", "--isl 1,2", "no lists"),
        ("echo {port} {n} {m}", "--vary m=1,1", "twice"),
        ("echo {port} {n} {m}", "--vary m=1,000", "write 1000"),
        ("echo {port} {n} {m}", f"--vary m={','.join(map(str, range(501)))}", "limit is 1,000"),
        ("echo {port} {n} --api-key {m}", "--vary m=abc,def", "is a secret"),
        ("sh -c 'echo {port} {n} {m}'", "--vary 'm=a;b'", "shell's script"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_runs(serve, more, said):
    with pytest.raises(UsageError) as raised:
        request(serve, "--vary", "n=1,2", *shlex.split(more))
    assert said in str(raised.value)


@pytest.mark.parametrize(
    "words",
    [
        "HF_TOKEN=Zq81 echo",
        "env HF_TOKEN='Zq81 Zq82' echo",
        "echo --api-key Zq81 Zq82 --x",
        "echo --hf-token=Zq81",
        "echo run -e HUGGING_FACE_HUB_TOKEN=Zq81",
        "echo --set auth.password=Zq81,x=1",
        """echo --config '{"api_key": "Zq81"}'""",
        "echo https://me:Zq81@host/model",
        "sh -c 'echo --api-key Zq81'",
    ],
)
def test_a_secret_is_in_neither_the_command_nor_the_log(words):
    asked = request(f"{words} --port {{port}} --max-tokens {{n}}", "--vary", "n=4096")
    assert "Zq8" not in asked.settings[0].command
    assert asked.settings[0].command.endswith("--max-tokens 4096")
    assert "Zq8" not in asked.secrets.mask(f"started with {words}")


def test_the_log_masks_a_secret_that_comes_in_pieces_and_keeps_the_end_of_a_flood(tmp_path):
    secrets = request("echo {port} {n} --api-key Zq81abc", "--vary", "n=1").secrets
    output = _Output(tmp_path / "log", secrets.mask)
    with output.file:
        for piece in (b"using Zq8", b"1abc\n", b"\n" * LOG_BACKLOG_BYTES + b"\xff the end"):
            output.file.write(piece)
            output.file.flush()
            output.copy()
        output.copy(is_last=True)
    lines = list(filter(None, (tmp_path / "log").read_text().splitlines()))
    assert (lines[0], "left out" in lines[1], lines[2]) == ("using <redacted>", True, "\ufffd the end")


def test_the_fingerprint_follows_what_is_measured(tmp_path):
    def fingerprint(serve="echo {port} {n} --api-key one1", *more):
        return request(serve, "--vary", "n=1,2", "--input-file", str(prompts), *more).new_tuning().fingerprint

    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text('{"text": "a"}\n')
    first = fingerprint()
    assert fingerprint("echo {port} {n} --api-key two2", "--ready-timeout", "5m") == first
    changes = [["--osl", "9"], ["--slo", "itl<9ms"], ["--max", "9"], ["--gpus", "2"], ["--full-grid"]]
    others = {fingerprint("echo {port} {n} --api-key one1", *change) for change in changes}
    others.add(fingerprint("echo {port} {n} --eager"))
    prompts.write_text('{"text": "b"}\n')
    assert len({first, fingerprint(), *others}) == 8


def test_a_restart_shows_in_the_start_time_or_else_in_the_counters():
    assert Sighting(200, 99).is_younger_than(Sighting(100, 5))
    assert not Sighting(100, 1).is_younger_than(Sighting(100, 5))
    assert Sighting(None, 0).is_younger_than(Sighting(None, 5))
    assert not Sighting().is_younger_than(Sighting())


def test_commands_come_from_the_users_file_but_not_from_a_resource(tmp_path):
    path = tmp_path / "tune.yaml"
    section = {"serve": "echo {port} {n} {{x}}", "vary": {"n": [1, 2]}, "readyTimeout": "2m", "gpus": "n"}
    path.write_text(yaml.safe_dump({"tune": section, "slo": ["ttft<1s"]}))
    asked = _read(["-f", str(path), "--vary", "n=4"])[0]
    assert ([each.command for each in asked.settings], asked.ready_timeout) == (["echo 8000 4 '{x}'"], 120)
    resource = {"apiVersion": "prony.dev/v1alpha1", "kind": "BenchmarkJob"}
    for place in (
        {"tune": section, "spec": {}},
        {"spec": {"tune": section}},
        {"spec": {"benchmark": {"tune": section}}},
    ):
        path.write_text(yaml.safe_dump(resource | place))
        with pytest.raises(UsageError, match="tune"):
            _read(["-f", str(path), *SLO])


@pytest.mark.parametrize(("key", "within"), [*product(["serve", "set", "reset"], ["", "tune", "search", "launch"])])
def test_a_submission_and_a_resource_cannot_carry_a_command(key, within):
    plain = {"endpoint": {"urls": ["http://localhost:1"]}}
    config = plain | ({within: {key: "touch x"}} if within else {key: "touch x"})

    def submit(config):
        return check_submission(Submission("a", config, Offer(), "nats://bus", "results"))

    def apply(config):
        return check(Benchmark(config_of_spec(Spec(benchmark=config), Host({}, ()))))

    for take in (submit, apply):
        assert take(plain)
        with pytest.raises(UsageError, match=f"{within or key}"):
            take(config)


def test_the_crds_have_no_field_for_tunings_commands():
    crds = [json.dumps(yaml.load(path.read_text(), yaml.CSafeLoader)) for path in ROOT.glob("deploy/helm/*/crds/*")]
    assert any('"search": {' in crd for crd in crds)
    assert not [key for crd in crds for key in ("tune", "serve", "set", "reset") if f'"{key}": {{' in crd]
