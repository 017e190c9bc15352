"""The catalogue, the dashboards and the alerts: in promtool on invented series, and in Prometheus on real ones."""

import json
import re
import runpy
import subprocess
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from prony_monitoring.catalogue import CRITICAL_XIDS, NEW_DCGM_NAMES, QUERIES
from prony_telemetry.node.xids import advice_for
from support.processes import PRONY, ROOT, SHARED, fetch, prony, until
from support.prometheus import daemon, needs, prometheus, query, serving, static

pytestmark = needs("promtool", "prometheus")
FILES, EXAMPLES = ROOT / "deploy/helm/prony/files", ROOT / "deploy/monitoring"
INVENTED = yaml.safe_load((ROOT / "tests/data/monitoring.yaml").read_text())
RULES = yaml.safe_load((FILES / "rules.yaml").read_text())
NO_CLUSTER = {"KUBECONFIG": "/absent"}


def values(*stretches, minutes):
    """In promtool's notation."""
    words, total = [], 0
    for each in stretches:
        if isinstance(each, str) and each.startswith("+"):
            words.append(f"{total}+{float(each) * 60}x{minutes - 1}")
            total += float(each) * 60 * minutes
        else:
            words.append(each if isinstance(each, str) else f"{each}x{minutes - 1}")
    return " ".join(words)


def promtool(folder, groups, series, checks):
    """Each check is an expression, a minute, and the sum that it must give."""
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    tests = [
        {
            "expr": f"round(10000 * (sum({expression}) or vector(0)))",
            "eval_time": f"{minute}m",
            "exp_samples": [{"value": round(10000 * total)}],
        }
        for expression, minute, total in checks
    ]
    case = {
        "interval": "1m",
        "input_series": [{"series": k, "values": v} for k, v in series.items()],
        "promql_expr_test": tests,
    }
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", folder / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, re.sub(r"(?<=.{230}).{100,}(?=.{60})", "…", done.stdout + done.stderr)


def panels():
    for path in (FILES / "dashboards").iterdir():
        for panel in json.loads(path.read_text())["panels"]:
            if expression := panel.get("targets", [{}])[0].get("expr"):
                yield (
                    panel["description"].split()[-1],
                    re.sub(r"\$(node|namespace)", ".*", expression).replace("$__range", "1h"),
                )


def test_every_query_and_every_panel_gives_the_value_worked_out_by_hand(tmp_path):
    expect, checks = INVENTED["expect"], []
    for name, expression in [*((name, each.promql()) for name, each in QUERIES.items()), *panels()]:
        grouping = re.search(r"by \(([^)]*)\)", expression)[1]
        checks.append((expression, 30, expect.get(f"{name}/{grouping}", expect[name])))
    checks += [
        ('pool:prony_gpu_power:5m{pool="a"}', 30, 800),
        (QUERIES["gpu_power"].promql(variables=True).replace("$node", "n2"), 30, 500),
    ]
    assert {name for name, _ in panels()} == QUERIES.keys()
    series = {name: values(given, minutes=35) for name, given in INVENTED["series"].items()}
    promtool(tmp_path, RULES["groups"][:1], series, checks)


def test_dcgms_new_names_give_the_same_values_alone_and_beside_the_old(tmp_path):
    names = NEW_DCGM_NAMES | {"DEV_GPU_UTIL": ("DEV_GPU_UTIL_RATIO", "")}
    units_in_4_7 = {"FB_USED": 2**20, "FB_FREE": 2**20, "SM_CLOCK": 1e6, "FAN_SPEED": 0.01, "GPU_UTIL": 0.01}
    series = {}
    for selector, given in INVENTED["series"].items():
        name, _, labels = selector.partition("{")
        if (field := name.removeprefix("DCGM_FI_")) == name:
            continue
        new_name = f"DCGM_FI_{names.get(field, [field])[0]}"
        factor = units_in_4_7.get(field.removeprefix("DEV_"))
        old = (name, given)
        in_4_6 = old if factor and field != "DEV_GPU_UTIL" else (new_name, given)
        in_4_7 = (new_name, given * factor if factor else given)
        for job, exported in {"old": [old], "4.6": [in_4_6], "4.7": [in_4_7], "both": [old, in_4_7]}.items():
            series |= {f'{each}{{job="{job}",{labels}': values(value, minutes=12) for each, value in exported}
    checks = []
    for query_of in (each.promql for each in QUERIES.values() if "DCGM" in each.expression):
        old = "sum({})".format(query_of(match='job="old"'))
        for jobs in ("4.6", "4.7", "both", ".*"):
            checks.append(("sum({}) / {}".format(query_of(match=f'job=~"{jobs}"'), old), 10, 1))
    promtool(tmp_path, [], series, checks)


