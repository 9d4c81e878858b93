import os
import shutil
import sys

import pytest

from gpuirf._backends import choice
from gpuirf._backends.cuda import runtime

from .harness import driver as ptx_harness
from .harness.device import HostDevice


def need(present, what):
    """A missing tool skips a test for users, and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def pytest_addoption(parser):
    parser.addoption(
        "--ptx",
        action="store_true",
        help="run the `cuda` tests through real CuPy and NVRTC's PTX, on the CPU (needs cuda13)",
    )


def pytest_configure(config):
    if config.getoption("ptx"):
        ptx_harness.install()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """`-m cuda` selects the tests that use a GPU where there is one, and those that need --ptx."""
    if not config.getoption("ptx"):
        config.hook.pytest_deselected(items=[own for own in items if "driver" in own.fixturenames])
        items[:] = [own for own in items if "driver" not in own.fixturenames]
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if {"cuda", "driver"} & set(item.fixturenames) or params.get("backend") == "cuda":
            item.add_marker("cuda")


@pytest.fixture
def no_cut_offs(monkeypatch):
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", 0)
    monkeypatch.setattr(choice, "MIN_GPU_BOOSTING_CELLS", 0)


@pytest.fixture
def harness(no_cut_offs, monkeypatch):
    """The host harness, in the place of a GPU."""
    need(
        sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to run kernels on the host"
    )
    device = HostDevice()
    monkeypatch.setattr(runtime, "find_device", lambda *_: device)
    return device


@pytest.fixture
def driver(no_cut_offs):
    """The simulated driver under real CuPy. Its tests run only with --ptx."""
    ptx_harness.install().forget()
    return ptx_harness.install()


@pytest.fixture
def cuda(no_cut_offs, request):
    """Makes backend="cuda" work: through CuPy if a GPU answers, and on the host harness if not."""
    found = runtime.find_device()
    if not isinstance(found, runtime.Problem):
        return found
    if found.gpu_answers or request.config.getoption("ptx"):
        pytest.fail(found.text)
    return request.getfixturevalue("harness")


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """The name of each backend in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
