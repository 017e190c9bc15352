"""Grafana's dashboards. A panel is the name of a query, with the labels to group it by after a slash."""

import json
from collections.abc import Sequence
from itertools import count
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
MAX_SERIES = 20
# A row whose title ends with ! shows single figures. @NAME is a table from TRACE_QUERIES.
DASHBOARDS = {
    "runs": ("Benchmark runs", {
        "Load": "benchmark_progress benchmark_requests benchmark_tokens benchmark_errors",
        "Latency": "benchmark_ttft benchmark_itl benchmark_latency",
        "Server and GPUs": "requests_waiting kv_cache_usage gpu_utilization/node",
        "Traces": "benchmark_traces @slowest @failed",
    }),
    "health": ("Prony's health", {
        "Services": "prony_up prony_memory prony_cpu",
        "Work": "prony_leader prony_reconciles prony_reconcile_latency prony_reconcile_errors prony_reconcile_retries "
        "kernel_log_readable alerts_firing",
        "Results": "prony_volume_used prony_volume_free prony_bucket_reachable prony_bucket_waiting",
        "Events": "prony_bus_connected prony_outbox_events prony_outbox_age",
        "Benchmarks": "benchmark_waiting benchmark_regressions schedules_ready",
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
        "Errors": "ecc_uncorrectable ecc_uncorrectable_count ecc_correctable row_remap_failure last_xid "
        "critical_xid new_critical_xids kernel_events kernel_event_age profiling_ready",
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
        "Saturation": "kv_cache_usage server_ttft server_preemptions",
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


def trace_link() -> dashboard.DashboardLink:
    pane = {
        "datasource": "${traces}",
        "queries": [{"refId": "A", "queryType": "traceql", "query": "${__data.fields.trace_id}"}],
    }
    url = "/explore?left=" + quote(json.dumps(pane, separators=(",", ":")), safe="${}")
    return dashboard.DashboardLink("Open the run's trace").url(url).type(DashboardLinkType.LINK).target_blank(True)


def trace_panel(name: str) -> table.Panel:
    title, traceql = TRACE_QUERIES[name]
    query = tempo.TempoQuery().query_type("traceql").query(traceql).limit(20).ref_id("A")
    return table.Panel().title(title).datasource(TRACES).with_target(query)


def metric_panel(spec: str, single_figure: bool) -> dashboard.Panel:
    name, slash, labels = spec.partition("/")
    query = QUERIES[name]
    by = query.by
    title = query.title
    if slash:
        by = tuple(filter(None, labels.split(",")))
        title = title.removesuffix(", by pod").removesuffix(", by team")
    if labels:
        title += f", by {labels}"
    promql = query.promql(by, variables=True)
    legend = " ".join(f"{{{{{label}}}}}" for label in by) or query.title
    target = prometheus.Dataquery().ref_id("A").legend_format(legend)
    target.expr(f"topk({MAX_SERIES}, {promql})" if "pod" in by and name.startswith("pod_") else promql)
    if name == "benchmark_traces":
        hidden = DataTransformerConfig(id_val="organize", options={"excludeByName": {"Time": True, "Value": True}})
        target.expr(f"max_over_time(({promql})[$__range:1m])").instant().format(PromQueryFormat.TABLE)
        panel = table.Panel().data_links([trace_link()]).with_transformation(hidden)
    elif single_figure:
        panel = stat.Panel()
    else:
        panel = timeseries.Panel().fill_opacity(8).line_width(1).min(0)
    panel.title(title).description(f"prony cluster query {name}").unit(query.unit)
    return panel.datasource(METRICS).with_target(target)


def filter_variable(name: str, source: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.capitalize()).datasource(METRICS).query(source)
    variable.multi(True).include_all(True).all_value(".*").current(VariableOption(text="All", value="$__all"))
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def columns_for(specs: Sequence[str], single_figures: bool) -> int:
    if single_figures:
        return 6
    if len(specs) % 4 == 0:
        return 4
    return 2 if len(specs) == 2 else 3


def build(key: str, title: str, rows: dict[str, str]) -> str:
    menu = dashboard.DashboardLink("Prony").type(DashboardLinkType.DASHBOARDS).tags(["prony"])
    menu.as_dropdown(True).keep_time(True)
    board = dashboard.Dashboard(f"Prony / {title}").uid(f"prony-{key}").tags(["prony"]).link(menu).refresh("1m")
    board.time("now-3h", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Metrics").type("prometheus"))
    ids = count(1)
    for heading, line in rows.items():
        single_figures = heading.endswith("!")
        specs = line.split()
        width = 24 // columns_for(specs, single_figures)
        height = 4 if single_figures else 8
        board.with_row(dashboard.Row(heading.rstrip("!")).id(next(ids)))
        for spec in specs:
            panel = trace_panel(spec[1:]) if spec.startswith("@") else metric_panel(spec, single_figures)
            board.with_panel(panel.id(next(ids)).span(width).height(height))
    text = JSONEncoder().encode(board.build())
    if "${traces}" in text:
        board.with_variable(dashboard.DatasourceVariable("traces").label("Traces").type("tempo"))
    if "$node" in text:
        board.with_variable(filter_variable("node", f"label_values({POOLS}, node)"))
    if "$namespace" in text:
        board.with_variable(filter_variable("namespace", "label_values(kube_pod_info, namespace)"))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


def dashboards() -> dict[str, str]:
    return {key: build(key, title, rows) for key, (title, rows) in DASHBOARDS.items()}
