"""Which rows a command trains on and scores, from --holdout, --walk-forward and --gap."""

from argparse import Namespace
from typing import Any

from gpuirf._evaluation.folds import Dataset, Folds, choose_splitter, plan_folds
from gpuirf._evaluation.metrics import scoring_names
from gpuirf._evaluation.splitters import WalkForward
from gpuirf._reader.reading import some

from .environments import find_holdout
from .training_rows import TrainingRows

_MOST_STEPS = 12


def plan(args: Namespace, rows: TrainingRows) -> tuple[dict[str, Any], Folds]:
    """The arguments that give a sweep or a comparison its rows, and the folds that it will make.

    It prints them first, for the user to check.
    """
    if args.scoring not in (None, *scoring_names()):
        raise ValueError(
            f"--scoring {args.scoring} is not a scikit-learn scorer. Pass one such as roc_auc, "
            "balanced_accuracy, neg_log_loss, r2 or neg_mean_absolute_error, or spearman."
        )
    names, gap = rows.env_names(), getattr(args, "gap", 0)
    holdout = find_holdout(names, args.holdout or [])
    # Nor are the periods trained on that lie within the gap before one that is held out.
    trained = [
        name for i, name in enumerate(names) if {*holdout}.isdisjoint(names[i : i + gap + 1])
    ]
    mend = "Put fewer in --holdout. " if holdout else "One is left out to score on. "
    rows.check_envs_to_train_on(len(trained) - (not holdout), mend + "Lower --gap. " * bool(gap))
    labels, columns = rows.env.astype(str), [rows.X, rows.y, rows.env, rows.weight]
    (X, y, env, weight), test = (
        tuple(None if column is None else column[own] for column in columns)
        for own in (labels.isin(trained), labels.isin(holdout))
    )
    given = {"X": X, "y": y, "env": env, "sample_weight": weight, "scoring": args.scoring}
    data = Dataset.read(None, X, y, env, weight)
    if holdout:
        given["holdout"] = test
    elif args.walk_forward:
        given["cv"] = WalkForward(gap=gap)
    else:
        given["cv"] = choose_splitter(None, data.declared_env[data.counted], rows.ordered, gap)
    scored = data.read_holdout(given.get("holdout"), None, ours=True)
    folds = plan_folds(data, given.get("cv"), scored)
    print(f"{rows.describe()}\n{_describe(folds, given.get('cv'))}", flush=True)
    return given, folds


def _describe(folds: Folds, cv: Any) -> str:
    if folds.holdout:
        trained, tested = (some(map(str, envs), 24) for envs in folds.envs[0])
        return f"Trains on {trained}, and scores on {tested}."
    if not isinstance(cv, WalkForward):
        return f"Scores on each environment in one of {len(folds)} folds, and trains on the others."
    steps = [f"Trains on {_span(a)}, and scores on {_span(b)}." for a, b in folds.envs]
    return "\n".join([*steps[:2], "...", steps[-1]] if len(steps) > _MOST_STEPS else steps)


def _span(envs: Any) -> str:
    return " to ".join(dict.fromkeys(repr(str(env)) for env in (envs[0], envs[-1])))
