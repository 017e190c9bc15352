"""Grafana's dashboards. A panel is the name of a query, with the labels to group it by after a slash."""

import json
from urllib.parse import quote

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, tempo, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DataSourceRef,
    DataTransformerConfig,
    VariableOption,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from prony_monitoring.catalogue import QUERIES
from prony_monitoring.promql import POOLS

METRICS = DataSourceRef("prometheus", "${datasource}")
TRACES = DataSourceRef("tempo", "${traces}")
MOST_SERIES = 20
# A row whose title ends with ! shows single figures.
DASHBOARDS = {
    "runs": ("Benchmark runs", {
        "Load": "benchmark_progress benchmark_requests benchmark_tokens benchmark_errors",
        "Latency": "benchmark_ttft benchmark_itl benchmark_latency",
        "Beside it": "requests_waiting kv_cache_usage gpu_utilization/node",
        "Traces": "benchmark_traces @slowest @failed",
    }),
    "health": ("Prony's health", {
        "Services": "prony_up prony_memory prony_cpu",
        "Work": "prony_reconciles prony_reconcile_latency kernel_log_readable alerts_firing",
        "Traces": "@services @errors",
    }),
    "cluster": ("Cluster and control plane", {
        "Now!": "nodes nodes_not_ready/ gpus_allocatable/ gpus_requested/ pods_pending/ workloads/",
        "Nodes": "cpu_utilization/pool memory_utilization/pool cpu_utilization memory_utilization "
        "node_conditions kubelet_pods",
        "Teams": "gpus_requested gpu_quota_used pod_cpu/namespace pod_memory/namespace pod_cpu pod_memory",
        "Stability": "pods workloads pods_pending pod_restarts scaling_events",
        "Control plane": "apiserver_latency apiserver_requests apiserver_errors etcd_fsync etcd_leader "
        "controller_queues",
        "Scheduler": "scheduler_latency scheduler_pending scheduler_preemptions",
    }),
    "gpus": ("GPUs", {
        "Now!": "gpu_utilization/ gpu_memory/ gpu_tflops/ gpu_power/ gpu_temperature/ gpu_slowdown/",
        "By pool": "gpu_utilization/pool gpu_memory/pool gpu_tflops_each/pool gpu_power/pool",
        "Use": "gpu_utilization gpu_memory gpu_power gpu_clock",
        "Heat": "gpu_temperature gpu_memory_temperature gpu_fan gpu_slowdown",
        "Errors": "ecc_uncorrectable ecc_correctable row_remap_failure last_xid critical_xid kernel_events "
        "kernel_event_age profiling_ready",
        "The nodes' hardware": "node_power cpu_power fans fans_failed cpu_temperature memory_temperature "
        "nic_temperature transceiver_temperature temperature_margin",
    }),
    "fabric": ("Fabric", {
        "Within a node": "nvlink_throughput xgmi_throughput pcie_throughput pcie_replays pcie_aer pcie_lanes_lost",
        "Between nodes": "infiniband_in infiniband_out infiniband_link_downs roce_trouble",
        "GB200 NVL72": "fabric_ready fabric_cliques imex_ready c2c_links_down gpu_recovery_action",
    }),
    "storage-network": ("Storage and network", {
        "Storage": "disk_full disk_throughput volume_full pod_disk/namespace pod_disk",
        "Network": "network_in/pool network_out/pool network_in network_out network_errors "
        "pod_network/namespace pod_network",
    }),
    "servers": ("Inference servers", {
        "Load": "requests_running requests_waiting server_tokens",
        "Strain": "kv_cache_usage server_ttft server_preemptions",
    }),
    "slurm": ("Slurm", {
        "Now": "slurm_nodes slurm_gpus slurm_queue slurm_gpus_by_user",
        "History and limits": "slurm_history slurm_gpu_hours slurm_quotas",
    }),
}  # fmt: skip
TRACE_QUERIES = {
    "slowest": ("The slowest requests", '{ span.prony.kept_as =~ ".*slowest.*" }'),
    "failed": ("Failed requests", '{ span.prony.kept_as =~ ".*failed.*" }'),
    "services": ("Runs and diagnoses", '{ resource.service.name =~ "prony-(cli|scheduler|diagnosis|profiler)" }'),
    "errors": ("Errors", '{ resource.service.name =~ "prony-.*" && status = error }'),
}


