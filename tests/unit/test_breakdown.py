"""The breakdown of time, against an engine that is simulated here and knows its own."""

import json
import random
import shutil

import msgspec
import pytest

from prony_analysis.inferred_sweeps import point_from
from prony_analysis.runs import find_runs, only_run
from prony_analysis.sweeps import SeriesState, conclude
from prony_diagnosis.breakdown import times_in
from prony_diagnosis.explain import explain
from prony_diagnosis.series import explain_series
from support.fixtures import json_of
from support.stored import ORIGIN_NS, sampled, store_run

STEP_MS = 20
OUTPUT = 40


def simulate(seed, prefill_ms, pause_ms):
    """Poisson arrivals. A step prefills all that wait, and gives each request a token. The true parts come too."""
    dice = random.Random(seed)
    arrivals = []
    for _ in range(80):
        arrivals.append((arrivals[-1] if arrivals else 0) + dice.expovariate(1 / 400))
    waiting, running, done = [{"sent": at, "at": []} for at in arrivals], [], []
    now, truth = 0, {"stalled_by_prefill": 0, "paused": 0}
    while waiting or running:
        now = now if running else max(now, waiting[0]["sent"])
        new = [each for each in waiting if each["sent"] <= now]
        waiting = waiting[len(new) :]
        paused = pause_ms * (not new and dice.random() < 0.004)
        truth["stalled_by_prefill"] += prefill_ms * len(new) * len(running)
        truth["paused"] += paused * len(running)
        now += STEP_MS * dice.uniform(0.9, 1.1) + prefill_ms * len(new) + paused
        for each in (running := running + new):
            each["at"].append(now)
        done += [each for each in running if len(each["at"]) == OUTPUT]
        running = [each for each in running if len(each["at"]) < OUTPUT]
    return done, {name: total / len(done) for name, total in truth.items()}


