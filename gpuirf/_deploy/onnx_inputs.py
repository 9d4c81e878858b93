"""`Columns.encode` as ONNX operators: from a vector for each column to the trees' matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._data.columns import CATEGORY, DATE, DURATION, NUMBER, Columns
from gpuirf._data.text import iso_dates, numbers_among
from gpuirf._data.values import spellings, to_numbers
from gpuirf._warnings import warn

from .onnx_builder import ML, Graph

_FORMS = {
    NUMBER: "a number, or 1 and 0 for true and false; NaN if missing",
    DATE: "seconds since 1970-01-01 00:00 UTC; NaN if missing",
    DURATION: "seconds; NaN if missing",
    CATEGORY: "a label, as text; empty text if missing",
}
_TRUTH = {"False": 0.0, "True": 1.0}
_SYNONYMS = {0.0: ("False", "false", "-0.0"), 1.0: ("True", "true")}


def add_raw_inputs(graph: Graph, columns: Columns, reading: Mapping[str, Any]) -> str:
    """Return the name of the matrix. `reading` is how the command line read the fit's table."""
    vectors, units, marks = [], reading.get("units", {}), _missing_marks(reading)
    names = _input_names(columns)
    for name, kind in zip(names, columns.kinds, strict=True):
        form = _FORMS[kind] + (f"; without its {units[name]}" if name in units else "")
        vectors.append(graph.input(name, object if kind == CATEGORY else np.float64, doc=form))
    for j, kind in enumerate(columns.kinds):
        for mark in marks.get(kind, ()):
            marked = graph.node("Equal", vectors[j], graph.constant(np.array(float(mark))))
            vectors[j] = graph.node("Where", marked, graph.constant(np.array(np.nan)), vectors[j])
    for j, known in columns.known.items():
        if "" in known and j in columns.with_gaps:
            raise ValueError(
                f"Column {names[j]!r} had both empty and missing labels, which this model from an "
                "earlier release tells apart and ONNX's text cannot. Fit it again, or export it "
                "with raw=False."
            )
        codes = dict.fromkeys(["", *reading.get("na_values", ())], np.nan) | _codes_by_text(known)
        found = graph.node(
            "LabelEncoder",
            vectors[j],
            domain=ML,
            keys_strings=list(codes),
            values_floats=list(codes.values()),  # float32, which holds every code exactly
            default_float=float(columns.pools.get(j, (np.nan,))[0]),
        )
        vectors[j] = graph.node("CastLike", found, graph.constant(np.zeros(1)))
    for j, ranks in columns.rankings:
        last = graph.constant(np.array(len(ranks) - 1.0))
        code = graph.node("Where", graph.node("IsNaN", vectors[j]), last, vectors[j])
        index = graph.node("CastLike", code, graph.constant(np.zeros(1, np.int64)))
        vectors.append(graph.node("Gather", graph.constant(np.array(ranks, np.float64)), index))
    axis = graph.constant(np.array([1], np.int64))
    return graph.node("Concat", *(graph.node("Unsqueeze", v, axis) for v in vectors), axis=1)


def _missing_marks(reading: Mapping[str, Any]) -> dict[str, Iterable[float]]:
    """By kind of column: the values, such as -200, that stood for a missing one."""
    if not (texts := reading.get("na_values")):
        return {}
    dates = iso_dates(pd.Series(texts)).dropna()
    return {NUMBER: numbers_among(texts, reading.get("decimal")), DATE: to_numbers("", dates, DATE)}


def _input_names(columns: Columns) -> list[str]:
    names = list(columns.names or (f"x{j}" for j in range(len(columns.kinds))))
    if "" in names:
        name = f"x{names.index('')}"
        while name in names:
            name += "_"
        warn(f"A column has an empty name, which ONNX does not allow. Its input is {name!r}.")
        names[names.index("")] = name
    return names


def _codes_by_text(known: dict[str, int]) -> dict[str, float]:
    """Each label's code, under the label and under the other texts that its value may come as.

    A missing value alone turns a column's 7 into 7.0 and its True into 1.0, and pandas writes a day
    with no time.
    """
    codes = {label: float(code) for label, code in known.items()}
    values = pd.to_numeric(pd.Series([_TRUTH.get(label, label) for label in known]), "coerce")
    numbers = dict(zip(known, values.astype(float).tolist(), strict=True))
    plain = all(label in (*spellings(v), *_TRUTH) for label, v in numbers.items())
    for label, code in known.items():
        others, value = [label.removesuffix(" 00:00:00")], numbers[label]
        if plain and value.is_integer():
            others += [str(int(value)), str(value), *_SYNONYMS.get(value, ())]
        for text in others:
            codes.setdefault(text, float(code))
    return codes