def trace_link():
    pane = {
        "datasource": "${traces}",
        "queries": [{"refId": "A", "queryType": "traceql", "query": "${__data.fields.trace_id}"}],
    }
    url = "/explore?left=" + quote(json.dumps(pane, separators=(",", ":")), safe="${}")
    return dashboard.DashboardLink("Open the run's trace").url(url).type(DashboardLinkType.LINK).target_blank(True)


def panel(word, single):
    if word.startswith("@"):
        title, traceql = TRACE_QUERIES[word[1:]]
        return (
            table.Panel()
            .title(title)
            .datasource(TRACES)
            .with_target(tempo.TempoQuery().query_type("traceql").query(traceql).limit(20).ref_id("A"))
        )
    name, slash, labels = word.partition("/")
    query = QUERIES[name]
    by = tuple(filter(None, labels.split(","))) if slash else query.by
    promql = query.promql(by, variables=True)
    target = (
        prometheus.Dataquery().ref_id("A").legend_format(" ".join(f"{{{{{label}}}}}" for label in by) or query.title)
    )
    target.expr(f"topk({MOST_SERIES}, {promql})" if "pod" in by and name.startswith("pod_") else promql)
    if name == "benchmark_traces":
        hidden = DataTransformerConfig(id_val="organize", options={"excludeByName": {"Time": True, "Value": True}})
        target.expr(f"max_over_time(({promql})[$__range:1m])").instant().format(PromQueryFormat.TABLE)
        made = table.Panel().data_links([trace_link()]).with_transformation(hidden)
    else:
        made = stat.Panel() if single else timeseries.Panel().fill_opacity(8).line_width(1).min(0)
    title = (
        query.title.removesuffix(", by pod").removesuffix(", by team") + f", by {labels}" * bool(labels)
        if slash
        else query.title
    )
    return (
        made.title(title)
        .description(f"prony cluster query {name}")
        .unit(query.unit)
        .datasource(METRICS)
        .with_target(target)
    )


def choice(name, source):
    variable = (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(METRICS)
        .query(source)
        .multi(True)
        .include_all(True)
    )
    return (
        variable.all_value(".*")
        .current(VariableOption(text="All", value="$__all"))
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def build(key, title, rows):
    others = (
        dashboard.DashboardLink("Prony")
        .type(DashboardLinkType.DASHBOARDS)
        .tags(["prony"])
        .as_dropdown(True)
        .keep_time(True)
    )
    board = dashboard.Dashboard(f"Prony / {title}").uid(f"prony-{key}").tags(["prony"]).link(others).refresh("1m")
    board.time("now-3h", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Metrics").type("prometheus"))
    number = 0
    for heading, words in rows.items():
        single = heading.endswith("!")
        panels = words.split()
        board.with_row(dashboard.Row(heading.rstrip("!")).id(number := number + 1))
        across = 6 if single else 4 if len(panels) % 4 == 0 else 2 if len(panels) == 2 else 3
        for word in panels:
            board.with_panel(panel(word, single).id(number := number + 1).span(24 // across).height(4 if single else 8))
    text = JSONEncoder().encode(board.build())
    if "${traces}" in text:
        board.with_variable(dashboard.DatasourceVariable("traces").label("Traces").type("tempo"))
    for name, source in {
        "node": f"label_values({POOLS}, node)",
        "namespace": "label_values(kube_pod_info, namespace)",
    }.items():
        if f"${name}" in text:
            board.with_variable(choice(name, source))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


def dashboards():
    return {key: build(key, *parts) for key, parts in DASHBOARDS.items()}
