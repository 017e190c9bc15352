"""Reading ncu's pages, and prony ncu with a stand-in for ncu."""

import csv
import io
import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.profiles import Profile
from prony_profiler.classify import class_of
from prony_profiler.compare import compare_profiles
from prony_profiler.kube.runner import MAX_SUMMARY_BYTES, summary_of
from prony_profiler.ncu import read_profile
from prony_profiler.reader import Reader
from support.processes import ROOT, SHARED, prony

STAND_IN, PEAK = ROOT / "tests/support/ncu/ncu", ".avg.pct_of_peak_sustained_elapsed"
LABELS = ("Memory Throughput", "Duration", "L1/TEX Cache Throughput", "Compute (SM) Throughput", "Achieved Occupancy")
NAMES = (
    f"gpu__compute_memory_throughput{PEAK}",
    "gpu__time_duration.sum",
    "l1tex__throughput.avg.pct_of_peak_sustained_active",
)
NAMES += (f"sm__throughput{PEAK}", "sm__warps_active.avg.pct_of_peak_sustained_active")
UNITS = ("%", "ns", "%", "%", "%")
TWO = [("void a<int, 2>(float *, int)", 1_250_000, 20.0, 91.5), ("b", 750_000, 85.25, 10.0)]


def figures(launch, spell):
    _, ns, compute, memory = launch
    return [spell(text) for text in (f"{memory:.2f}", f"{ns:,}", "1.00", f"{compute:.2f}", "50.00")]


def as_csv(rows, **form):
    csv.writer(text := io.StringIO(), **{"quoting": csv.QUOTE_ALL, **form}).writerows(rows)
    return text.getvalue()


def details(launches, spell=str, **form):
    head = ["ID", "Process ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value", "Rule Name"]
    rows = [
        [n, 1, each[0], *row]
        for n, each in enumerate(launches)
        for row in zip(LABELS, UNITS, figures(each, spell), strict=True)
    ]
    return as_csv([head, *rows], **form)


def raw(launches, spell=str, **form):
    rows = ([n, 1, each[0], *figures(each, spell)] for n, each in enumerate(launches))
    return as_csv([["ID", "Process ID", "Kernel Name", *NAMES], ["", "", "", *UNITS], *rows], **form)


def text(launches, spell=str, **_):
    lines = []
    for each in launches:
        rows = [
            f"    {label:<30} {unit:>8} {value:>12}"
            for label, unit, value in zip(LABELS, UNITS, figures(each, spell), strict=True)
        ]
        lines += [
            f"  {each[0]} (8, 1, 1)x(32, 1, 1), Context 1, Stream 7, Device 0, CC 9.0",
            "    ---",
            *rows,
            "    ---",
        ]
    return "\n".join(lines) + "\n"


def read(page):
    reader = Reader()
    for line in page.splitlines(keepends=True):
        reader.feed(line)
    return reader.profile()


def german(number):
    return number.translate(str.maketrans(",.", ".,"))


launches = st.lists(
    st.tuples(
        st.sampled_from([TWO[0][0], "b"]), st.integers(1, 10**10), *[st.integers(0, 400).map(lambda n: n / 4)] * 2
    ),
    min_size=1,
    max_size=5,
)
forms = st.sampled_from(
    [{}, {"delimiter": ";", "quoting": csv.QUOTE_MINIMAL}, {"delimiter": "\t", "lineterminator": "\n"}]
)


@given(
    launches, st.sampled_from([details, raw, text]), st.sampled_from([str, german, lambda n: n.replace(",", "")]), forms
)
def test_every_page_and_spelling_gives_the_weighted_means(launches, page, spell, form):
    profile = read("id,kernel_name,ms\n1,mine,2\n" + page(launches, spell, **form) + "Test PASSED")
    total = sum(each[1] for each in launches)
    assert (profile.complete, profile.launches, profile.duration_us) == (
        True,
        len(launches),
        pytest.approx(total / 1000),
    )
    assert profile.metrics["smThroughput"] == pytest.approx(sum(e[1] * e[2] for e in launches) / total, abs=0.006)
    assert {kernel.name for kernel in profile.kernels} == {each[0] for each in launches}


@pytest.mark.parametrize("page", [details, raw, text])
def test_wherever_a_page_is_cut_no_figure_is_wrong_in_silence(page):
    whole = page(TWO)
    intact = [read(page(TWO[:1])), read(whole)]
    for at in range(whole.index("b", whole.index("91.50")) + 1, len(whole)):
        profile = read(whole[:at])
        assert not profile.complete or profile in intact, whole[:at][-80:]
    assert "2 launches were profiled" in read('==PROF== Profiling "a" - 0\n' * 2 + page(TWO[:1])).problems[0].message


@pytest.mark.parametrize(
    ("compute", "memory", "bound"),
    [
        (59.9, 59.9, "latency"),
        (60, 50, "compute"),
        (60.1, 70.1, "memory"),
        (60, 50.01, "balanced"),
        (95, 99, "balanced"),
    ],
)
def test_the_borders_of_the_classes(compute, memory, bound):
    assert class_of({"smThroughput": compute, "memoryThroughput": memory}).startswith(bound)


def test_the_class_goes_by_time_and_not_by_the_first_or_the_most_launches():
    profile = read(raw([("setup", 1000, 5, 5)] * 9 + [("work", 50_000, 90, 20), ("lost", 10**6, float("nan"), 1)]))
    assert (profile.bound_type, profile.unclassified_launches, profile.kernels[1].name) == ("compute-bound", 1, "work")


