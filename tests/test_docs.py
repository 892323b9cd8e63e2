"""Runs the manual's examples, a page at a time, in an empty folder that holds a copy of examples/."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|pycon|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_commands(text):
    for line in text.splitlines():
        if line.startswith("jaxminimax"):
            command = [sys.executable, "-m", *shlex.split(line, comments=True)]
            done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
@pytest.mark.long
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    # Examples run as a reader's would, with JAX's default promotion.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for language, text in blocks(page):
            if language == "python":
                exec(compile(text, page.name, "exec"), namespace)
            elif language == "pycon":
                example = doctest.DocTestParser().get_doctest(text, namespace, page.name, str(page), 0)
                runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
                assert not runner.run(example, clear_globs=False).failed
                namespace = example.globs
            else:
                run_commands(text)


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_manual_is_short_and_each_page_has_an_example():
    manual = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    assert len(manual) <= 18
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in manual) <= 23_000
    assert [page.name for page in manual if not blocks(page)] == []
