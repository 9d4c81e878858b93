"""The examples in the README, the docs and the docstrings run, and their links lead somewhere."""

import doctest
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuirf

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = ["gpuirf", *(m.name for m in pkgutil.walk_packages(gpuirf.__path__, "gpuirf."))]


def blocks(page, language):
    """A fence such as ```sh notest is left out."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:python|sh)")], ids=lambda page: page.name
)
def test_a_page_runs(page, tmp_path):
    """Its Python blocks run as one script, and then its shell blocks, in an empty folder."""
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "MPLBACKEND": "agg"}
    script = "\n".join(["python page.py", *blocks(page, "sh")])
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples_hold():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 30
    assert sum(result.failed for result in results) == 0


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    public = [gpuirf, gpuirf.datasets, gpuirf.distributed, gpuirf.model_selection, gpuirf.plots]
    public.append(gpuirf.inspection)
    names = [name for module in public for name in module.__all__]
    names += [*gpuirf.StableForestClassifier().get_params(), "env_criterion"]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
