import os
import shutil
import sys

import pytest

from gpuirf._backends import choice
from gpuirf._backends.cuda import runtime

from .harness.device import HostDevice

find_real_device = runtime.find_device


def need(present, what):
    """A missing tool skips a test for users, and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m cuda` selects the tests that use a GPU where there is one."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "cuda" in item.fixturenames or params.get("backend") == "cuda":
            item.add_marker("cuda")


@pytest.fixture
def harness(monkeypatch):
    """The host harness, in the place of a GPU."""
    need(
        sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, to run kernels on the host"
    )
    device = HostDevice()
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", 0)
    monkeypatch.setattr(runtime, "find_device", lambda: (device, ""))
    return device


@pytest.fixture
def cuda(request, monkeypatch):
    """Makes backend="cuda" work: on the GPU if there is one, and on the host harness if not."""
    monkeypatch.setattr(choice, "MIN_GPU_CELLS", 0)
    return find_real_device()[0] or request.getfixturevalue("harness")


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """The name of each backend in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
