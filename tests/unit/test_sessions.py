"""Sessions as graphs: their order, their prompts, and a scenario's lanes."""

import heapq
import json
import random
import re
import shlex

import numpy as np
import pytest
from msgspec.structs import replace

from prony._benchmark_flags import read_benchmark
from prony_common.credentials import Credentials
from prony_common.errors import UsageError
from prony_common.messages import Assigned, Lease
from prony_common.plan import SECOND, Lanes, Phase
from prony_common.scenarios import submission
from prony_plan.checking import check
from prony_plan.phases import PhasePlanner
from prony_plan.presets import PRESETS
from prony_worker.assignment import Assignment
from prony_workload.datasets.steps import Step, Wait
from prony_workload.graphs import Graph, chain, with_subagents
from prony_workload.prompts import Prompts
from prony_workload.requests import Requests
from prony_workload.script import Script
from prony_workload.sessions import Conversation, Session
from prony_workload.tokenizer import common_words
from support.graphs import packed
from support.plans import make_plan


def play(graph, dice, failing=()):
    """When each request was sent, and when it ended."""
    session, times = Session(graph), {}
    first = Conversation(0, 0, 0, 0, session)
    session.place_first(first)
    agenda = [(at, talk.turn, talk) for talk, at in session.begin(first, 0) or [(first, 0)]]
    heapq.heapify(agenda)
    while agenda:
        assert not session.is_over
        now, turn, talk = heapq.heappop(agenda)
        if turn in times:
            ready = session.ended(talk, now, turn not in failing)
        else:
            times[turn] = now, now + dice.randint(1, 50)
            ready = [*session.sent(talk, now), (talk, times[turn][1])]
        for each, at in ready:
            heapq.heappush(agenda, (at, each.turn, each))
    assert session.is_over
    assert session.unsent == len(graph.steps) - len(times)
    return times


def random_steps(dice):
    steps = {}
    for number in range(dice.randint(1, 25)):
        earlier = dice.sample(range(number), min(number, dice.randint(0, 3)))
        waits = tuple(Wait(step, dice.choice([0, 30]), dice.random() < 0.2) for step in earlier)
        continues = next((wait.step for wait in waits if not wait.from_send and dice.random() < 0.5), None)
        steps[number] = Step(number, waits, dice.choice([0, 0, 40]), continues)
    return steps


def test_each_request_is_sent_exactly_when_its_last_wait_ends():
    for seed in range(300):
        dice = random.Random(seed)
        steps = random_steps(dice)
        times = play(Graph(steps), dice)
        for number, step in steps.items():
            ends = [times[wait.step][not wait.from_send] + wait.delay_ns for wait in step.waits]
            assert times[number][0] == max([step.delay_ns, *ends]), f"seed {seed}"


def test_a_failure_costs_only_the_requests_that_need_its_reply():
    for seed in range(300):
        dice = random.Random(seed)
        steps = random_steps(dice)
        failing = set(dice.sample(range(25), 5))
        sent = play(Graph(steps), dice, failing).keys()
        expected = set()
        for number, step in steps.items():
            if step.continues is None or step.continues in expected - failing:
                expected.add(number)
        assert sent == expected, f"seed {seed}"


def test_the_main_agent_waits_for_its_subagents():
    graph = with_subagents(3, [(0, 2), (0, 1), (1, 3)])
    times = play(graph, random.Random(1))
    assert [step.agent for step in graph.steps.values()] == [0, 1, 1, 2, 0, 3, 3, 3, 0]
    assert times[1][0] == times[3][0] == times[0][1]
    assert (times[4][0], times[8][0]) == (max(times[2][1], times[3][1]), times[7][1])
    assert with_subagents(4, []).steps == chain(4, True).steps


def test_a_prompt_of_blocks_has_its_lengths_and_shares_exactly_its_common_blocks():
    prompts = Prompts(common_words(), 1)
    for seed in range(200):
        dice = random.Random(seed)
        size = dice.choice([1, 4, 16, 64])
        shared = [dice.randrange(-(2**62), 2**62) for _ in range(dice.randint(0, 9))]
        words = []
        for turn in range(2):
            ids = np.array([*shared, 7 + turn, 9], np.int64)
            tokens = size * len(ids) + dice.randint(0, 70)
            cuts = sorted(dice.choices(range(tokens), k=dice.randint(0, 4)))
            parts = [("user", length) for length in np.diff([0, *cuts, tokens]).tolist()]
            texts = prompts.blocks(ids, size, parts, 0, (5, turn))
            assert [len(text.split()) for text in texts] == [length for _, length in parts], f"seed {seed}"
            words.append("".join(texts).split())
        common = size * len(shared)
        assert words[0][:common] == words[1][:common], f"seed {seed}"
        assert size == 1 or words[0][common : common + size] != words[1][common : common + size], f"seed {seed}"


