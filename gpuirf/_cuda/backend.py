from typing import Any

CudaBackend: Any = None
