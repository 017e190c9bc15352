"""The planning library: keywords, choices, secrets, and what a submitted config may read."""

import json
import os
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import prony as api
from prony._benchmark_flags import help_of
from prony_common.errors import NotOffered, UsageError
from prony_plan.checking import check, worker_secrets
from prony_plan.flags import CONFIG_FLAGS, flags_of
from prony_plan.host import Host
from prony_plan.inputs import load_tokenizer
from prony_plan.keywords import flags_from_keywords
from prony_plan.loader import benchmark_from_document, benchmark_from_flags
from prony_plan.packing import pack_dataset
from prony_plan.planner import Planner
from prony_plan.schema import CHOICES
from prony_plan.submission import Offer, Submission, check_submission
from prony_workload.datasets.values import NANOSECONDS_IN
from support.plans import word_tokenizer
from support.processes import ROOT

SWITCHES = [flag for flag in flags_of("sweep") if flag.is_switch and flag.path]


def setting_after(path, **keywords):
    benchmark = benchmark_from_flags("profile", flags_from_keywords("profile", keywords))
    options = benchmark.raw.options()
    first, *rest = path.split(".")
    value = {"launch": benchmark.launch, "profiling": options.phases[-1].config}.get(first) or getattr(
        options.config, first
    )
    for key in rest:
        value = getattr(value, key)
    return value


@pytest.mark.parametrize("wanted", [True, False])
def test_every_switch_obeys_both_true_and_false(wanted):
    for flag in SWITCHES:
        keyword = flag.name[2:].replace("-", "_")
        assert setting_after(flag.path, **{keyword: wanted}) is (flag.value == wanted), keyword
        if keyword.startswith("no_") and keyword not in ("no_server_metrics", "no_gpu_telemetry"):
            assert setting_after(flag.path, **{keyword[3:]: wanted}) is wanted, keyword
    assert setting_after("server_metrics.enabled", server_metrics=False) is False


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"streamign": False}, "no keyword streamign.*Did you mean --streaming"),
        ({"over": "rate"}, "no keyword over"),
        ({"streaming": "no"}, "must be True or False"),
        ({"concurrency": True}, "needs a value"),
    ],
)
def test_a_bad_keyword_is_refused(keywords, said):
    with pytest.raises(UsageError, match=said):
        api.profile("127.0.0.1:9", **keywords)


def test_false_overrides_a_config_file(tmp_path):
    (tmp_path / "config.yaml").write_text("endpoint: {insecure: true}")
    assert setting_after("endpoint.insecure", config=tmp_path / "config.yaml") is True
    assert setting_after("endpoint.insecure", config=tmp_path / "config.yaml", insecure=False) is False


def test_the_crds_take_every_spelling_of_a_choice_that_a_config_takes():
    crd = yaml.safe_load((ROOT / "deploy/helm/prony/crds/benchmarkjobs.yaml").read_text())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    pattern = spec["properties"]["benchmark"]["properties"]["endpoint"]["properties"]["connectionReuse"]["pattern"]
    for spelling in ("sticky-user-sessions", "Sticky_User_Sessions", " STICKY-user-sessions"):
        assert re.search(pattern, spelling)
        assert setting_after("endpoint.connection_reuse", connection_reuse_strategy=spelling) == "sticky-user-sessions"
    assert not re.search(pattern, "sticky")
    assert set(CHOICES["dataset.timestamp_unit"]) == set(NANOSECONDS_IN)


def test_every_flag_sets_a_setting_and_has_a_help_text():
    assert all(flag.help and help_of(flag).endswith(".") for flag in CONFIG_FLAGS)


@given(st.lists(st.sampled_from(["gold", "silver", "free"]), min_size=1, max_size=3, unique=True), st.booleans())
def test_planning_returns_each_points_secrets_and_leaves_the_environment_alone(tiers, alike):
    before = dict(os.environ)
    headers = {"X-Tier": "{{ tier }}", "X_Tier": "{{ tier }}" if alike else "other"}
    document = {"variables": {"tier": ""}, "header": headers, "vary": {"variables.tier": tiers}}
    checked = check(benchmark_from_document(document, host=Host({})))
    variables = checked.secrets.variables
    sent = [[variables[secret.variable] for secret in run.endpoint.secrets] for run in checked.runs]
    assert sent == [[tier, tier if alike else "other"] for tier in tiers]
    assert worker_secrets(checked.benchmark.raw) == variables
    assert dict(os.environ) == before


