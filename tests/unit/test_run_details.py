"""What a run's page and its report are given."""

import html
import json
import re
from functools import partial

import pytest

from prony._commands import compare, report
from prony._commands import explain as explain_command
from prony._output.report import comparisons, render, runs
from prony_analysis import charts
from prony_analysis.baselines import compare_with_baseline
from prony_analysis.replicas import replicas_of
from prony_analysis.requests import missing_records, read_requests
from prony_analysis.runs import only_run
from prony_common.files import file_names
from prony_diagnosis.efficiency import config_files
from prony_diagnosis.efficiency.explained import explain_offline
from prony_diagnosis.explain import explain
from prony_diagnosis.series import explain_series
from prony_results.dashboard import details
from prony_results.dashboard.jobs import stored_run
from prony_scheduler import artifacts
from support.stored import ORIGIN_NS, deployed, record, sampled, store_records, store_run

MISSED = {"status": "missed", "exit_code": 3, "reason": "Missed ttft.p99<1ms: the p99 TTFT is 110 ms."}
MISSED["checks"] = [{"name": "the run is whole", "status": "pass", "detail": "valid"}]
LLAMA = {"model_type": "llama", "hidden_size": 2000, "intermediate_size": 5000, "num_hidden_layers": 20}
LLAMA |= {"num_attention_heads": 20, "num_key_value_heads": 5, "vocab_size": 50_000}


def entry_of(folder):
    return stored_run(only_run(folder), "0" * 12, "", folder.name)


def text_of(*paths):
    """The report's words, with one space between them."""
    page = re.sub(r"<(script|style)\b.*?</\1>", "", render(list(paths)), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def keep_lines(folder, count, ending=""):
    path = folder / file_names().records
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:count]) + ending)


@pytest.mark.parametrize("status", ["missed", "failed", "interrupted"])
def test_a_run_that_did_not_pass_stands_out(tmp_path, status):
    store_run(tmp_path, outcome=MISSED | {"status": status})
    assert explain(only_run(tmp_path)).answer.startswith(f"{MISSED['reason']} No cause stands out.")
    assert "Nothing stands out" not in text_of(tmp_path)


def test_so_does_a_point_of_a_sweep_that_missed(tmp_path):
    points = {f"c{n}": [only_run(store_run(tmp_path / f"c{n}", concurrency=n, outcome=MISSED))] for n in (1, 2, 4)}
    assert "Nothing stands out" not in explain_series(tmp_path, points).answer


def test_so_does_a_run_that_only_its_cluster_judged_as_missed(tmp_path):
    entry = entry_of(store_run(tmp_path / "run"))
    assert details.explained(entry, explain).answer.startswith("Nothing stands out")
    entry.job.outcome = entry_of(store_run(tmp_path / "other", outcome=MISSED)).job.outcome
    assert details.explained(entry, explain).answer.startswith(MISSED["reason"])


def test_each_phase_has_its_own_load_and_figures(tmp_path):
    phases = [
        {"name": "warmup", "kind": "warmup", "type": "concurrency", "concurrency": 9},
        {"name": "low", "kind": "profiling", "type": "concurrency", "concurrency": 1},
        {"name": "high", "kind": "profiling", "type": "poisson", "rate": 20},
    ]
    figures = [
        {"phase": name, "request_count": {"avg": count}, "request_latency": {"p50": latency}}
        for name, count, latency in (("low", 6, 80), ("high", 30, 110))
    ]
    entry = entry_of(store_run(tmp_path, input_config={"phases": phases}, by_phase=figures))
    words = details.detail(entry).words
    assert entry.job.load == "concurrency 1, then rate 20"
    assert [(each.load, each.table[1]) for each in words.phases] == [
        ("concurrency 1", ["Request latency (ms)", "80"]),
        ("20 requests/s (poisson)", ["Request latency (ms)", "110"]),
    ]
    assert [row[0] for row in words.breakdowns["phase"][1:]] == ["low: concurrency 1", "high: 20 requests/s (poisson)"]
    assert "Phase high 20 requests/s (poisson) p50 Request latency (ms) 110" in text_of(tmp_path)


@pytest.mark.parametrize("ending", ["", '{"metadata": {"request_st'])
def test_records_that_are_cut_short_are_said_to_be_so(tmp_path, ending):
    entry = entry_of(store_run(tmp_path, count=40))
    assert details.run_charts(entry).missing == ""
    keep_lines(tmp_path, 5, ending)
    missing = details.run_charts(entry).missing
    assert "has 5 of the 40 requests" in missing
    assert missing in explain(only_run(tmp_path)).caveats
    assert text_of(tmp_path).count(missing) == 1


