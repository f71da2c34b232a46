"""No runbook, command block or alert is left out."""

import inspect
import re

import pytest
import yaml

from tests.runbooks import test_runbooks
from tests.runbooks.pages import ROOT, RUNBOOKS, Runbook, blocks_of

PAGES = sorted(page for page in RUNBOOKS.glob("*.md") if page.stem != "README")


def test_each_runbook_has_a_test_that_must_run_all_its_blocks():
    followed = {
        name.removeprefix("test_").replace("_", "-")
        for name, test in vars(test_runbooks).items()
        if name.startswith("test_") and "book" in inspect.signature(test).parameters
    }
    assert followed == {page.stem for page in PAGES}


def test_a_block_that_was_not_run_fails_its_test(tmp_path):
    with pytest.raises(AssertionError, match=r"never run.*Find the mistake"):
        Runbook(RUNBOOKS / "invalid-policy.md", tmp_path).close()


def test_no_command_hides_in_a_block_that_is_not_run():
    assert {block.language for page in PAGES for block in blocks_of(page)} == {"sh", "yaml"}
    assert blocks_of(RUNBOOKS / "README.md") == []


def test_each_alert_has_its_runbook_and_the_index_agrees():
    index = (RUNBOOKS / "README.md").read_text().splitlines()
    for alert in yaml.safe_load((ROOT / "charts/gpurefit/alerts.yaml").read_text()):
        assert RUNBOOKS / f"{alert['runbook']}.md" in PAGES
        (row,) = [line for line in index if f"`{alert['alert'].removeprefix('Gpurefit')}`" in line]
        assert f"({alert['runbook']}.md)" in row
    assert [page.name for page in PAGES if not any(f"({page.name})" in line for line in index)] == []


def test_each_link_of_the_manual_leads_to_a_file_and_a_heading():
    broken = []
    for page in (ROOT / "docs").rglob("*.md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
