"""The paper's rule for hard classes (section 4.1)."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from harness.errors import HarnessError, suggest
from harness.scores import Scores
from harness.study.spec import HardClasses


class HardClass(BaseModel):
    index: int
    name: str
    # The evidence, in per cent of the class's clips. A class that the study lists by name has none.
    accuracy: float | None = None
    confused_with: str | None = None
    confusion: float | None = None


def by_rule(runs: Sequence[Scores], classes: Sequence[str], rule: HardClasses) -> list[HardClass]:
    """Classes that the baselines often get wrong, and that lose enough of their clips to one other class.

    The runs are pooled, which for runs on the same clips is the paper's mean over three runs.
    """
    hard = []
    for index, counts in enumerate(np.sum([run.confusion() for run in runs], axis=0)):
        if not counts.any():
            continue
        shares = counts / counts.sum()
        rival = int(np.where(np.arange(len(shares)) == index, -1, shares).argmax())
        if shares[index] < rule.accuracy_below and shares[rival] >= rule.confusion_at_least:
            evidence = {"accuracy": 100 * shares[index], "confusion": 100 * shares[rival]}
            hard.append(HardClass(index=index, name=classes[index], confused_with=classes[rival], **evidence))
    return hard


def by_name(names: Sequence[str], classes: Sequence[str], dataset: str) -> list[HardClass]:
    for name in names:
        if name not in classes:
            raise HarnessError(f"hard_classes: {dataset} has no class '{name}'. {suggest(name, classes)}")
    return [HardClass(index=index, name=name) for index, name in enumerate(classes) if name in names]
