"""The Cluster and Findings pages, over a stand-in for the API server and the agents, and a real Prometheus."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.processes import TOKEN
from support.prometheus import needs, prometheus, serving, static
from support.stand_in_cluster import HANG, Cluster, agent, incident, log_of, node, pod

pytestmark = needs("prometheus")
# With no cache, a page shows at once what a test has changed.
SERVE = """
from prony._commands import serve
from prony_results.dashboard import cluster_answers
cluster_answers.CACHE_S = 0
serve.main(['.', '--kube', '--port', '0'])
"""
# By node and GPU, the exporter's labels. Prometheus gives gpu-1's series the exporter's own pod too.
LABELS = {
    "gpu-1": {0: 'namespace="a",pod="serve"', 1: 'namespace="a",pod="serve"', 2: 'namespace="",pod=""', 10: ""},
    "gpu-2": {0: "", 1: ""},
    "gpu-10": {0: 'namespace="c",pod="left"', 1: ""},
}


def exported(request):
    name = request.path.strip("/")
    lines = []
    for gpu, labels in LABELS[name].items():
        selector = f'{{Hostname="{name}",gpu="{gpu}",{labels}}}'
        lines += [f"DCGM_FI_DEV_POWER_USAGE{selector} 300", f"DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{selector} {7 * (gpu == 1)}"]
    return "\n".join([*lines, ""])


def made_up(relayed=None):
    nodes = [
        node("gpu-1", 4),
        node("gpu-2", 2, fault="GPU 1 has fallen off the bus."),
        node("gpu-10", 2, cordoned=True),
    ]
    nodes += [node(f"cpu-{number}", 0) for number in range(202)]
    pods = [pod("a", "serve", "gpu-1", 2, team="search"), pod("b", "train", "gpu-2", 1), agent("gpu-1"), agent("gpu-2")]
    pods += [pod("c", f"waits-{number}", gpus=9) for number in range(66)]
    cluster = Cluster(relayed, nodes=nodes, pods=pods)
    cluster.incidents["agent-gpu-2"] = [incident("gpu-2", "1", minutes) for minutes in range(30)]
    cluster.logs["serve"] = log_of(*(f"\x1b[32mINFO\x1b[0m step {number}" for number in range(2500)))
    cluster.logs["train"] = log_of("ERROR no memory")
    return cluster


@contextmanager
def dashboard(cluster, folder):
    with cluster.running(folder) as variables:
        variables = os.environ | variables | {"PRONY_TOKEN": TOKEN}
        command = [sys.executable, "-c", SERVE]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables, cwd=folder) as server:
            try:
                yield server.stdout.readline().split()[-1]
            finally:
                server.kill()


@pytest.fixture(scope="module")
def waiting_pages(browser, tmp_path_factory):
    """Pages whose sources hang. They are opened first, and wait while the other tests run."""
    cluster = made_up()
    cluster.faults = dict.fromkeys(["/prometheus", "agent-gpu-1:", "/events"], HANG)
    with dashboard(cluster, tmp_path_factory.mktemp("hanging")) as url, ExitStack() as stack:
        paths = ("cluster/nodes/gpu-1", "findings")
        yield [stack.enter_context(watched_page(browser, f"{url}#/{path}")) for path in paths]


@pytest.fixture(scope="module")
def served(waiting_pages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with serving(exported) as target:
        own = {"gpu-1": {"namespace": "gpu-operator", "pod": "dcgm-exporter-x"}}
        jobs = [static(name, target, metrics_path=f"/{name}", labels=own.get(name, {})) for name in LABELS]
        with prometheus(folder, jobs) as relayed:
            cluster = made_up(relayed)
            with dashboard(cluster, folder) as url:
                yield cluster, url


@pytest.fixture
def faults(served):
    yield served[0].faults
    served[0].faults.clear()


@pytest.fixture
def page(browser, served):
    with watched_page(browser, f"{served[1]}#/nowhere") as page:
        yield page


def visit(page, path):
    page.evaluate("path => location.hash = path", f"#/{path}")
    return page.locator("main")


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def test_long_lists_are_counted_and_lead_to_the_rest(page):
    visit(page, "cluster")
    expect(card(page, "Node pools")).to_contain_text("Of 8, 3 taken, 3 unavailable")
    expect(card(page, "Xids and other kernel events")).to_contain_text("1 to 20 of 30")
    expect(card(page, "Xids and other kernel events")).to_contain_text("203 of the 205 nodes are not watched")
    pods = card(page, "Pending and restarting pods")
    pods.get_by_role("button", name="Next").click()
    expect(pods).to_contain_text("21 to 40 of 66")
    expect(pods.locator("td").first).to_have_text("c/waits-20")
    visit(page, "cluster/pools/big?nodes=200")
    expect(card(page, "Nodes")).to_contain_text("201 to 205 of 205")
    expect(card(page, "Nodes").locator("tbody a")).to_have_text(["cpu-198", "cpu-199", "cpu-200", "cpu-201", "gpu-1"])
    visit(page, "findings")
    page.get_by_text("and 65 more").click()
    expect(page.get_by_text("pod/c/waits-65")).to_be_visible()


def test_a_node_and_a_gpu_name_their_holders(page):
    visit(page, "cluster/nodes/gpu-1%20")
    expect(card(page, "Held by").locator("td")).to_have_text(["serve", "a", "search", "2"])
    gpus = card(page, "GPUs")
    expect(gpus.locator("td:nth-child(1)")).to_have_text(["GPU 0", "GPU 1", "GPU 2", "GPU 10"])
    expect(gpus.locator("td:nth-child(2)")).to_have_text([*["servea · team search"] * 2, "nobody", "nobody"])
    expect(page.get_by_text("Its agent has seen none.")).to_be_visible()
    gpus.get_by_role("link", name="GPU 1", exact=True).click()
    expect(page.locator(".tiles .card", has_text="Uncorrectable").locator("strong")).to_have_text("7")
    expect(card(page, "Held by").locator("td")).to_have_text(["serve", "a", "search"])
    visit(page, "cluster/nodes/gpu-2")
    expect(gpus.locator("td:nth-child(2)")).to_have_text(["not known"] * 2)
    main = visit(page, "cluster/nodes/gpu-10")
    expect(gpus.locator("td:nth-child(2)")).to_have_text(["leftc", "nobody"])
    expect(main).to_contain_text("gpu-10 is not watched")
    expect(main).not_to_contain_text("seen none")


def test_a_source_that_fails_is_not_read(page, faults):
    faults.update({"/prometheus": 503, "/api/v1/pods": 403})
    main = visit(page, "cluster/nodes/gpu-1/0")
    expect(main).to_contain_text("This GPU was not read")
    visit(page, "cluster/nodes/gpu-1")
    expect(card(page, "Held by")).to_contain_text("Not known")
    expect(main).to_contain_text("how many are taken was not read")
    visit(page, "cluster/audit")
    expect(page.locator("tr", has_text="DCGM, or AMD")).to_contain_text(re.compile("Not checked.*status 503"))
    expect(page.locator("tr", has_text="KV-cache use")).to_contain_text("Not checked")
    expect(page.locator("tr", has_text="Counts of nodes")).to_contain_text("Pass")
    expect(main).not_to_contain_text("--prometheus")

    faults.clear()
    faults.update({"/version": 500, "/api/v1/pods": 500})
    visit(page, "cluster/nodes/gpu-1")
    expect(card(page, "Held by").locator("td")).to_have_text(["serve", "a"])
    expect(page.locator(".tiles .card", has_text="Nodes ready")).to_contain_text("not read")


def test_findings_stay_but_are_marked_as_old_when_the_api_server_fails(page, faults):
    page.clock.install()
    main = visit(page, "findings?namespace=b")
    expect(main).to_contain_text("GPU 1 has fallen off the bus.")
    faults["/version"] = 500
    page.clock.fast_forward(11_000)
    expect(page.locator(".old")).to_contain_text(re.compile("It is refused.*fallen off the bus"))


def test_log_results_match_the_form(page, faults):
    main = visit(page, "cluster/logs")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    lines = page.locator("td.mono")
    expect(main).to_contain_text("2,000 lines")
    page.get_by_label("Text to find").fill("INFO step")
    page.get_by_label("Node").fill(" gpu-1 ")
    page.get_by_label("In the last").select_option("360")
    expect(lines.filter(has_text="no memory")).to_have_count(0)
    expect(lines.first).to_have_text("INFO step 2499")
    page.get_by_role("button", name="Older lines").click()
    expect(main).to_contain_text("1 to 100 of 500")
    expect(lines.first).to_have_text("INFO step 499")

    page.get_by_label("Node").fill("gpu 1")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("No node can be named 'gpu 1'")
    page.get_by_label("Node").fill("")
    page.get_by_label("Text to find").fill("memory")
    page.get_by_label("Namespace").fill("b")
    page.get_by_label("Source").select_option("kernel")
    expect(main).to_contain_text("The kernel log belongs to a node")
    expect(lines).to_have_count(0)
    page.get_by_label("Source").select_option("")
    expect(lines).to_have_text(["ERROR no memory"])

    faults["/pods"] = HANG
    page.get_by_label("Text to find").fill("other")
    page.keyboard.press("Enter")
    expect(lines.first).to_be_hidden(timeout=10_000)


def test_a_source_that_hangs_is_not_waited_for_without_end(waiting_pages):
    of_node, findings = waiting_pages
    expect(card(of_node, "GPUs")).to_contain_text("Prometheus, which was not read")
    expect(card(of_node, "Held by")).to_contain_text("serve")
    expect(of_node.locator("main")).to_contain_text("The agent on gpu-1: It did not answer within")
    expect(of_node.locator("main")).not_to_contain_text("seen none")
    # At first nothing was read. Later the API's own time limit has passed, and only the events are missing.
    expect(findings.locator("main")).to_contain_text(re.compile("The cluster was not read|events: .* does not answer"))
