import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from prony._benchmark_flags import read_benchmark
from prony_analysis import sweeps
from prony_analysis.aggregates import spread
from prony_analysis.runs import find_runs
from prony_analysis.stored_sweeps import read_series
from prony_analysis.words.series import sweep_table
from prony_common.errors import UsageError
from prony_plan.sweep_points import sweep_points
from support.processes import SHARED
from support.stored import store_run


def requests_of(line):
    raw = read_benchmark("sweep", shlex.split(line))[0].raw
    return {point.label: raw.options(point.overrides) for point in sweep_points(raw)[0]}


def test_lists_make_a_grid_or_a_zip_under_aiperfs_names():
    assert list(requests_of("--concurrency 1,8 --isl 16,32")) == [
        f"mean_{n}__concurrency_{c}" for n in (16, 32) for c in (1, 8)
    ]
    zipped = requests_of("--request-rate 1,2.5 --benchmark-duration 5,1m --sweep-type zip")
    assert {label: each.phases[0].config.duration for label, each in zipped.items()} == {
        "duration_5.0__rate_1.0": 5,
        "duration_60.0__rate_2.5": 60,
    }


def test_any_setting_and_variants():
    points = requests_of("--vary model=a/b,../c --vary extra.top_k=1,2 --extra-inputs n:1")
    config = points["model_..-c__top_k_2"].config
    assert (len(points), config.models, config.endpoint.extra) == (4, ["../c"], {"n": 1, "top_k": 2})
    long = requests_of("--variant 'short: isl=8' --variant 'long: isl=900, concurrency=4'")["variant_long"]
    assert (long.config.dataset.isl.mean, long.phases[0].config.concurrency) == (900, 4)


def test_a_config_sweeps_named_phases_and_variables(tmp_path):
    (tmp_path / "run.yaml").write_text("""
    variables: {size: 1}
    sweep: {type: zip, parameters: {phases.late.rate: [3, 4], variables.size: [10, 20]}}
    benchmark:
      dataset: {osl: "{{ size * 2 }}"}
      phases: [{name: early, rate: 1, requests: 5}, {name: late, rate: 2, requests: 5}]
    """)
    last = requests_of(f"-f {tmp_path}/run.yaml")["rate_4__size_20"]
    assert ([phase.config.rate for phase in last.phases], last.config.dataset.osl.mean) == ([1, 4], 40)


@pytest.mark.skipif(not SHARED.exists(), reason="AIPerf's sample is absent")
def test_aiperfs_own_sweep(tmp_path):
    spec = yaml.safe_load((SHARED / "reference" / "aiperf-jobs" / "sweep.yaml").read_text())["spec"]
    (tmp_path / "run.yaml").write_text(yaml.dump({key: spec[key] for key in ("sweep", "multiRun", "benchmark")}))
    points = requests_of(f"-f {tmp_path}/run.yaml").values()
    assert {(each.phases[0].config.concurrency, each.config.dataset.isl.mean) for each in points} == {
        (c, n) for c in (8, 32, 128) for n in (512, 4096)
    }


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--isl 1,024", "write 1024"),
        ("--concurrency 2,2", "each once"),
        ("--concurrency 1,0", "--concurrency: expected"),
        ("--concurrency 1,2 --isl 1,2,3 --sweep-type zip", "one length"),
        ("--vary concurency=1,2", "Did you mean concurrency"),
        ("--vary api-key=a,b", "may be secret"),
        ("--vary url=http://a:b@c,http://d", "may be secret"),
        ("--vary isl=1,2 --isl 5", "swept too"),
        ("--vary isl", "NAME=A,B"),
        (" ".join(f"--{name} 1,2,3,4,5,6" for name in ("isl", "osl", "concurrency", "request-count")), "at most 1,000"),
    ],
)
def test_bad_usage(line, said):
    with pytest.raises(UsageError, match=said):
        requests_of(line)


@pytest.mark.parametrize(("loads", "said"), [([1], "the limit."), ([1, 2], "the limit at 2 of the 2 points.")])
def test_the_points_that_the_client_limited_are_counted_if_there_are_several(loads, said):
    summary = {"verdict": "client-limited", "request_throughput": {"avg": 1}, "request_latency": {"avg": 1}}
    points = [sweeps.point_of(str(load), {"concurrency": load}, {"": summary}, []) for load in loads]
    assert sweeps.conclude("", points, "concurrency").answer.endswith(said)


def test_the_knee_is_where_the_slots_fill():
    def point(load):
        figures = {"request_throughput": min(load, 16), "request_latency": 1000 * max(1, load / 16)}
        return sweeps.point_of(
            str(load), {"concurrency": load}, {"": {tag: {"avg": value} for tag, value in figures.items()}}, []
        )

    found = sweeps.conclude("", [point(load) for load in (64, 1, 16, 4)], "concurrency")
    assert (found.knees, found.pareto_front) == (["16"], ["16"])
    assert "may lie between" in sweeps.conclude("", [point(1), point(64)], "concurrency").answer
    assert sweeps.conclude("", [point(1), point(4)], "concurrency").answer.startswith("No knee up to concurrency 4")


@pytest.mark.parametrize("flag", ["--request-rate ", "--vary request-rate=", "--vary rate=", "--user-centric-rate "])
def test_offered_and_achieved_rates_are_labelled(flag):
    [axis] = sweep_points(read_benchmark("sweep", f"{flag}8,20".split())[0].raw)[1]

    def point(offered, achieved):
        summary = {"request_throughput": {"avg": achieved}, "request_latency": {"avg": offered**2}}
        return sweeps.point_of(str(offered), {axis.title: offered}, {"": summary}, [])

    found = sweeps.conclude("", [point(8, 7.5), point(20, 9)], axis.title)
    assert [row[:2] for row in sweep_table(found).lines()] == [
        ["offered req/s", "achieved req/s"],
        ["8", "7.5"],
        ["20", "9"],
    ]
    assert "(8 req/s offered, 7.5 achieved)" in found.answer


def test_a_stored_sweep_over_no_load_has_no_knee(tmp_path):
    for length, slowness in ((5, 1), (10, 2), (200, 3)):
        store_run(tmp_path / f"mean_{length}", count=10, slowness=slowness)
    stored = read_series(tmp_path, find_runs(tmp_path))
    assert not stored.sweep.knees
    assert stored.outcome.answer.text.startswith("The highest throughput is")
    assert stored.charts()[0]["layout"]["xaxis"]["ticktext"] == ["mean_5", "mean_10", "mean_200"]


@given(st.lists(st.tuples(st.floats(1, 100), st.floats(1, 100)), min_size=1, max_size=12))
def test_the_front_is_never_empty_and_holds_nothing_that_is_clearly_beaten(scores):
    front = [scores[place] for place in sweeps.undominated(scores, 0.02)]
    assert front
    assert not any(a > 1.05 * x and b >= y for x, y in front for a, b in scores)


def test_students_interval():
    found = spread([9, 10, 11], 0.95)
    assert (found["t_critical"], found["ci_high"], found["cv"]) == pytest.approx((4.3027, 12.4841, 0.1), abs=1e-4)
