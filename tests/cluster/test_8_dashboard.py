"""The dashboard through a port-forward: a live job, its pods, the cluster's pages, and a tenant's view."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.browser import chromium, watched_page
from support.cluster import HOME, OTHER_TEAM, TEAM, apply, finished, get, job, kubectl, offer_gpus, pod, secret
from support.processes import fetch, until
from support.stored import store_run

RELOAD_IF_A_SCRIPT_IS_LOST = "addEventListener('error', (event) => event.target.src && location.reload(), true)"


@contextmanager
def opened(url):
    """Chromium drops its requests when a network interface comes or goes, as a pod's does on this machine."""
    with chromium() as browser, watched_page(browser, f"{url.partition('#')[0]}healthz") as page:
        page.add_init_script(RELOAD_IF_A_SCRIPT_IS_LOST)
        page.goto(url)
        yield page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_job_is_watched_to_its_end_and_the_cluster_is_browsed(admin):
    with admin.dashboard() as url, opened(url) as page:
        apply(job("shown", load={"rate": 10, "duration": 12}))
        page.get_by_role("link", name="shown").click()
        expect(page.locator("tr", has_text="controller")).to_contain_text("Running")
        expect(page.locator("#live .line").first).to_have_attribute("d", re.compile("L"), timeout=90_000)
        expect(page.locator("header .badge").first).to_have_text("Completed", timeout=90_000)
        ledger = get(f"benchmarkjob shown -n {TEAM}")["status"]["ledger"]
        expect(page.locator("section", has_text="Verdict and ledger").locator("td").nth(1)).to_have_text(
            str(ledger["succeeded"])
        )
        kubectl(f"delete benchmarkjob shown -n {TEAM}")
        page.reload()
        expect(page.get_by_text("The slowest requests")).to_be_visible()

        page.get_by_role("link", name="Cluster").click()
        page.get_by_role("link", name="(no pool)").click()
        page.get_by_role("link", name=get("nodes")["items"][0]["metadata"]["name"]).click()
        expect(page.get_by_text("In the pool")).to_be_visible()
        page.get_by_role("button", name="Audit").click()
        expect(page.locator("tr", has_text="Counts of nodes")).to_contain_text("The API lists 1 node")
        page.get_by_role("button", name="Logs").click()
        page.get_by_label("Token").fill(secret("admin-token"))
        page.keyboard.press("Enter")
        page.get_by_label("Text to find").fill('"name": "shown"')
        page.keyboard.press("Enter")
        own = page.locator("tr", has_text='"name": "shown"')  # others' lines are there until the search is answered
        expect(own.filter(has_text='"event": "Completed"')).to_contain_text("scheduler")


def test_a_tenant_imports_a_folder_and_sees_its_own_findings_without_others_names(tenant, tmp_path, admin):
    gpus = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
    offer_gpus(2)
    try:
        apply(pod("hidden-holder", OTHER_TEAM, ["sleep", "600"], **gpus))
        until(lambda: get(f"pod hidden-holder -n {OTHER_TEAM}")["spec"].get("nodeName"))
        apply(pod("waiter", TEAM, ["sleep", "600"], **gpus), job("first"))
        until(lambda: kubectl(f"get secret prony-results -n {TEAM}", check=False).returncode == 0)
        tenant("import", store_run(tmp_path / "From AIPerf"))
        assert "imported" in tenant("results list-runs from-aiperf").stdout
        own = secret("token", "prony-results", TEAM)
        with admin.dashboard() as url:
            until(lambda: "hidden-holder" in fetch(f"{url}api/v1/findings"), 60, 1)
            found = fetch(f"{url}api/v1/findings", own)
            assert ("pods of other namespaces" in found, "hidden-holder" in found) == (True, False)
            [imported] = until(lambda: json.loads(fetch(f"{url}api/v1/jobs?q=from-aiperf", own))["items"])
            assert (imported["phase"], imported["figures"]["requests"]) == ("Completed", 400)
    finally:
        kubectl(f"delete pod hidden-holder -n {OTHER_TEAM} --wait=false")
        kubectl(f"delete pod waiter -n {TEAM} --wait=false")
        offer_gpus(None)


