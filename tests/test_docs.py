"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nested import run_here
from support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pytest.fixture
def checkout(pytester):
    for folder in ("examples", "cassettes"):
        shutil.copytree(ROOT / folder, pytester.path / folder)
    return pytester


def write_files(page):
    """A block with a title is a file that the page tells its reader to save."""
    for name, source in re.findall(r'(?ms)^```\w+ title="([^"]+)"\n(.*?)^```', page.read_text("utf-8")):
        Path(name).write_text(source, "utf-8")


@pages_with("python")
def test_python_examples_pass(page, checkout):
    checkout.makeini("[pytest]\npythonpath = examples\nasyncio_mode = auto")
    checkout.makepyfile(**{f"test_example_{n}": source for n, source in enumerate(blocks(page, "python"))})
    result = run_here(checkout, "--ignore=examples", plugins=["pytest_asyncio.plugin"])
    assert result.ret == 0 and result.parseoutcomes()["passed"] >= len(blocks(page, "python"))


@pytest.mark.slow
@pages_with("console")
def test_console_examples_print_what_they_show(page, checkout):
    write_files(page)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        command, _, status = command.partition("# exits ")
        result = subprocess.run(command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path})
        output = " ".join((result.stdout + result.stderr).split())
        assert result.returncode == int(status or 0), output
        for line in shown:
            assert re.search(".*".join(re.escape(" ".join(part.split())) for part in line.split("...")), output), line


def test_cassettes_in_the_docs_are_valid(tmp_path):
    shown = (block for page in PAGES for block in blocks(page, 'yaml(?: title="[^"]+")?'))
    cassettes = [block for block in shown if block.startswith("version: 1")]
    assert cassettes
    for cassette in cassettes:
        (tmp_path / "shown.yaml").write_text(cassette, "utf-8")
        assert cli("check", tmp_path / "shown.yaml").exit_code == 0


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "bench" / "README.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_modules_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert named
    assert [name for name in named if not (ROOT / name).exists() and not (ROOT / "replay" / name).exists()] == []


def test_the_readme_lists_each_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text("utf-8")] == []


def test_the_manual_can_be_read_in_an_evening():
    written = [page for page in PAGES[1:] if page.name not in ("api.md", "rules.md")]
    assert len(written) <= 16
    assert sum(len(page.read_text("utf-8").split()) for page in written) <= 25_000


def test_the_api_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "scripts" / "make_reference.py")["page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == page + "\n", "run `make docs`"
