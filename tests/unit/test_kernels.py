"""What a trace comes to: idleness, steps and ranks; its capture with a run; and the commands."""

import json
import random
import re
import shlex

import pytest

from prony._commands import compare, kernels, ncu, report
from prony._commands.explain import main as explain_command
from prony_analysis.runs import load_run
from prony_common.errors import PronyError, UsageError
from prony_common.files import file_names, kernel_profile_name
from prony_diagnosis.explain import explain
from prony_plan.checking import check
from prony_plan.loader import benchmark_from_document
from prony_plan.settings.launch import Launch
from prony_plan.submission import Offer
from prony_profiler.traces import timeline
from prony_profiler.traces.capture import Capture
from prony_profiler.traces.reduce import profile_of, read_traces
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.found import KernelProfile
from support.kernel_traces import ALL_REDUCE, ATTENTION, DECODE, GEMM, PREFILL, kernel, mark, span, step, write
from support.processes import ROOT
from support.stored import store_run


@pytest.fixture
def read(tmp_path):
    return lambda events: read_traces([write(tmp_path / "a.json", events)])


def test_overlaps_count_once_and_annotations_not_at_all(read):
    work = kernel(GEMM, 0, 100) + kernel(ALL_REDUCE, 60, 100) + kernel(ATTENTION, 200, 50)
    trace = read([*work, span("gpu_memcpy", "Memcpy", 150, 20), span("gpu_user_annotation", "nccl:all", 0, 900)])
    assert (trace.launches, trace.kernel_us, trace.busy_us, trace.span_us) == (3, 250, 210, 250)
    assert (trace.copy_us, trace.idle_us, trace.communication_wait_us, trace.cpu_wait_us) == (10, 30, 60, None)
    assert {name: us for name, us in trace.classes.items() if us} == {
        "gemm": 100,
        "communication": 100,
        "attention": 50,
    }


def test_the_gpu_waits_for_the_cpu_only_until_the_launch(read):
    trace = read(kernel(GEMM, 0, 10, -5) + kernel(GEMM, 100, 10, 90) + kernel(GEMM, 200, 10, 95))
    assert (trace.idle_us, trace.cpu_wait_us) == (180, 80)
    assert "waits for the CPU 38%" in trace.answer
    assert "does not show why" in read(kernel(GEMM, 0, 10) + kernel(GEMM, 100, 10)).answer


def test_stray_kernels_and_waiting_for_requests_are_not_idleness(read):
    steps = step(DECODE, 0) + step(PREFILL, 21_000) + step(DECODE, 2_022_000)
    trace = read(kernel("fill", -400_000, 1, -400_000) + steps + kernel("fill", 3_023_001, 1, 3_023_001))
    assert (trace.stray_us, trace.no_requests_us) == (1_400_000, pytest.approx(2_020_000, abs=5))
    assert trace.idle_us < 5
    assert "busy 100%" in trace.answer


def test_a_slow_scheduler_and_a_pause_within_a_step_are_idleness(read):
    assert read(step(DECODE, 0) + step(DECODE, 21_000)).cpu_wait_us == 20_000
    for resumed in (DECODE, "execute_context_1(512)_generation_8(8)"):
        stalled = read(step(DECODE, 0) + step(resumed, 201_000))
        assert (stalled.cpu_wait_us, stalled.no_requests_us) == (200_000, 0)
    paused = read(mark(DECODE, -1, 300_000) + step("other", 0) + step("other", 201_000))
    assert (paused.cpu_wait_us, paused.no_requests_us) == (200_000, 0)


@pytest.mark.parametrize(
    ("first", "second", "server"),
    [
        (PREFILL, DECODE, "vllm"),
        ("execute_9_context_1(sq9sk9)_generation_0(sq0sk0)", "execute_8_context_0(sq0)_generation_8(sq8)", "vllm"),
        ("step[EXTEND bs=1 toks=9]", "step[TARGET_VERIFY bs=8]", "sglang"),
    ],
)
def test_a_kernel_belongs_to_the_step_that_launched_it(read, first, second, server):
    marks = mark(first, 0, 50) + mark(first, 5, 10) + mark(second, 100, 50) + mark("step[IDLE bs=0]", 160, 5)
    work = kernel(GEMM, -9, 2, -10) + kernel(GEMM, 20, 100, 10) + kernel(GEMM, 120, 300, 60) + kernel(GEMM, 420, 7, 110)
    trace = read(marks + work)
    found = {name: (each.steps, each.kernel_us) for name, each in trace.phases.items()}
    assert (found, trace.server) == ({"prefill": (1, 400), "decode": (1, 7), "unmarked": (0, 2)}, server)


