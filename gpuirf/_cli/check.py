"""`gpuirf check`."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from gpuirf._deploy.drift import MEND, drift_report, problems_that_matter
from gpuirf._reader.reading import count, some

from . import flags
from .forests import load_model
from .model_rows import read_model_rows

FOUND_A_PROBLEM = 3  # 1 is for an error, and 2 for a wrong flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = f"The exit status is {FOUND_A_PROBLEM} if a column that matters has a problem."
    flags.add_model(parser)
    flags.add_table(parser)
    flags.add_model_reading(parser)


def check(args: Namespace) -> int:
    """Compare a table's columns with what a saved model was trained on."""
    model = load_model(args.model)
    X = read_model_rows(args, model).X
    report = drift_report(model, X)
    print(_as_text(report), end="\n\n")
    checked, serious = f"Checked {count(len(X), 'row')}.", problems_that_matter(report)
    if len(serious):
        print(f"{checked} The model relies on {some(serious.index)}, so it may be off. {MEND}")
        return FOUND_A_PROBLEM
    if report["problem"].notna().any():
        print(f"{checked} The model hardly uses the columns that have a problem.")
    else:
        print(f"{checked} No column has a problem.")
    return 0


def _as_text(report: pd.DataFrame) -> str:
    names = [name if name.isprintable() else repr(name) for name in report.index]
    width = max(map(len, ["column", *names]))
    lines = [f"{'column':<{width}}  drift  importance  problem"]
    for name, (drift, importance, problem) in zip(names, report.to_numpy(), strict=True):
        lines.append(f"{name:<{width}}  {drift:5.2f}  {importance:10.1%}  {problem or ''}".rstrip())
    return "\n".join(lines)
