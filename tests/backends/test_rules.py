"""The table of split rules."""

import pytest

import gpuirf
from gpuirf._backends.rules import RULES, Criterion
from tests.helpers import make_table


def test_every_rule_has_a_row():
    assert set(RULES) == set(Criterion)


def test_an_unknown_rule_is_refused(backend):
    class Unknown(gpuirf.InvariantRandomForestClassifier):
        def _criterion(self):
            return 99

    X, y, env = make_table()
    with pytest.raises(ValueError, match="no split rule 99"):
        Unknown(1, backend=backend).fit(X, y, env=env)