@pytest.mark.parametrize(("kept", "is_said"), [(2000, False), (800, True)])
def test_so_are_those_of_which_only_stretches_are_read(tmp_path, kept, is_said):
    run = only_run(store_run(tmp_path, count=2000))
    keep_lines(tmp_path, kept)
    requests = read_requests(run.records_path, [], budget_bytes=50_000)
    assert not requests.whole
    assert ("has about" in missing_records(run, requests)) == is_said


def test_the_slowest_requests_of_aiperf_have_their_ids_and_errors(tmp_path):
    lines = [record(0, 0, 0, 10), record(1, 0, 5, 95, error="Timed out."), record(2, 0, 2, 32)]
    found = details.run_charts(entry_of(store_records(tmp_path, lines)))
    assert [each["x_request_id"] for each in found.slowest] == ["request-1-0", "request-2-0", "request-0-0"]
    assert [row[-1] for row in found.slowest_rows] == ["Error", "Timed out.", "", ""]
    assert "request-2-0" in text_of(tmp_path)


def test_a_latency_that_was_not_recorded_is_not_shown_as_zero(tmp_path):
    lines = [record(0, 0, 0, 10), record(1, 0, 1, 1, error="Refused."), record(2, 0, 2, 32)]
    del lines[0]["metrics"]["request_latency"]
    header, *rows = details.run_charts(entry_of(store_records(tmp_path, lines))).slowest_rows
    assert [row[header.index("Latency, ms")] for row in rows] == ["30", "", ""]


def test_each_pod_has_a_row_and_one_that_was_not_read_has_no_figure(tmp_path):
    samples = sampled([{"requests": [3 * n for n in range(12)], "waiting": 9}, {"requests": list(range(12))}])
    for track, name in zip(samples["servers"], ("a", "b"), strict=True):
        track["name"] = name
    samples["events"] = [{"time_ns": ORIGIN_NS + 4 * 10**9, "kind": "restarted", "subject": "b", "text": "b restarted"}]
    found = replicas_of(only_run(store_run(tmp_path, timeline=samples, deployment=deployed("a", "b", "c"))))
    assert found.rows == [
        ["Pod", "Node", "Requests", "Waiting"],
        ["a", "node-of-a", "33", "9"],
        ["b", "node-of-b", "11", "not read"],
        ["c", "node-of-c", "not read", "not read"],
    ]
    assert found.events == ["After 4 s, b restarted."]
    store_run(tmp_path, timeline=samples, deployment=deployed("a", "b"))
    assert "Requests Share, % Waiting a node-of-a 33 75 9 b" in text_of(tmp_path)
    assert "None has figures" not in text_of(tmp_path)
    assert "None has figures of its own" in text_of(store_run(tmp_path / "unread", deployment=deployed("a", "b")))
    assert replicas_of(only_run(store_run(tmp_path / "one", timeline=sampled([{"waiting": 1}])))) is None


def test_the_dashboard_and_a_plain_report_use_a_config_on_disk_and_never_ask_the_hub(tmp_path, monkeypatch):
    def gpu_facts(model, **options):
        gpu = {"gpu_name": "NVIDIA A10G", "gpu_uuid": "0", "metrics": {"nvidia_gpu_utilization": {"max": 90}}}
        summary = {"telemetry_data": {"endpoints": {"host": {"gpus": {"gpu_0": gpu}}}}}
        summary |= {"input_config": {"models": {"items": [{"name": model}]}}}
        entry = entry_of(store_run(tmp_path / "run", effective_decode_concurrency={"avg": 4}, **summary))
        return dict(details.explained(entry, partial(explain_offline, **options)).gpu_facts)

    asked = []
    monkeypatch.setattr(config_files, "_download", lambda *file: asked.append(file))
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    assert gpu_facts(str(tmp_path))["Decode"] in text_of(tmp_path / "run")
    assert "Decode" not in gpu_facts(str(tmp_path), find_config=config_files.no_config)
    unknown = gpu_facts("nobody/no-model")
    assert "Decode" not in unknown
    assert "is not on this machine" in unknown["Not known"]
    assert unknown["Not known"] in text_of(tmp_path / "run")
    assert asked == []


def printed_lines(capsys):
    lines = (line for line in capsys.readouterr().out.splitlines() if "──" not in line)
    return [" ".join(line.split()) for line in lines if line.strip()]