def test_marks_on_the_gpu_serve_where_there_are_no_launches(read):
    marked = span("gpu_user_annotation", "execute_context_1(9)_generation_8(8)", 0, 50)
    assert list(read([marked, *kernel(GEMM, 0, 50)]).phases) == ["mixed"]


def test_the_parts_add_up_in_any_order_of_events(read, monkeypatch):
    rng = random.Random(1)
    for _ in range(25):
        events = []
        scale = rng.choice([10, 1000, 100_000])
        for _ in range(rng.randint(1, 25)):
            start = rng.randrange(30 * scale)
            events += kernel(rng.choice([GEMM, ALL_REDUCE]), start, rng.randrange(scale), start - rng.randrange(scale))
            events += mark(rng.choice([PREFILL, DECODE]), rng.randrange(30 * scale), rng.randrange(scale))
            events.append(span("gpu_memset", "Memset", rng.randrange(30 * scale), rng.randrange(scale)))
        trace = read(events)
        parts = [trace.busy_us, trace.copy_us, trace.idle_us, trace.no_requests_us, trace.stray_us]
        assert min(parts) >= 0 <= trace.cpu_wait_us <= trace.idle_us
        assert sum(parts) == trace.span_us
        assert 0 <= trace.communication_wait_us <= trace.busy_us <= trace.kernel_us == sum(trace.classes.values())
        assert sum(each.kernel_us for each in trace.phases.values()) == trace.kernel_us
        rng.shuffle(events)
        monkeypatch.setattr(timeline, "GAPS_AT_ONCE", rng.randint(1, 9))
        again = read(events)
        assert [again.busy_us, again.copy_us, again.idle_us, again.no_requests_us, again.stray_us] == parts


def rank_events(compute_us):
    return mark(DECODE, -1, 9) + kernel(GEMM, 0, compute_us, 0) + kernel(ALL_REDUCE, compute_us, 200 - compute_us, 1)


@pytest.mark.parametrize("name", ["dp0_pp0_tp{0}_rank{0}.17.pt.trace.json.gz", "host_9{0}.17.pt.trace.json"])
def test_a_folder_names_the_rank_that_the_others_wait_for(tmp_path, name):
    for rank, compute_us in enumerate([100, 100, 150]):
        write(tmp_path / name.format(rank), rank_events(compute_us), distributedInfo={"rank": rank, "world_size": 4})
    write(tmp_path / "host_1.async_llm.17.pt.trace.json.gz", [span("cpu_op", "a", 0, 1)])
    (tmp_path / "profiler_out_0.txt").write_text("a table")
    trace = read_traces([tmp_path])
    assert (trace.launches, trace.busy_us, trace.skew.slowest, trace.skew.excess) == (6, 600, "rank 2", 0.5)
    assert trace.phases["decode"].steps == 1
    assert re.search("no GPU work: host_1.async_llm.* 3 of the server's 4 ranks", " ".join(trace.warnings))


def test_sglangs_merged_trace_equals_its_ranks_and_is_not_counted_twice(tmp_path):
    merged = []
    for rank, compute_us in enumerate([100, 150]):
        events = rank_events(compute_us)
        write(tmp_path / f"17-TP-{rank}.trace.json.gz", events)
        merged += [each | {"pid": f"[TP0{rank}] {each['pid']}"} for each in events]
    alone = read_traces([write(tmp_path / "merged-17.trace.json.gz", merged)])
    together = read_traces([tmp_path])
    assert (alone.busy_us, alone.phases, alone.skew.excess) == (together.busy_us, together.phases, 0.5)
    assert (alone.skew.slowest, together.skew.slowest) == ("TP01", "TP-1")


