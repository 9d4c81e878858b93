"""Classes or a quantity, and what text really holds."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuirf._data.text import CATEGORY, DATE, NUMBER, kind_of_text
from gpuirf._data.vectors import CLASSIFICATION, REGRESSION, choose_task, infer_task


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (list("abc"), CLASSIFICATION),
        ([True, False, None], CLASSIFICATION),
        ([3.0, 7.0, np.nan], CLASSIFICATION),
        (pd.Categorical([1, 2, 3]), CLASSIFICATION),
        (pa.array([1, 2, 3]).dictionary_encode(), CLASSIFICATION),
        ([0.5, 1], REGRESSION),
        ([Decimal("0.5"), 0], REGRESSION),
        (pl.Series([0.5, None, 2]), REGRESSION),
        ([1, 2, 3], None),
        (pd.array([1, 2, None, 3], "Int64"), None),
    ],
)
def test_the_target_shows_its_task_or_leaves_it_open(y, task):
    assert infer_task(y) == task


def test_an_open_task_is_never_settled_silently():
    assert choose_task([1, 2, 3], REGRESSION) == REGRESSION
    with pytest.raises(ValueError, match=r"3 different whole numbers.*--task regression"):
        choose_task([1, 2, 3], None, option="--task {}")
    with pytest.raises(ValueError, match="task='ranking' is not valid"):
        choose_task([0, 1], "ranking")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *[(text, NUMBER) for text in ("12", "1,5", "$1,251.46", "4.86%", "(12)", "1.234.567")],
        *[(text, NUMBER) for text in ("12.5-", "₹12,34,567", "1’234")],
        *[(text, DATE) for text in ("31/Jan/2020", "Jan-31-2020", "31JAN2020", "March 3rd, 2020")],
        *[
            (text, DATE)
            for text in ("2020-01-31T10:00Z", "31.1.2020", "1/31/20", "31-JAN-20", "May 3, 2020")
        ],
        *[(text, CATEGORY) for text in ("N14228", "may", "10-20", "", "1st", "1.10.2")],
    ],
)
def test_text_is_spotted_by_most_of_its_rows(text, kind):
    assert kind_of_text([text, "?"], [2, 1]) == kind
    assert kind_of_text([text, "?"], [1, 2]) == CATEGORY
