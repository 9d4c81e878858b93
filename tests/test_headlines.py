"""The README's single figures of speed and of the ablation."""

import pandas as pd

from benchmarks import ablation, headlines


def test_a_speed_up_is_the_range_over_the_workloads():
    names = ["gpuirf plain", "gpuirf plain", "gpuirf stable", "gpuirf ordinary boosting"]
    found = headlines.of_speed(pd.DataFrame({"contender": names, "speed_up": [9.14, 3.9, 1, 2]}))
    assert found == {"forest speed-up": "3.9 to 9.1", "boosting speed-up": "2.0 to 2.0"}


def test_one_large_gain_does_not_decide_the_share_from_averaging():
    whole, single, averaged = list(ablation.VARIANTS)[:3]
    scores = {"model": [whole, single, averaged] * 2, "score": [0.71, 0.7, 0.71, 0.9, 0.5, 0.5]}
    results = pd.DataFrame(scores).assign(task=["rain"] * 3 + ["occupancy"] * 3)
    assert headlines.of_ablation(results) == {"share from averaging": "25%"}
