import pytest


@pytest.fixture(params=["cpu"])
def backend(request):
    """The name of each backend in turn."""
    return request.param
