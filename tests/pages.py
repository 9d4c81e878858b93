"""Run the manual's examples, and refresh what they show: python -m tests.pages [page ...].

A ```text block that follows a Python block holds what that block prints. A picture that a page
shows from its own folder is one that its examples save. A fence marked `notest` is left out.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
_SHELL = re.compile(r"^```sh\n(.*?)^```", re.M | re.S)


def has_examples(text):
    return bool(_EXAMPLE.search(text) or _SHELL.search(text))


def shows_output(text):
    return "```text\n" in text


def pictures(text):
    return re.findall(r"!\[[^]]*\]\(([\w-]+\.png)\)", text)


def run(text, folder):
    """Run a page's Python as one script and then its shell, and return it with fresh output."""
    blocks = [f"{code}print(end='\\f')" for code, _ in _EXAMPLE.findall(text)]
    (folder / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "\n".join(["python page.py", *_SHELL.findall(text)])],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    sys.stderr.write(done.stderr)
    outputs = iter(done.stdout.split("\f"))

    def with_output(example):
        printed = re.sub(r" +\n", "\n", next(outputs))
        shown = "" if example[2] is None else f"\n```text\n{printed}```\n"
        return f"```python\n{example[1]}```\n{shown}"

    return _EXAMPLE.sub(with_output, text)


def refresh(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        page.write_text(run(text, Path(folder)), encoding="utf-8")
        for name in pictures(text):
            shutil.copyfile(Path(folder, name), page.parent / name)


if __name__ == "__main__":
    showing = [page for page in PAGES if shows_output(page.read_text(encoding="utf-8"))]
    for page in map(Path, sys.argv[1:] or showing):
        refresh(page)