def test_every_alert_fires_and_clears(tmp_path):
    names = [rule["alert"] for rule in RULES["groups"][1]["rules"]]
    series = {name: values(*pair, minutes=72) for each in names for name, pair in INVENTED["alerts"][each].items()}
    checks = [
        (f'ALERTS{{alertname="{name}",alertstate="firing"}}', *when) for name in names for when in ((70, 1), (100, 0))
    ]
    promtool(tmp_path, RULES["groups"], series, checks)


def test_the_generated_files_are_current(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    assert [
        path.name
        for path, text in runpy.run_path(EXAMPLES / "generate.py")["documents"]().items()
        if path.read_text() != text
    ] == []
    assert (
        tuple(xid for xid in range(200) if advice_for(xid, "").severity == "critical" and xid != 154) == CRITICAL_XIDS
    )


@pytest.mark.skipif(not (SHARED / "gpu-data").exists(), reason="the captures are not here")
def test_captures_in_a_real_prometheus(tmp_path):
    nodes = {
        "mig": "dcgm/a100-mig-4-instances",
        "t4": "dcgm/t4-runai-fraction-pods",
        "amd": "amd/exporter-early",
        "host": "node/node-exporter",
    }
    nodes |= {name: f"servers/{name}" for name in ("nim", "vllm-v1-after", "sglang", "tgi")}
    with ExitStack() as stack:
        target = stack.enter_context(serving(lambda asked: (SHARED / f"gpu-data{asked.path}.prom").read_text()))
        jobs = [
            static(name, target, metrics_path=f"/{path}", labels={"node": name, "nodepool": name[-1]})
            for name, path in nodes.items()
        ]
        url = stack.enter_context(prometheus(tmp_path, jobs))
        overview = json.loads(prony(f"cluster overview -o json --prometheus {url}", env=NO_CLUSTER).stdout)
        found = {name: sum(float(each["value"][1]) for each in query(url, QUERIES[name].promql())) for name in QUERIES}
        shown = prony(f"cluster overview --prometheus {url}", env=NO_CLUSTER).stdout
    figures = {each["name"]: each["figures"] for each in overview["nodes"]}
    assert [figures[name]["gpu_power"] for name in ("mig", "t4", "amd")] == pytest.approx([112.252, 45.757, 41])
    assert figures["mig"]["gpu_utilization"] == pytest.approx(40.8493 / 4, abs=0.01)
    assert overview["cluster"]["figures"]["gpu_power"] == pytest.approx(199.009)
    assert [found[name] for name in ("cpu_temperature", "fans", "requests_running")] == [55, 1098 + 1998, 1]
    assert ("0.199 kW" in shown, "The Kubernetes API" in shown) == (True, True)


@needs("prometheus-alertmanager", "prometheus-node-exporter")
def test_an_xid_reaches_alertmanagers_pager_from_an_annotated_agent(tmp_path, spawn):
    (log := tmp_path / "kmsg").write_text("")
    agent = spawn([*PRONY, "node", "agent", "--port", "0", "--kernel-log", log, "--state-dir", tmp_path])
    port, paged = json.loads(agent.stderr.readline())["url"].rpartition(":")[2], []
    (job,) = yaml.safe_load((FILES / "scrape.yaml").read_text())
    pod = {
        "annotation_prony_dev_scrape": "true",
        "annotation_prony_dev_port": port,
        "ip": "127.0.0.1",
        "phase": "Running",
        "node_name": "gpu-7",
    }
    found = {f"__meta_kubernetes_pod_{key}": value for key, value in pod.items()}
    jobs = [static("pods", "127.0.0.1:1", labels=found, relabel_configs=job["relabel_configs"])]
    with ExitStack() as stack:
        hook = stack.enter_context(serving(lambda asked: paged.append((asked.path, json.loads(asked.body))) or ""))
        routes = re.sub(
            r"http://(\w+)\.example/hook", rf"http://{hook}/\1", (EXAMPLES / "alertmanager.yaml").read_text()
        )
        (tmp_path / "routes.yaml").write_text(routes)
        command = [
            "prometheus-alertmanager",
            f"--config.file={tmp_path}/routes.yaml",
            f"--storage.path={tmp_path}/am",
            "--cluster.listen-address=",
        ]
        alerting = {
            "alertmanagers": [
                {"static_configs": [{"targets": [stack.enter_context(daemon(command, tmp_path / "am.log"))]}]}
            ]
        }
        exporter = [
            "prometheus-node-exporter",
            "--collector.disable-defaults",
            "--collector.meminfo",
            "--collector.cpu",
        ]
        jobs.append(static("node", stack.enter_context(daemon(exporter, tmp_path / "node.log"))))
        url = stack.enter_context(prometheus(tmp_path, jobs, alerting=alerting, rule_files=[str(FILES / "rules.yaml")]))
        log.write_text("NVRM: Xid (PCI:0000:91:00): 79, GPU has fallen off the bus.\n")
        path, page = until(lambda: paged and paged[0], 90, 0.2)
        memory = json.loads(prony(f"cluster query memory_utilization -o json --prometheus {url}").stdout)["result"]
        audit = json.loads(prony(f"cluster audit -o json --prometheus {url}", env=NO_CLUSTER).stdout)["checks"]
        refused = prony(f"cluster query 'sum(' --prometheus {url}")
    assert (path, page["commonAnnotations"]["summary"]) == ("/pager", "The kernel logged a critical xid 79 on gpu-7")
    kilobytes = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+)", fetch("file:///proc/meminfo"))}
    assert float(memory[0]["value"][1]) == pytest.approx(
        100 - 100 * kilobytes["MemAvailable"] / kilobytes["MemTotal"], abs=15
    )
    statuses = {each["id"]: each["status"] for each in audit}
    assert (len(statuses), *map(statuses.get, ("alerting", "kernel_logs", "control_plane", "support"))) == (
        36,
        "pass",
        "pass",
        "fail",
        "manual",
    )
    assert statuses["gpu_counters"] != "pass"
    assert (refused.returncode, "unclosed left parenthesis" in refused.stderr) == (1, True)