def test_a_capture_takes_only_new_files_and_waits_until_they_are_whole(tmp_path):
    write(tmp_path / "rank0.1.pt.trace.json", step(DECODE, 0, kernels=99))
    whole = write(tmp_path / "draft.txt", step(DECODE, 0)).read_bytes()
    growth = [b""] * 20 + [whole[:size] for size in range(100, len(whole), 200)] + [whole]

    def pause(_):
        if growth and (data := growth.pop(0)):
            (tmp_path / "rank0.2.pt.trace.json").write_bytes(data)
            (tmp_path / "rank1.2.pt.trace.json").write_bytes(whole[:99])

    trace = Capture(tmp_path, pause).read(600)
    assert trace.launches == 10
    assert "rank1.2.pt.trace.json is cut off" in trace.warnings[0]


def test_a_capture_gives_up(tmp_path):
    with pytest.raises(PronyError, match="wrote no trace"):
        Capture(tmp_path, lambda _: None).read(600)
    with pytest.raises(PronyError, match="No such file"):
        Capture(tmp_path / "missing", lambda _: None).read(600)

    def grow(_):
        with (tmp_path / "a.trace.json").open("a") as file:
            file.write("{" if not file.tell() else " ")

    endless = Capture(tmp_path, grow)
    grow(0)
    with pytest.raises(PronyError, match="cut off"):
        endless.read(0.02)


def test_only_the_users_own_command_may_name_the_folder(tmp_path):
    def checked(enabled=True, **where):
        config = {"model": "m", "endpoint": {"serverProfiler": {"enabled": enabled, "dir": str(tmp_path)}}}
        return check(benchmark_from_document(config, **where))

    assert checked().config.endpoint.server_profiler.dir == str(tmp_path)
    for where in ({"host": Offer([str(tmp_path)]).host()}, {"launch": Launch(id="in-a-pod")}):
        with pytest.raises(UsageError, match="folder of the host"):
            checked(**where)
    with pytest.raises(UsageError, match="Add --server-profiler"):
        checked(enabled=False)


def explained(folder, *ranks):
    store_run(folder / "run", count=40)
    paths = [write(folder / f"rank{rank}.json", events) for rank, events in enumerate(ranks)]
    ncu.save_profile(profile_of(read_traces(paths)), (folder / "run" / kernel_profile_name(file_names())).parent)
    return explain(load_run(folder / "run" / file_names().summary))


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([step(DECODE, 0)], []),
        ([step(DECODE, 0, length=20)], ["gpu-waits-for-cpu"]),
        ([rank_events(60), rank_events(61)], ["gpu-waits-for-communication"]),
        ([rank_events(100), rank_events(190)], ["slow-rank"]),
    ],
)
def test_explain_says_what_the_gpu_waits_for(tmp_path, ranks, expected):
    found = explained(tmp_path, *ranks)
    assert [each.id for each in found.findings] == expected
    assert GEMM in found.kernels
    assert f"--kernel '^{GEMM}$'" in found.ncu_command


def test_a_damaged_profile_is_a_caveat(tmp_path):
    explained(tmp_path, step(DECODE, 0))
    (tmp_path / "run" / kernel_profile_name(file_names())).write_text("{")
    assert "trace is not used" in " ".join(explain(load_run(tmp_path / "run" / file_names().summary)).caveats)


def test_the_dashboard_finds_the_traces_of_a_sweeps_runs(tmp_path):
    (tmp_path / "sweep" / "profile_runs").mkdir(parents=True)
    explained(tmp_path / "sweep" / "profile_runs", step(DECODE, 0))
    found = [each for location in folder_locations(tmp_path) for each in location.read()]
    assert [each.below for each in found if isinstance(each, KernelProfile)] == [
        "profile_runs/run/profile_export_kernels"
    ]