def test_a_prompt_is_the_same_whether_or_not_it_continues_an_earlier_one():
    prompts = Prompts(common_words(), 1)
    reused = 0
    for seed in range(100):
        dice = random.Random(seed)
        size = dice.choice([1, 4, 16, 64])
        earlier, ids, parts = None, [], []
        for turn in range(5):
            ids = ids[: dice.choice([len(ids), dice.randint(0, len(ids))])] + dice.choices(range(3), k=4)
            parts = parts[: dice.choice([len(parts), dice.randint(0, len(parts))])]
            parts += [("user", dice.choice([0, size, dice.randrange(3 * size)])) for _ in range(dice.randint(1, 2))]
            arguments = np.array(ids), size, parts, 0, (5, turn)
            prompt = prompts.continued(earlier, *arguments)
            assert prompt.texts == prompts.blocks(*arguments), f"seed {seed}"
            reused += bool(earlier and len(prompt.texts[0].split()) > 1 and prompt.texts[0] is earlier.texts[0])
            earlier = prompt
    assert reused > 50


def recorded_session():
    """The main agent sends every 10 s. A subagent sends at 21 and 27 s, and the fourth turn waits for it."""

    def request(agent, seconds, ids, *waits):
        parts = (("system", 8), ("user", 8 * len(ids) - 5))
        return Step(agent, tuple(map(Wait, waits)), parts=parts), seconds * SECOND, ids

    main = [request(0, 0, [1, 2]), request(0, 10, [1, 2, 3], 0), request(0, 20, [1, 2, 3, 4], 1)]
    subagent = [request(1, 21, [1, 8], 2), request(1, 27, [1, 8, 9], 3)]
    return [*main, *subagent, request(0, 30, [1, 2, 3, 4, 5], 2, 4), request(0, 40, [1, 2, 3, 4, 5, 6], 5)]


def checked(line):
    return check(read_benchmark("profile", shlex.split(line))[0])


def scenario(flags):
    dataset, info = packed([recorded_session()])
    run = checked(f"--scenario inferencex-agentx-mvp --input-file {__file__} --unsafe-override {flags}")
    workload = replace(run.draft, dataset=info, vocabulary=common_words())
    phases = PhasePlanner(run.options, workload, dataset, print).phases(run.phases)
    return replace(make_plan(), workload=workload, phases=phases), dataset


def test_a_lane_is_primed_and_resumed_at_its_instant():
    plan, dataset = scenario("--concurrency 2 --trajectory-start-min-ratio 0.625 --trajectory-start-max-ratio 0.625")
    warmup, main = plan.phases
    assert (warmup.requests, main.duration, main.idle_cap, main.lanes) == (4, 1800, 10, Lanes(2, 0.625, 0.625))
    script = Script(plan.workload, dataset)

    def seconds(phase, index):
        return {number: step.delay_ns / SECOND for number, step in script.graph(phase, index).steps.items()}

    assert seconds(warmup, 0) == {2: 5, 3: 6}
    assert seconds(main, 1) == {4: 2, 5: 5, 6: 0}
    assert len(seconds(main, 2)) == 7
    assert seconds(replace(main, lanes=Lanes(2, 0.625, 0.625, True)), 0) == {4: 0, 5: 3, 6: 0}


def test_a_warm_up_may_play_further_requests_of_each_lane():
    start = "--concurrency 1 --trajectory-start-min-ratio 0.375 --trajectory-start-max-ratio 0.375"
    for ahead, warmed, measured in [(2, [1, 2, 3], [4, 5, 6]), (99, [1, 2, 3, 4, 5], [6])]:
        plan, dataset = scenario(f"{start} --warmup-requests-per-lane {ahead}")
        warmup, main = (Script(plan.workload, dataset).graph(phase, 0).steps for phase in plan.phases)
        assert (list(warmup), list(main), plan.phases[0].requests) == (warmed, measured, len(warmed))
        assert (warmup[2].waits, warmup[3].waits, warmup[2].delay_ns) == ((Wait(1),), (Wait(2),), 0)
    requests = Requests(plan, Credentials([]), dataset)
    assert requests.build(requests.begin(0, 0)).asked_output == 1


def test_agentx_has_its_own_defaults_and_keeps_the_rules():
    line = "--scenario agentx --public-dataset semianalysis_cc_traces_weka_062126 --concurrency 2"
    run = checked(f"{line} --warmup-requests-per-lane 3")
    config = run.phases[0].config
    assert (config.duration, config.warmup_requests_per_lane, config.trajectory_start_min_ratio) == (3600, 3, 0.25)
    assert (run.draft.seed, run.config.dataset.trace_idle_gap_cap_seconds, run.config.unsafe_override) == (
        42,
        300,
        False,
    )
    with pytest.raises(UsageError, match="at least 900 s"):
        checked(f"{line} --benchmark-duration 60")