def sign_in(page, token):
    page.get_by_role("button", name="Sign in").click()
    page.get_by_placeholder("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def go(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text(title)
    return page.locator("main")


@contextmanager
def faulty_node_with_its_gpus_held():
    def set_fault(status):
        fault = {"type": "GpuFault", "status": status, "reason": "Xid79", "message": "It has fallen off the bus."}
        kubectl(f"patch node {node} --subresource status -p", json.dumps({"status": {"conditions": [fault]}}))

    node = offer_gpus(2)
    holder = pod("unnamed-holder", OTHER_TEAM, ["sh", "-c", "echo greetings from the others; exec sleep 600"])
    holder["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 2}}
    holder["metadata"]["labels"]["team"] = "vision"
    try:
        apply(holder)
        until(lambda: get(f"pod unnamed-holder -n {OTHER_TEAM}")["spec"].get("nodeName"))
        set_fault("True")
        yield node
    finally:
        set_fault("False")
        kubectl(f"delete pod unnamed-holder -n {OTHER_TEAM} --wait=false")
        offer_gpus(None)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_namespaces_token_shows_its_sweep_its_pending_job_and_its_nodes_fault_and_nothing_of_others(admin):
    apply(job("curve", kind="BenchmarkSweep", load={"requests": 8}, sweep={"parameters": {"concurrency": [1, 2]}}))
    answer = finished("curve", kind="benchmarksweep")["answer"]
    kubectl(f"delete benchmarksweep curve -n {TEAM}")
    with (
        faulty_node_with_its_gpus_held() as node,
        admin.dashboard() as url,
        opened(f"{url}#/cluster/nodes/{node}") as page,
    ):
        apply(
            job("waits", workerPod={"gpus": 2}),
            pod("talker", TEAM, ["sh", "-c", "echo greetings from the team; exec sleep 600"]),
        )
        holders = page.locator("section", has_text="Held by").locator("td")
        expect(holders).to_have_text(["unnamed-holder", OTHER_TEAM, "vision", "2"])

        page.goto(url)
        sign_in(page, secret("token", "prony-results", TEAM))
        go(page, "Sweeps").get_by_role("link", name="curve", exact=True).click()
        expect(page.locator(".answer")).to_have_text(answer)
        expect(page.locator(".results tbody td:first-child")).to_have_text(["1", "2"])
        page.locator(".results").get_by_role("link", name="2", exact=True).click()
        expect(page.get_by_text("The slowest requests")).to_be_visible()

        main = go(page, "Jobs")
        main.get_by_role("link", name="waits", exact=True).click()
        expect(page.locator("header .badge").first).to_have_text("Pending")
        expect(page.locator("tr", has_text="worker")).to_contain_text("Pending", timeout=90_000)
        expect(main).to_contain_text("held by pods of other namespaces", timeout=90_000)

        go(page, "Findings")
        expect(main).to_contain_text("It has fallen off the bus.")
        expect(main).to_contain_text("held by pods of other namespaces")
        expect(main).not_to_contain_text("unnamed-holder")

        go(page, "Cluster")
        page.get_by_label("Text to find").fill("greetings from")
        page.keyboard.press("Enter")
        expect(page.locator("td.mono")).to_have_text(["greetings from the team"])
        page.goto(f"{url}#/cluster/nodes/{node}")
        expect(main).to_contain_text("needs an administrator's token")
        kubectl(f"delete pod talker -n {TEAM} --wait=false")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_without_the_diagnosis_pod_findings_are_marked_as_old_until_it_is_back(admin):
    with admin.dashboard() as url, opened(f"{url}#/findings") as page:
        expect(page.locator("main")).to_contain_text("Read at")
        kubectl(f"scale deploy/prony-diagnosis -n {HOME} --replicas 0")
        try:
            expect(page.locator(".old")).to_contain_text("See that the diagnosis and NATS pods run", timeout=90_000)
        finally:
            kubectl(f"scale deploy/prony-diagnosis -n {HOME} --replicas 1")
        expect(page.locator(".old")).to_have_count(0, timeout=120_000)