def test_a_report_holds_each_line_of_compare_and_the_settings_that_differ(tmp_path, capsys):
    base = store_run(tmp_path / "base", deployment=deployed("a"))
    new = store_run(tmp_path / "new", seed=1, slowness=1.3, concurrency=8, deployment=deployed("a", image="vllm:2"))
    compare.main([str(base), str(new)])
    page = text_of(base, new).replace(": ", " ")
    lines = [f"{line} ".replace(": ", " ").strip() for line in printed_lines(capsys)]  # one may be wrapped at a colon
    assert [line for line in lines if line not in page] == []
    assert "Server image vllm:1 → vllm:2" in page
    assert "phases.concurrency 4 8" in page


def test_a_report_holds_what_explain_finds(tmp_path, capsys):
    store_run(tmp_path, timeline=sampled([{"waiting": 9, "running": 4}]))
    explain_command.main([str(tmp_path), "-o", "json"])
    found = json.loads(capsys.readouterr().out)
    texts = [found["answer"], *(stage["text"] for stage in found["breakdown"])]
    texts += [each[key] for each in found["findings"] for key in ("title", "evidence", "next_step")]
    texts += [text.removeprefix("How well the GPU is used: ") for text in found["caveats"]]
    page = text_of(tmp_path)
    assert found["findings"]
    assert [text for text in texts if text not in page] == []


def test_a_report_shows_the_stored_comparison_with_a_baseline(tmp_path):
    base = store_run(tmp_path / "base", deployment=deployed("a"))
    new = store_run(tmp_path / "new", seed=1, slowness=2, deployment=deployed("a", "b"))
    compare_with_baseline(base, new, ["ttft.p50>+10%"], "nightly", "0123456789ab")
    page = text_of(new)
    for said in ("against its baseline nightly (0123456789ab)", "Failed: ttft.p50>+10%", "Server: pods: 1 → 2"):
        assert said in page
    assert re.search("Outcome: missed [^.]*. Against its baseline nightly", page)
    assert "Nothing stands out" not in page
    (new / "comparison.json").write_text("{")
    assert "The comparison with its baseline is not shown" in text_of(new)


def test_a_report_says_what_it_did_not_compare_or_draw(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MOST_DETAILED", 1)
    monkeypatch.setattr(runs, "MOST_ROWS", 6)
    monkeypatch.setattr(comparisons, "MOST_DETAILED", 1)
    monkeypatch.chdir(tmp_path)
    errors = [{"count": 1, "error_details": {"type": "Error", "message": f"cause {n}"}} for n in range(8)]
    for name in ("a/c1", "a/c2", "b/c1", "b/c2", "alone"):
        store_run(tmp_path / name, count=20, error_summary=errors)
    page = text_of(*(tmp_path.joinpath(name).relative_to(tmp_path) for name in ("a", "b", "alone")))
    for said in (
        "4 more runs are in the table only. Give one alone for its details, as in: prony report a/c2",
        "The first 1 of 2 pairs follow. For all: prony compare a b",
        "Not compared: a and alone have no point of a sweep in common.",
        "cause 5 These are the first 6 of 8 rows. profile_export_aiperf.json has all.",
    ):
        assert said in page


def test_a_report_gives_the_true_time_of_a_run_from_another_zone(tmp_path):
    store_run(tmp_path, start_time="2023-11-15T07:13:20")  # its first request was sent at 22:13:20 UTC
    assert "2023-11-14 22:13 UTC" in text_of(tmp_path)


def test_a_report_of_two_leaves_each_ones_own_and_a_later_run_moves_both_aside(tmp_path):
    base, new = (store_run(tmp_path / name, count=20) for name in ("base", "new"))
    report.main([str(new)])
    own = (new / "report.html").read_text()
    report.main([str(base), str(new)])
    assert (new / "report.html").read_text() == own
    assert "against" in (new / "comparison.html").read_text()
    artifacts.move_aside(new, [*file_names(), *artifacts.OTHER_FILES], lambda _: None)
    assert [path.name for path in new.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["before", "after"], ["before", "after"]),
        (
            ["artifacts/m-openai-chat-concurrency4", "artifacts/m-openai-chat-concurrency16"],
            ["…concurrency4", "…concurrency16"],
        ),
        (
            ["results/nightly/rate_2.5/profile_runs", "results/nightly/rate_2.75/profile_runs"],
            ["…rate_2.5…", "…rate_2.75…"],
        ),
        (["results/of-a-long-day/run", "results/of-a-long-day/run-again"], ["…run", "…run-again"]),
    ],
)
def test_a_legend_keeps_what_tells_long_names_apart(tmp_path, names, expected):
    requests = read_requests(only_run(store_run(tmp_path, count=5)).records_path, charts.LATENCIES)
    assert [trace["name"] for trace in charts.distributions(dict.fromkeys(names, requests))[0]["data"]] == expected