def test_a_play_keeps_its_mark_and_its_id_from_the_warm_up_and_no_other_has_them():
    plan, dataset = scenario("--concurrency 2 --trajectory-start-min-ratio 0.9 --trajectory-start-max-ratio 0.9")
    requests = Requests(plan, Credentials([]), dataset)
    primed, resumed, other = (requests.build(requests.begin(*place)) for place in [(0, 0), (1, 0), (1, 1)])
    messages = [
        [message["content"] for message in json.loads(each.body)["messages"]] for each in (primed, resumed, other)
    ]
    assert primed.session == resumed.session != other.session
    assert messages[0][0] == messages[1][0] == messages[2][0]
    assert re.match(r"\[rid:[0-9a-f]{12}\]\n\n", messages[1][1])
    assert messages[0][1].split()[:33] == messages[1][1].split()[:33]
    assert messages[1][1][:18] != messages[2][1][:18]


@pytest.mark.parametrize(
    ("place", "system", "user"),
    [
        ("system_prefix", r"\[rid:\w+\]\n\nBe brief", r"[\w ]+"),
        ("system_suffix", r"Be brief\n\n\[rid:\w+\]", r"[\w ]+"),
        ("first_turn_suffix", "Be brief", r"[\w ]+\n\n\[rid:\w+\]"),
        ("warmup_isolation_first_turn", "Be brief", r"\[warmup\]\n\n[\w ]+"),
    ],
)
def test_where_the_cache_is_busted(place, system, user):
    plan = make_plan("http://host", Phase(kind="warmup"), Phase())
    plan = replace(plan, workload=replace(plan.workload, system_prompt="Be brief", cache_bust_at=place))
    requests = Requests(plan, Credentials([]))
    warm, measured = (json.loads(requests.build(requests.begin(phase, 0)).body)["messages"] for phase in (0, 1))
    assert re.fullmatch(f"{system}/{user}", "/".join(message["content"] for message in warm))
    assert warm != measured
    assert "[warmup]" not in str(measured)


def test_idle_time_is_skipped_for_all_sessions_alike():
    assignment = Assignment(Assigned("w", 0, 1, 0, 0, 0, 1, 2), Phase(concurrency=2, idle_cap=10), None, 0, 0)
    assignment.receive(Lease("w", 1, 1, (0, 2, 1), True), 0)
    for seconds in (100, 103):
        assignment.pause(Conversation(0, assignment.take(0)[0], 0, 0), 0, seconds * SECOND, 0, None)
    assignment.leave(0)
    assert (assignment.take(SECOND), assignment.wake_at()) == (None, 100 * SECOND)
    assignment.leave(0)
    assert (assignment.take(SECOND), assignment.wake_at()) == (None, 11 * SECOND)
    assignment.take(11 * SECOND)
    assert assignment.wake_at() == 14 * SECOND


def test_a_scenario_names_every_broken_rule():
    with pytest.raises(UsageError, match=r"pinned corpus.*streaming; ignore_eos; a duration of at least 900 s"):
        flags = "--no-streaming --extra-inputs ignore_eos:false --benchmark-duration 60"
        checked(f"--scenario inferencex-agentx-mvp --input-file {__file__} {flags}")
    run = checked(
        "--scenario inferencex-agentx-mvp --public-dataset semianalysis_cc_traces_weka_062126 --unsafe-override"
    )
    assert (run.config.unsafe_override, run.endpoint.extra) == (False, {"ignore_eos": True})


def test_a_search_in_a_scenario_is_over_the_concurrency():
    line = "--scenario inferencex-agentx-mvp --public-dataset semianalysis_cc_traces_weka_062126 --slo ttft.p90<1s"
    search = check(read_benchmark("search", line.split())[0])
    assert (search.search.over, search.first.config.unsafe_override) == ("concurrency", False)


@pytest.mark.parametrize("said", ["This model's maximum context length is 8", "exceeds the available context size (8)"])
@pytest.mark.parametrize(("overflows", "valid"), [(1, True), (2, False)])
def test_overflow_in_over_one_percent_is_no_valid_submission(overflows, valid, said):
    errors = [{"count": overflows, "error_details": {"message": said}}]
    summary = {"input_config": {"scenario": "a"}, "error_summary": errors, "ledger": {"succeeded": 90, "failed": 10}}
    assert submission(summary, was_cut_short=False)["submission_valid"] == valid


@pytest.mark.parametrize("name", PRESETS)
def test_a_flag_replaces_its_part_of_a_preset(name):
    alone, changed = (checked(f"--workload {name} {flags}").draft for flags in ("", "--isl 7 --osl-stddev 3"))
    assert (changed.isl.mean, changed.isl.median, changed.osl.median) == (7, None, None)
    assert (changed.osl.mean, changed.turns, changed.system_tokens) == (
        alone.osl.mean,
        alone.turns,
        alone.system_tokens,
    )
