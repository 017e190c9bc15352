"""What AIPerf's users already have: its result folders and its Kubernetes resources."""

import yaml

import prony
from prony_analysis.requests import read_requests
from prony_analysis.runs import only_run
from prony_analysis.settings import settings_of
from prony_analysis.workloads import workload_label, workload_of
from support.fixtures import DATA, output_of

RUN = DATA / "aiperf" / "run"


def resource_of(name):
    return yaml.safe_load(output_of("kube profile --dry-run -f", DATA / "aiperf" / name))


def test_a_run_is_named_by_its_tool_and_its_measured_workload():
    run = only_run(RUN)
    settings = settings_of(run)
    assert settings["tool"] == "aiperf 0.13.0"
    assert workload_label(run, workload_of(run)) == "tiny · chat · 200 in, 3 out · concurrency 2"


def test_the_records_become_a_table_in_the_order_of_sending():
    records = prony.load(RUN).records().to_pydict()
    assert records["benchmark_phase"] == ["warmup", *["profiling"] * 4]
    assert records["time_to_first_token"] == [800, 300, 100, None, 200]
    assert records["error_code"] == [None, None, None, 503, None]


def test_the_analysis_leaves_out_the_warm_up_and_knows_the_failure():
    requests = read_requests(RUN / "profile_export.jsonl", ["request_latency", "inter_chunk_latency"])
    assert requests.ok.tolist() == [True, True, False, True]
    assert requests.known("request_latency").tolist() == [400, 200, 300]
    assert requests.known("inter_chunk_latency").tolist() == [40, 60] * 3


def test_a_job_keeps_its_lengths_and_phases():
    resource = resource_of("job.yaml")
    assert (resource["kind"], resource["metadata"]["name"]) == ("BenchmarkJob", "nightly")
    benchmark = resource["spec"]["benchmark"]
    assert benchmark["dataset"]["isl"] == {"mean": 300, "stddev": 20}
    assert benchmark["dataset"]["osl"] == {"mean": 40}
    warmup, profiling = benchmark["phases"]
    assert (warmup["kind"], warmup["concurrency"], warmup["requests"]) == ("warmup", 2, 6)
    assert (profiling["type"], profiling["rate"], profiling["duration"]) == ("poisson", 12, 45)


def test_a_sweep_keeps_its_parameters_and_repeats():
    resource = resource_of("sweep.yaml")
    assert (resource["kind"], resource["spec"]["multiRun"]["numRuns"]) == ("BenchmarkSweep", 2)
    assert list(resource["spec"]["sweep"]["parameters"].values()) == [[3, 9], [20, 80]]