@pytest.mark.parametrize("store", ["loki", "victorialogs"])
def test_a_log_store_is_asked_for_the_text_as_text(store):
    asked, text, labels = [], 'a"} |~ `(.*\\', {"node": "n.1", "source": "kubelet"}
    lines = {1767225601: f"E0101 00:00:01 {text} password=hunter22", 1767225602: f"level=info {text}"}

    def answer(request):
        asked.append((parse_qs(urlsplit(request.path).query)["query"][0], request.headers["Authorization"]))
        streams = [{"stream": labels, "values": [[f"{at}000000000", line] for at, line in lines.items()]}]
        rows = (
            json.dumps(labels | {"_time": f"2026-01-01T00:00:0{at % 10}Z", "_msg": line}) for at, line in lines.items()
        )
        return json.dumps({"data": {"result": streams}}) if store == "loki" else "\n".join(rows)

    with serving(answer) as address:
        flags = f"--{store} http://{address} --node n.1 --level error --since 2026-01-01T00:00Z -o json"
        done = prony(f"cluster logs {flags}", text, env={f"PRONY_{store.upper()}_TOKEN": "t$0"})
    assert [(each["source"], each["text"][-10:]) for each in json.loads(done.stdout)["lines"]] == [
        ("kubelet", "<redacted>")
    ]
    pattern = json.loads(re.search(r'(?:\|~ |_msg:~)(".*")$', asked[0][0])[1])
    assert (bool(re.fullmatch(pattern, text)), asked[0][1]) == (True, "Bearer t$0")
