"""Saving the fixture `table`, and what the library makes of it."""

import io
from pathlib import Path

import pandas as pd

import gpuirf

FIT = "--target y --env site --n-estimators 3 --max-depth 4 --out model"


def save(table, edit=str, encoding="utf-8", **options):
    Path("t.csv").write_bytes(edit(table.to_csv(**{"index": False} | options)).encode(encoding))


def fitted(table, kind=gpuirf.StableForestClassifier):
    forest = kind(3, max_depth=4, random_state=0)
    return forest.fit(table.drop(columns=["y", "site"]), table.y, env=table.site)


def grouped(mark, decimal):
    return lambda v: f"{v:,.2f}".translate({ord(","): mark, ord("."): decimal})


def read(output):
    return pd.read_csv(io.StringIO(output.out), dtype=str, keep_default_na=False)