def stored(folder, requests):
    lines, ttfts, latencies = [], [], []
    for each in requests:
        sent, times = each["sent"], each["at"]
        ttfts.append(times[0] - sent)
        latencies.append(times[-1] - sent)
        metrics = {
            "time_to_first_token": ttfts[-1],
            "request_latency": latencies[-1],
            "inter_token_latency": (times[-1] - times[0]) / (OUTPUT - 1),
            "inter_chunk_latency": [times[n + 1] - times[n] for n in range(OUTPUT - 1)],
            "input_sequence_length": 500,
        }
        about = {"request_start_ns": ORIGIN_NS + int(1e6 * sent), "request_end_ns": ORIGIN_NS + int(1e6 * times[-1])}
        lines.append({"metadata": about, "metrics": {tag: {"value": value} for tag, value in metrics.items()}})
    means = {"time_to_first_token": ttfts, "request_latency": latencies}
    summary = {tag: {"avg": sum(values) / len(values), "min": min(values)} for tag, values in means.items()}
    store_run(folder, count=len(requests), timeline=sampled([{"preemptions": 0}]), **summary)
    (folder / "profile_export.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return only_run(folder)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("prefill_ms", "pause_ms"), [(0, 0), (100, 0), (0, 900), (60, 900)])
def test_pauses_get_their_true_cause(tmp_path, seed, prefill_ms, pause_ms):
    requests, truth = simulate(seed, prefill_ms, pause_ms)
    found = explain(stored(tmp_path, requests))
    times = times_in(found.breakdown)
    assert {name: times[name] for name in truth} == pytest.approx(truth, abs=0.03 * times["decode"])
    assert ("stalls" in [each.id for each in found.findings]) == (truth["paused"] > 0)
    for stage in found.breakdown:
        assert sum(part.ms or 0 for part in stage.parts) == pytest.approx(stage.ms, rel=0.006)


def timed(count, **means_ms):
    """An engine's histograms after `count` requests."""
    counts = [count * second / 11 for second in range(12)]
    signals = {f"{name}_count": counts for name in means_ms}
    return signals | {f"{name}_seconds": [each * ms / 1000 for each in counts] for name, ms in means_ms.items()}


@pytest.mark.parametrize(
    ("engines", "parts"),
    [
        ([timed(400, ttft=90, queue=50, prefill=30)], {"network": 10, "intake": 10, "queue": 50, "prefill": 30}),
        ([timed(400, ttft=90, queue=50)], {"network": 10, "queue": 50, "prefill": 40}),
        ([timed(400, ttft=90)], {"network": 10, "queue": None, "prefill": None, "unseen": 90}),
        ([timed(4000, ttft=20, queue=5)], {"network": None, "queue": None, "prefill": None, "unseen": 100}),
        ([timed(400, ttft=150, queue=120)], {"network": None, "queue": None, "prefill": None, "unseen": 100}),
        ([], {"network": None, "queue": None, "prefill": None, "unseen": 100}),
    ],
)
def test_what_is_not_seen_is_named_and_never_zero(tmp_path, engines, parts):
    store_run(tmp_path, timeline=sampled(engines), time_to_first_token={"avg": 100})
    found = explain(only_run(tmp_path))
    assert {part.name: part.ms for part in found.breakdown[0].parts} == pytest.approx(parts)
    assert found.answer.startswith("Nothing stands out in this run. Of the mean latency")


def test_a_sweep_is_explained_at_its_knee_and_past_it(tmp_path):
    for concurrency, slowness, waiting in ((2, 1, 0), (4, 1, 0), (8, 2, 4), (16, 4, 12)):
        timeline = sampled([{"waiting": waiting, "running": min(4, concurrency)}])
        store_run(tmp_path / f"concurrency_{concurrency}", 0, 400, slowness, concurrency, timeline)
    found = explain_series(tmp_path, find_runs(tmp_path))
    assert [(each.place, each.label, [one.id for one in each.findings]) for each in found.points] == [
        ("At the knee", "concurrency 4", []),
        ("Past it", "concurrency 8", ["queueing"]),
    ]
    assert found.findings == found.points[1].findings


def failing(count):
    errors = [{"error_details": {"code": 500, "type": "Oops", "message": "no"}, "count": count}]
    return {"error_summary": errors, "error_request_count": {"avg": count}}


def store_sweep(folder, failures):
    """Its knee is at 4. `failures` are by concurrency."""
    points = []
    for concurrency, slowness in ((2, 1), (4, 1), (8, 3), (16, 9)):
        more = failing(failures[concurrency]) if concurrency in failures else {}
        run = only_run(
            store_run(folder / f"concurrency_{concurrency}", 0, 20 + concurrency, slowness, concurrency, **more)
        )
        points.append(point_from(run.folder.name, {"concurrency": concurrency}, [run], SeriesState()))
    sweep = conclude(str(folder), points, "concurrency")
    state = SeriesState(done=[point.label for point in points], finished=True)
    (folder / "sweep.json").write_bytes(msgspec.json.encode(sweep))
    (folder / "series_state.json").write_bytes(msgspec.json.encode(state))
    return sweep


@pytest.mark.parametrize("gone", [[8], [2, 8, 16]])
def test_a_missing_run_is_named_and_no_other_takes_its_place(tmp_path, gone):
    store_sweep(tmp_path, {})
    for concurrency in gone:
        shutil.rmtree(tmp_path / f"concurrency_{concurrency}")
    found = json_of(f"explain {tmp_path}")
    assert f"may be missed: {', '.join(f'concurrency_{each}' for each in gone)}." in found["answer"]
    assert found["answer"].endswith("Past it (concurrency 8): The run cannot be read.")
    assert [point["label"] for point in found["points"]] == ["concurrency 4"]


def test_errors_beyond_the_knee_are_explained_and_a_caveat_names_its_point(tmp_path):
    store_sweep(tmp_path, {16: 30})
    found = explain_series(tmp_path, find_runs(tmp_path))
    assert found.answer.endswith("Where requests fail (concurrency 16): Requests fail.")
    assert "At concurrency 4: Only 24 requests succeeded, which is thin evidence." in found.caveats


def test_points_that_all_have_too_many_errors_give_no_knee_and_no_front(tmp_path):
    sweep = store_sweep(tmp_path, dict.fromkeys([2, 4, 8, 16], 30))
    assert (sweep.knees, sweep.pareto_front) == ([], [])
    assert sweep.answer == "No knee can be found: every point up to concurrency 16 had too many errors."


def test_repeats_are_explained_by_the_one_that_failed_them(tmp_path):
    for number, slowness, more in ((1, 1, failing(30)), (2, 2, {}), (3, 3, {})):
        store_run(tmp_path / f"profile_runs/run_000{number}", 0, 40, slowness, **more)
    assert explain_series(tmp_path, find_runs(tmp_path)).answer == "In the worst of 3 runs: Requests fail."


def test_an_incomplete_run_says_so_first(tmp_path):
    timeline = sampled([{"waiting": 12, "running": 4}])
    store_run(tmp_path, timeline=timeline, verdict="incomplete", verdict_reasons=["It was interrupted."])
    found = explain(only_run(tmp_path))
    assert [each.id for each in found.findings] == ["incomplete", "queueing"]
    assert found.answer.startswith("The run is incomplete. Requests queue")
