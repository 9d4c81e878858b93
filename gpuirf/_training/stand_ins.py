"""What stands in for a training set's `X` and `X_binned` in a process that lacks the table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuirf._backends.protocol import Bins
from gpuirf._data.columns import Columns
from gpuirf._data.ranking import unordered
from gpuirf._types import Array, Matrix, on_host


def narrow(numbers: Array) -> Array:
    """Labels' numbers in as few bytes as hold them: each is one higher, and 0 is a missing one."""
    shifted = np.nan_to_num(numbers + 1, nan=0)
    return shifted.astype(np.min_scalar_type(int(shifted.max())))


@dataclass(frozen=True)
class Labels:
    """Of `X`, only the columns of ranked labels. Their codes would not do, as labels share them."""

    n_rows: int
    numbers: dict[int, Array]  # by feature, as from `narrow`

    @classmethod
    def of(cls, X: Matrix, columns: Columns) -> Self:
        return cls(len(X), {j: narrow(on_host(X[:, j])) for j in unordered(columns)})

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, at: tuple[Array | slice, int]) -> Array:
        numbers = self.numbers[at[1]][at[0]]
        return np.where(numbers > 0, numbers - 1.0, np.nan)


@dataclass(frozen=True)
class FromCodes:
    """Rows of `X_binned`, with each value moved to the lowest of its bin."""

    bins: Bins
    place: Array  # for each of the caller's rows, that of the table; -1 if it had no weight

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: Array | slice) -> Array:
        values = np.pad(self.bins.low, [(0, 0), (0, 1)], constant_values=np.nan)
        return values[np.arange(len(values)), self.bins.codes[self.place[rows]]]
