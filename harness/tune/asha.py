"""Tune's ASHA, as the judge of one search's candidates.

A Tuner takes one scheduler, and a study has a search for each dataset and split beside trials that must never be
stopped. So each search has an ASHA of its own, which the agenda consults. That needs no running Ray.
"""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from harness.study.space import Search


class Asha:
    def __init__(self, search: Search) -> None:
        rules: dict[str, Any] = {"max_t": 1, "grace_period": search.grace, "reduction_factor": search.reduction}
        self._scheduler: Any = ASHAScheduler("share", "top1", "max", stop_last_trials=False, **rules)

    def goes_on(self, name: str, share: float, top1: float) -> bool:
        if share >= 1:
            return True
        trial = SimpleNamespace(trial_id=name)
        self._scheduler.on_trial_add(None, trial)
        return self._scheduler.on_trial_result(None, trial, {"share": share, "top1": top1}) == ASHAScheduler.CONTINUE
