"""Programs that were written against a release keep working, and what it stored keeps opening."""

import asyncio
import json
import sys
import tarfile

import aiohttp
import pytest

import prony as api
from prony._launch.pod.inventory import take_inventory
from prony._launch.pod.results_server import platform_app
from prony_common.web import listen, serve_http
from prony_kube.store import InventoryOrder, Retention, Store
from support.fixtures import output_of
from support.processes import prony, records_in, serving, summary_in
from support.releases import CORRECTED, PRINTED, RELEASES, SWEEP, losses, mock_server, replies_about
from support.surface import read_listing, surface

ADMIN = "admin"
SETTINGS = {"PRONY_TOKEN_KEY": "key", "PRONY_ADMIN_TOKEN": ADMIN, "PRONY_MAX_RESULT_BYTES": "1"}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path):
    with tarfile.open(release / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def output_then(stored, name):
    return json.loads((stored / "output.json").read_text())[name]


def test_nothing_has_vanished_from_the_public_surface(release):
    now = surface()
    gone = {name: words - now[name] for name, words in read_listing(release / "surface.txt").items()}
    assert {name: words for name, words in gone.items() if words} == {}


@pytest.mark.parametrize("line", PRINTED)
def test_a_command_prints_all_that_it_printed(stored, line):
    lost = losses(output_then(stored, line), json.loads(prony(line, cwd=stored).stdout))
    assert [each for each in lost if not (line in CORRECTED and CORRECTED[line].match(each))] == []


def test_the_api_serves_all_that_it_served_and_adds_the_outcomes(stored):
    with serving(stored / "results") as url:
        replies = replies_about(url)
    assert [each for each in losses(output_then(stored, "api"), replies) if not CORRECTED["api"].match(each)] == []
    expected = {
        "base": "passed",
        "errors": "failed",
        "sweep": "passed",
        "search": "passed",
        "interrupted": "interrupted",
    }
    assert {name: replies[name]["job"]["outcome"]["status"] for name in expected} == expected


def test_every_record_loads_and_every_folder_gives_a_report(stored):
    for name in ("phases", "base", "errors"):
        run = api.load(folder := stored / "results" / name)
        assert (run.summary, run.records().num_rows) == (summary_in(folder), len(records_in(folder)))
    for name in ("phases", "sweep", "repeats", "search"):
        output_of("report", stored / "results" / name, "--output", page := stored / f"{name}.html")
        assert ("exit code 0" if name == "search" else "passed</b>, not counting any targets") in page.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="the sweep's address is a loopback address only on Linux")
@pytest.mark.xdist_group("fixed address")
def test_an_interrupted_sweep_resumes(stored):
    first = summary_in(stored / "results" / "interrupted" / "concurrency_1")
    with mock_server():
        sweep = json.loads(prony(f"{SWEEP} -o json", cwd=stored).stdout)
    assert [point["metrics"]["request_count"]["avg"] for point in sweep["points"]] == [24, 24]
    assert summary_in(stored / "results" / "interrupted" / "concurrency_1") == first


async def test_the_results_volume_serves_every_file_and_outcome(stored):
    store = Store(stored / "volume")
    listener, url = listen("127.0.0.1", 0)
    server = asyncio.create_task(serve_http(platform_app(store, Retention(0, 10), None, SETTINGS), listener))
    manifests = sorted(store.root.glob("results/*/*/*/manifest.json"))
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {ADMIN}"}, raise_for_status=True) as http:
        for path in manifests:
            manifest = json.loads(path.read_text())
            for file in manifest["files"]:
                route = "/api/v1/results/{namespace}/{name}/runs/{run}/files/".format_map(manifest) + file["path"]
                assert await (await http.get(route)).read() == (path.parent / "files" / file["path"]).read_bytes()
    replies = await asyncio.to_thread(replies_about, f"{url}/", ADMIN)
    server.cancel()
    await asyncio.gather(server, return_exceptions=True)
    assert len(manifests) == 2
    assert [replies[name]["job"]["outcome"]["status"] for name in ("done", "swept")] == ["passed", "missed"]
    assert len(replies["swept"]["sweep"]["table"]["rows"]) == len(replies["swept"]["sweep"]["children"]) > 1
    assert replies["running"]["live"]["stages"][0]["succeeded"] > 0


def test_the_volumes_copy_of_a_log_gives_the_results(stored):
    [incoming] = [folder for folder in Store(stored / "volume").all_incoming() if any(folder.glob("log/*"))]
    inventory = take_inventory(incoming, InventoryOrder("The pod is gone."))
    [run] = inventory.runs
    assert (inventory.error, run.verdict, run.ledger.succeeded >= 50) == ("", "incomplete", True)
