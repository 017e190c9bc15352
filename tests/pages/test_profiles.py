"""The Profiles pages, over what prony ncu import has kept."""

import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.fixtures import DATA, output_of
from support.processes import SHARED, serving

HEAD = "".join((DATA / "ncu" / "raw-durations-only.csv").read_text().splitlines(keepends=True)[:2])
WITHOUT_COUNTERS = next(SHARED.glob("gpu-data/**/raw-a100-vgg11-no-sol.csv"), None)


def keep(source, folder, exit_code=0):
    return output_of("ncu import", source, "--artifact-dir", folder, exit_code=exit_code)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The served folder is itself a profile's."""
    root = tmp_path_factory.mktemp("profiles") / "served"
    keep(DATA / "ncu" / "raw.csv", root)
    launch = '"{0}","9","mill","host","void at::step_{0}<float>(float *)","2023-Feb-01 10:00:00","1","7","{1}"\n'
    rows = (launch.format(rank, 1000 - rank) for rank in range(1, 81))
    (root / "many.csv").write_text(HEAD + "".join(rows) + "==ERROR== LaunchFailed\n")
    keep(root / "many.csv", root / "run-10", exit_code=1)
    (root / "run-2").mkdir()
    (root / "run-2" / "profile.json").write_text((root / "profile.json").read_text()[:300])
    return root


@pytest.fixture(scope="module")
def page(browser, root):
    with serving(root) as url, watched_page(browser, url) as page:
        yield page


def open_profile(page, name):
    page.get_by_role("navigation").get_by_role("link", name="Profiles").click()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    return page.locator("main")


def test_a_profile_in_the_served_folder_has_the_terminals_answer(page, tmp_path):
    printed = " ".join(keep(DATA / "ncu" / "raw.csv", tmp_path / "again").split())
    answer = open_profile(page, "served").locator(".answer").inner_text()
    assert answer.startswith("The workload is")
    assert answer in printed


def test_a_damaged_profile_says_so(page):
    expect(open_profile(page, "run-2")).to_contain_text("profile.json is damaged")


def test_every_kernel_of_an_incomplete_profile_is_reached_with_its_name_and_time(page):
    main = open_profile(page, "run-10")
    expect(main.locator("header")).to_contain_text("incomplete")
    page.get_by_role("button", name="Next").click()
    expect(main).to_contain_text("51 to 80 of 80")
    expect(main.locator("tbody tr").last.locator("td")).to_contain_text(["80", "step_80", "920 µs"])
    page.go_back()
    page.go_back()
    expect(main.locator("tbody a")).to_have_text(["run-2", "run-10", "served"])


@pytest.mark.skipif(not WITHOUT_COUNTERS, reason="the captures are not here")
def test_no_kernel_of_a_real_capture_is_named_by_its_return_type(page, root):
    keep(WITHOUT_COUNTERS, root / "vgg")
    labels = open_profile(page, "vgg").locator("td b").all_inner_texts()
    assert len(labels) > 10
    assert not [each for each in labels if each.startswith(("void", "std::enable_if", "enable_if"))]