def test_memory_does_not_grow_with_launches_nor_the_summary_with_kernels(tmp_path):
    (tmp_path / "a.csv").write_text(raw(TWO * 5000))
    tracemalloc.start()
    assert read_profile(tmp_path / "a.csv").launches == 10_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000
    summary = summary_of(read(raw([(f"{'é' * 2000}{n}", n + 1, 90, 5) for n in range(500)])))
    assert len(summary.encode()) <= MAX_SUMMARY_BYTES
    assert msgspec.json.decode(summary, type=Profile).kernel_count == 500


def test_a_comparison_pairs_a_kernel_across_its_templates():
    found = compare_profiles(
        read(raw(TWO)), read(raw([("void a<int, 4>(float *)", 625_000, 40, 90), ("c", 1000, 1, 1)]))
    )
    assert {each.name[:6]: each.change for each in found.kernels} == {"b": None, "void a": -0.5, "c": None}


def test_a_run_keeps_its_report_and_leaves_the_clocks_alone(tmp_path):
    done = prony(
        f"ncu run --ncu {STAND_IN} -k gemm -c 5 -o json --artifact-dir a -- sh -c 'echo hello -o'", cwd=tmp_path
    )
    assert (json.loads(done.stdout)["boundType"], "hello -o" in done.stderr) == ("memory-bound", True)
    assert "--kernel-name regex:gemm --launch-count 5 --clock-control none --target-processes all" in done.stderr
    assert prony(f"ncu import a/profile.ncu-rep -o json --ncu {STAND_IN}", cwd=tmp_path).stdout == done.stdout
    (tmp_path / "b.csv").write_text(details([("<script>x</script>\x1b[2J", 10, 99, 1)]))
    assert "from memory-bound to compute-bound" in prony("compare a b.csv", cwd=tmp_path).stdout
    assert "\x1b" not in prony("ncu import b.csv", cwd=tmp_path).stdout
    prony("report a b.csv -o r.html", cwd=tmp_path)
    assert ("<script>x" in (page := (tmp_path / "r.html").read_text()), "memory, % of the peak" in page) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("ncu", "env", "program", "fix"),
    [
        ("absent", {}, "true", "conda-forge"),
        (STAND_IN, {"NCU_ERROR": "ERR_NVGPUCTRPERM - The user does not"}, "true", "RestrictProfilingToAdminUsers=0"),
        (STAND_IN, {"NCU_ERROR": "Cuda driver is not compatible with Nsight Compute."}, "true", "Upgrade the NVIDIA"),
        (STAND_IN, {"NCU_ERROR": "Profiling failed because a driver resource was unavailable."}, "true", "--pause"),
        (STAND_IN, {"KERNELS": "0"}, "true", "kernel filter"),
        (STAND_IN, {}, "false", "without ncu first"),
    ],
)
def test_each_failure_has_its_fix(tmp_path, ncu, env, program, fix):
    done = prony(f"ncu run --ncu {ncu} -- {program}", cwd=tmp_path, env=env)
    assert (done.returncode, done.stderr.count("Error: "), fix in done.stderr) == (1, 1, True), done.stderr


# launches, µs, compute, memory, class
CAPTURES = {
    "details-a10g-balanced.csv": (5, 38320.0, 71.75, 57.05, "balanced"),
    "details-a10g-gemm-auto-units.csv": (11, 15232.03, 29.59, 90.4, "memory-bound"),
    "details-cc100-cublaslt.csv": (1, 406.24, 23.59, 21.68, "latency-bound"),
    "details-cc75-copy.csv": (1, 21058.94, 1.3, 61.84, "memory-bound"),
    "details-cc86-scaled-units.csv": (1, None, None, None, "unknown"),
    "details-rtx5070-windows-metrics.csv": (1, 292.93, 22.3, None, "unknown"),
    "error-permission.txt": (0, None, None, None, "unknown"),
    "raw-a100-vgg11-no-sol.csv": (111, 2424.42, None, None, "unknown"),
    "raw-a10g-gemm.csv": (11, 15224.13, 29.58, 90.4, "memory-bound"),
    "raw-a10g-nan.csv": (6, 13911.87, 27.35, 94.0, "memory-bound"),
    "raw-rtx3070-nvtx.csv": (3, 422.21, 22.3, 91.06, "memory-bound"),
    "rawtext-a10g-compute.txt": (1, 7225.95, 78.48, 41.46, "compute-bound"),
    "text-a10g-balanced.txt": (1, 1730.0, 80.78, 80.78, "balanced"),
    "text-cc80-pytorch.txt": (17, 164.69, 14.76, 39.25, "latency-bound"),
    "text-cc89-triton.txt": (2, 17.47, 22.14, 71.69, "memory-bound"),
    "text-rtx3070-2022.txt": (2, 6060.0, 24.18, 92.54, "memory-bound"),
}


@pytest.mark.skipif(not (SHARED / "gpu-data").exists(), reason="the captures are not here")
@pytest.mark.parametrize(("name", "facts"), CAPTURES.items())
def test_captures(name, facts):
    profile = read_profile(SHARED / "gpu-data" / "ncu" / name)
    means = map(profile.metrics.get, ("smThroughput", "memoryThroughput"))
    assert (
        profile.launches,
        profile.duration_us and round(profile.duration_us, 2),
        *means,
        profile.bound_type,
    ) == facts
    assert profile.complete == bool(profile.launches)
