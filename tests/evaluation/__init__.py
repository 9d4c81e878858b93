import pytest

# Without a GPU the kernels run on the host, slowly. test_sweep_result.py has a quick check.
slow_on_cuda = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)], indirect=True
)
