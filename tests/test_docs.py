"""The examples in the README, the docs and the docstrings run, and print what the pages show."""

import doctest
import importlib
import pkgutil
import re

import pytest

import gpuirf

from . import pages

MODULES = ["gpuirf", *(m.name for m in pkgutil.walk_packages(gpuirf.__path__, "gpuirf."))]
NUMBER = re.compile(r"(-?\d+\.\d+)")


def pages_with_examples():
    """Those that load a real table, or start a cluster, are slow."""
    for page in pages.PAGES:
        if pages.has_examples(text := page.read_text(encoding="utf-8")):
            marks = [pytest.mark.slow] if re.search(r"datasets\.load_|Cluster\(", text) else []
            yield pytest.param(text, marks=marks, id=page.name)


def words_and_numbers(text):
    parts = NUMBER.split(text)
    return [part.split() for part in parts[::2]], [float(part) for part in parts[1::2]]


@pytest.mark.parametrize("text", list(pages_with_examples()))
def test_a_page_runs_and_prints_what_it_shows(text, tmp_path):
    """If not, run `python -m tests.pages`, and check that the prose still fits."""
    words, numbers = words_and_numbers(pages.run(text, tmp_path))
    shown_words, shown_numbers = words_and_numbers(text)
    assert words == shown_words
    # Other processors and versions of the dependencies round differently.
    assert numbers == pytest.approx(shown_numbers, rel=0.02, abs=0.011)
    assert [name for name in pages.pictures(text) if not (tmp_path / name).exists()] == []


def test_only_an_output_block_is_written_anew(tmp_path):
    page = (
        "```python\nx = 2\nprint(1)\n```\n\nSo:\n\n```python\nprint(x)\n```\n\n```text\n{}\n```\n"
    )
    assert pages.run(page.format("stale"), tmp_path) == page.format(2)


def test_docstring_examples_hold():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 30
    assert sum(result.failed for result in results) == 0


def test_the_api_page_lists_every_public_name():
    text = (pages.ROOT / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
    assert {*re.findall(r"^::: gpuirf\.(\w+)$", text, re.M), "__version__"} == {*gpuirf.__all__}
