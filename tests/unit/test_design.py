"""The designed load of `prony fit --url`, sent to simulated servers of very different speeds."""

import numpy as np
import pytest

from prony._benchmark_flags import read_benchmark
from prony_common.errors import UsageError
from prony_prediction.design import DEFAULT_SECONDS, LONGEST_PROMPT_SHARE, Design
from prony_prediction.designed_runs import CheckedFit
from prony_prediction.server_model import Costs, Limit, ServerModel
from prony_prediction.simulate import Load, simulate
from prony_prediction.summary import summary_of
from support.fixtures import output_of

SERVERS = {
    "H100": (Costs(step_ms=6, step_ms_per_request=0.04, prefill_ms_per_token=0.025, overhead_ms=8), 256),
    "far away": (Costs(step_ms=20, step_ms_per_request=0.2, prefill_ms_per_token=0.1, overhead_ms=300), 40),
    "one core": (Costs(step_ms=25, step_ms_per_request=12, prefill_ms_per_token=5), 4),
    "one slow core": (Costs(step_ms=25, step_ms_per_request=12, prefill_ms_per_token=9), 4),
    "one at a time": (Costs(step_ms=400, prefill_ms_per_token=10), 1),
}


def sent_to(server, stated_context=None, real_context=10**9, longest_reply=10**9, error_rate=0):
    """Each load with its summary, the seconds that they took, and the design."""
    costs, batch = SERVERS[server]
    model = ServerModel(costs=costs, max_batch=Limit(batch), prefill_chunk=Limit(2048))
    dice = np.random.default_rng(0)
    clock = 0
    design = Design(DEFAULT_SECONDS, lambda: DEFAULT_SECONDS - clock, context=stated_context)
    loads = design.loads()
    sent = []
    summary = None
    while clock < DEFAULT_SECONDS:
        try:
            asked = loads.send(summary)
        except StopIteration:
            break
        count = asked.requests or max(1, round(asked.rate * asked.seconds))
        inputs, outputs = np.outer([asked.isl, asked.osl], dice.uniform(1 - asked.spread, 1 + asked.spread, count))
        fits = inputs + outputs <= real_context
        fits &= np.arange(count) * error_rate % 1 < 1 - error_rate
        arrivals = asked.rate and np.sort(dice.uniform(0, asked.seconds, fits.sum()))
        load = Load(inputs[fits].round(), outputs[fits].round().clip(1, longest_reply), arrivals, asked.concurrency)
        load.duration, load.cutoff = asked.seconds, asked.limit_s
        times = simulate(model, load)
        done = int(times.done.sum())
        cancelled = int(np.isfinite(times.sent).sum()) - done
        summary = summary_of(load, times, {}, whole_sessions=False) | {
            "ledger": {"succeeded": done, "failed": int((~fits).sum()), "cancelled": cancelled},
            "effective_decode_concurrency": {"max": times.batch},
        }
        clock += 0.3 + (asked.limit_s if cancelled else np.nanmax(times.end, initial=0))
        sent.append((asked, summary))
    return sent, clock, design


@pytest.mark.parametrize("server", SERVERS)
def test_any_server_gets_every_kind_of_load_in_time_and_meets_its_batch_limit(server):
    sent, seconds, _ = sent_to(server)
    assert DEFAULT_SECONDS / 2 < seconds < 1.1 * DEFAULT_SECONDS
    assert sum(bool(load.rate) for load, _ in sent) == 4
    assert max(load.concurrency or 0 for load, _ in sent) > SERVERS[server][1]
    assert all(summary["ledger"]["succeeded"] and not summary["ledger"]["cancelled"] for _, summary in sent)


@pytest.mark.parametrize("server", ["H100", "far away", "one core", "one slow core"])
def test_the_longest_prompt_takes_about_its_share_of_the_time(server):
    longest = max(load.isl * (1 + load.spread) for load, _ in sent_to(server)[0])
    seconds = longest * SERVERS[server][0].prefill_ms_per_token / 1000
    assert seconds < 1.15 * LONGEST_PROMPT_SHARE * DEFAULT_SECONDS


def test_no_request_is_longer_than_the_stated_context():
    sent, _, _ = sent_to("H100", stated_context=2048)
    assert 1500 < max((load.isl + load.osl) * (1 + load.spread) for load, _ in sent) < 2048


def test_a_context_that_is_not_stated_is_learned_from_one_refused_load():
    sent, _, design = sent_to("H100", real_context=1500)
    assert sum(summary["ledger"]["failed"] > 0 for _, summary in sent) == 1
    assert "refused or cut" in design.notes[0]


def test_failures_at_any_load_are_taken_for_no_limit():
    sent, _, design = sent_to("H100", error_rate=0.25)
    assert design.notes == []
    assert max(load.concurrency or 0 for load, _ in sent) > SERVERS["H100"][1]


def test_replies_that_end_early_are_noted():
    sent, seconds, design = sent_to("far away", longest_reply=3)
    assert design.notes == ["The server ends its replies early, so the model has seen only short ones."]
    assert sent[-1][0].name == "half_full"
    assert seconds < 1.1 * DEFAULT_SECONDS


def test_each_run_has_new_prompts_and_the_users_connection_but_not_their_load():
    flags = "--url h:1 --extra-inputs top_k:1 --concurrency 9 --random-seed 1 --isl 700 --benchmark-duration 1m"
    checked = CheckedFit(read_benchmark("profile", flags.split())[0])
    assert (checked.seconds, checked.usual) == (60, (700, None))
    load = next(Design(60, lambda: 60).loads())
    one, other = checked.run(load), checked.run(load)
    assert one.draft.seed != other.draft.seed
    assert one.endpoint.extra == {"ignore_eos": True, "top_k": 1}
    assert (one.draft.isl.mean, one.phases[-1].config.concurrency) == (load.isl, 1)
    assert "--concurrency, --random-seed" in one.notes[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "nothing to fit"),
        ("folder --url h:1", "either folders or --url"),
        ("--url h:1 --no-streaming", "streamed replies"),
        ("--url h:1 --benchmark-duration 2", "from 20 s"),
        ("--url h:1 --save .", "is a folder"),
    ],
)
def test_bad_usage_is_refused_before_any_load(flags, words):
    with pytest.raises(UsageError, match=words):
        output_of(f"fit {flags}")