def test_names_stay_text_and_ncu_accepts_the_command(tmp_path, capsys, monkeypatch):
    name = "a'; $b `c` \x1b]0;d\x07"
    path = write(tmp_path / "a.json", mark(DECODE, 0, 9) + kernel(name, 1, 5, 1) + kernel("[red]x", 6, 1))
    assert kernels.main([str(path)]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "[red]x" in printed
    words = shlex.split(printed.partition("Command")[2].splitlines()[0])
    monkeypatch.setattr(ncu, "_run", lambda options, command: (ncu.profiling_of(options).kernel, command))
    pattern, command = ncu.main(words[2:])
    assert (words[:2], command) == (["prony", "ncu"], ["vllm", "serve", "MODEL"])
    assert re.fullmatch(r"\^[\w.]+\$", pattern)
    assert re.search(pattern, name)
    amd = write(tmp_path / "amd.json", kernel(GEMM, 1, 5, 1, "hipLaunchKernel"), deviceProperties=[])
    assert read_traces([amd]).ncu_command() == ""


def test_a_trace_is_saved_shown_again_and_compared(tmp_path, capsys):
    def output(command, *words):
        assert command.main([*map(str, words), "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    base = write(tmp_path / "base.json.gz", step(DECODE, 0))
    shown = output(kernels, base, "--artifact-dir", tmp_path / "saved")
    assert (shown["launches"], shown["kernel_us"], shown["busy_us"], shown["classes"]["gemm"]) == (10, 1000, 1000, 1000)
    assert shown["kernels"] == [{"name": GEMM, "class": "gemm", "launches": 10, "kernel_us": 1000, "share": 1}]
    assert output(kernels, tmp_path / "saved") == shown
    with pytest.raises(PronyError, match="profile of kernels, not a run"):
        explain_command([str(tmp_path / "saved")])
    compared = output(compare, tmp_path / "saved", write(tmp_path / "new.json", step(DECODE, 0, length=50)))
    assert (compared["change"], compared["classes"], compared["warnings"]) == (-0.5, {"gemm": [1000, 500]}, [])
    imported = output(ncu, "import", ROOT / "tests/data/ncu/raw.csv", "--artifact-dir", tmp_path / "ncu")
    assert output(ncu, "import", tmp_path / "ncu") == imported
    assert "One is a trace" in " ".join(output(compare, tmp_path / "ncu", base)["warnings"])


@pytest.mark.parametrize("spell", [str.upper, str.title, " {} ".format])
def test_a_category_counts_in_any_letter_case(read, spell):
    events = [*step(PREFILL, 0, every=200), *step(DECODE, 3000), span("gpu_memcpy", "Memcpy", 120, 20)]
    assert read([event | {"cat": spell(event["cat"])} for event in events]) == read(events)


@pytest.mark.parametrize(
    ("event", "said"),
    [
        (span("kernel", GEMM, 0, 0) | {"ts": 0}, "1 kernel(s) with no valid time"),
        (span("user_annotation", PREFILL, 0, None), "1 other event(s) with no valid time"),
        (span("kernels", GEMM, 0, 5, correlation=1), "1 GPU event(s) of an unknown cat"),
        (span("cuda_sync", "Stream Sync", 0, 5, correlation=1), ""),
    ],
)
def test_no_work_is_left_out_in_silence(read, event, said):
    trace = read([*step(DECODE, 0), event])
    assert (trace.launches, trace.span_us) == (10, 1000)
    assert [text.partition(" are left out")[0] for text in trace.warnings] == [said] * bool(said)


def test_files_of_several_captures_name_no_slow_rank(tmp_path):
    for name, device in [("rank0.1", "NVIDIA H100"), ("rank1.1", "NVIDIA H100"), ("rank0.2", "NVIDIA B200")]:
        write(tmp_path / f"{name}.pt.trace.json", rank_events(100), deviceProperties=[{"name": device}])
    trace = read_traces([tmp_path])
    assert trace.skew is None
    assert all(words in " ".join(trace.warnings) for words in ("no skew", "different kinds of GPU"))


def test_a_report_has_what_the_terminal_has_as_text(tmp_path):
    explained(tmp_path, rank_events(100), [*rank_events(190), *kernel("<i>x", 300, 1, 300)])
    profile = (tmp_path / "run" / kernel_profile_name(file_names())).parent
    for folder, parts in [
        (profile, ["decode, ms", "communicating, ms", "Skew:", "Idle:"]),
        (profile.parent, ["Kernels:", "<th>Class</th>", "<td>Communication</td>"]),
    ]:
        report.main([str(folder)])
        page = (folder / "report.html").read_text()
        assert [part for part in [*parts, "prony ncu run"] if part not in page] == []
        assert "<i>x" not in page