@pytest.fixture
def submit(tmp_path, monkeypatch):
    offered, private = tmp_path / "offered", tmp_path / "private"
    for folder in (offered, private):
        folder.mkdir()
        (folder / "prompts.txt").write_text("hello\n")
        (folder / "tokenizer.json").write_bytes(word_tokenizer())
        (folder / "cat.png").write_bytes(b"not really")
    (offered / "link.txt").symlink_to(private / "prompts.txt")
    (offered / "pool").mkdir()
    (offered / "pool" / "link.txt").symlink_to(private / "prompts.txt")
    (offered / "pool" / "tokenizer.json").symlink_to(private / "tokenizer.json")
    monkeypatch.chdir(private)
    monkeypatch.setenv("PRONY_API_KEY", "not-offered")
    monkeypatch.setenv("TEAM_KEY", "the-teams-key")

    def submit(config, hub=False):
        config = json.loads(json.dumps({"url": "127.0.0.1:9", **config}).replace("PRIVATE", str(private)))
        run = check_submission(Submission("0" * 12, config, Offer([str(offered)], ["TEAM_KEY"], hub), "bus", "results"))
        if run.options.has_input_file:
            with (tmp_path / "packed").open("wb") as output:
                pack_dataset(run.options, output, None, print)
        return run

    return submit


@pytest.mark.parametrize(
    "config",
    [
        {"input_file": "PRIVATE/prompts.txt"},
        {"input_file": "../private/prompts.txt"},
        {"input_file": "link.txt"},
        {"input_file": "pool"},
        {"input_file": "a\0b"},
        {"system_prompt_file": "PRIVATE/prompts.txt"},
        {"ca_cert": "PRIVATE/prompts.txt"},
        {"tokenizer": "PRIVATE"},
        {"tokenizer": "pool"},
        {"tokenizer": "org/model"},
        {"public_dataset": "sharegpt"},
        {"endpoint_type": "template", "extra_inputs": {"payload_template": "PRIVATE/prompts.txt"}},
        {"dataset": {"records": [{"text": "hi", "image": "PRIVATE/cat.png"}]}},
        {"dataset": {"records": [{"text": "hi", "image": "cat.png"}]}},
        {"model": "${PRONY_API_KEY}"},
        {"vary": {"input_file": ["prompts.txt", "PRIVATE/prompts.txt"]}},
    ],
)
def test_a_submitted_config_reads_nothing_that_is_not_offered(submit, config):
    with pytest.raises(NotOffered):
        submit(config)


def test_a_submitted_config_reads_what_is_offered(submit, tmp_path):
    run = submit({"system_prompt_file": "prompts.txt", "tokenizer": "tokenizer.json", "input_file": "prompts.txt"})
    assert (run.draft.system_prompt, run.endpoint.secrets) == ("hello\n", [])
    assert load_tokenizer(run.options, "model").counter
    for hub in (False, True):  # a model's name is tried as a tokenizer too
        assert not load_tokenizer(submit({"model": "PRIVATE"}, hub).options, str(tmp_path / "private")).counter
    with pytest.raises(NotOffered):
        submit({"tokenizer": "PRIVATE"}, hub=True)
    secrets = submit({"api_key": "${TEAM_KEY}", "header": {"X-Tier": "gold"}}).endpoint.secrets
    assert [(each.variable, each.public_value) for each in secrets] == [
        ("PRONY_HEADER_X_TIER", "gold"),
        ("TEAM_KEY", None),
    ]
    for leak in ({"header": {"X-Note": "is ${TEAM_KEY}"}}, {"header": {"Authorization": "x"}}, {"url": "me:pw@host"}):
        with pytest.raises(UsageError, match="must not travel on the bus"):
            submit(leak)


def test_settings_that_cannot_fit_into_a_message_are_refused(tmp_path):
    run = check(benchmark_from_document({"model": "m", "endpoint": {"probe": False, "extra": {"text": "x" * 500_000}}}))
    with pytest.raises(UsageError, match="fit into a message"):
        Planner(tmp_path).plan(run)


@pytest.mark.parametrize(
    ("weights", "asked", "order"),
    [("share", {}, "shuffle"), ("other", {}, "sequential"), ("share", {"sampling": "sequential"}, "sequential")],
)
def test_a_mix_is_shuffled_unless_an_order_is_given(tmp_path, weights, asked, order):
    dataset = {"records": [{"isl": length, weights: 0.5} for length in (9, 900)], **asked}
    run = check(benchmark_from_document({"model": "m", "endpoint": {"probe": False}, "dataset": dataset}))
    assert Planner(tmp_path).plan(run).plan.workload.sampling == order


def test_a_flag_replaces_a_files_list(tmp_path):
    (tmp_path / "config.yaml").write_text("concurrency: [1, 2]")
    flags = flags_from_keywords("profile", {"config": tmp_path / "config.yaml", "concurrency": 3})
    checked = check(benchmark_from_flags("profile", flags))
    assert [phase.config.concurrency for phase in checked.phases] == [3]
