"""A file is replaced whole or not at all, however the writing ends."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuirf._deploy import atomic
from gpuirf._deploy.atomic import replacing

# Run by its path, the module starts without the seconds that importing the package takes.
SIGNALLED = """
import pathlib, runpy, signal, sys
module, path, name, handled = sys.argv[1:]
signal.signal(signal.Signals[name], (lambda *_: sys.exit(7)) if handled else signal.SIG_DFL)
with runpy.run_path(module)["replacing"](pathlib.Path(path)) as [draft]:
    draft.write_text("half")
    signal.raise_signal(signal.Signals[name])
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


def write(*paths):
    with replacing(*paths) as drafts:
        for draft in drafts:
            draft.write_text("new")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_the_mode_is_kept(path, mode):
    path.chmod(mode)
    write(path)
    assert (stat.S_IMODE(path.stat().st_mode), contents(path.parent)) == (mode, {"file": "new"})


def test_nobody_else_can_read_a_draft(path):
    with replacing(path) as [draft]:
        draft.write_text("new")
        assert stat.S_IMODE(draft.parent.stat().st_mode) == 0o700


def test_one_failure_keeps_every_file(path):
    with pytest.raises(FileNotFoundError), replacing(path, path.with_name("other")) as drafts:
        drafts[0].write_text("new")
    assert contents(path.parent) == {"file": "old"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("handled", ["", "yes"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_the_old_file_and_nothing_else(path, name, handled):
    done = subprocess.run([sys.executable, "-c", SIGNALLED, atomic.__file__, path, name, handled])
    assert done.returncode == (7 if handled else -signal.Signals[name])
    assert contents(path.parent) == {"file": "old"}


def test_the_handlers_are_put_back(path):
    before = signal.getsignal(signal.SIGTERM)
    write(path)
    assert signal.getsignal(signal.SIGTERM) == before


def test_any_thread_can_write(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, path).result()
    assert contents(path.parent) == {"file": "new"}
