"""Which rows stand for a model, and which row another is compared with.

That follows from the plan alone, never from accuracy or from what has finished.
"""

from collections.abc import Callable, Hashable, Sequence

from harness.report.groups import Group, sorted_out
from harness.study.spec import Study


def is_baseline(study: Study, group: Group) -> bool:
    return study.baseline_variant is not None and group.settings.get("variant") == study.baseline_variant


def main(study: Study, groups: Sequence[Group]) -> Group:
    """The single stream whose recipe is nearest to the study's own; of equals, the one with the most seeds."""
    own = study.recipe.resolved().flat()

    def distance(group: Group) -> tuple[int, ...]:
        differs = {key for key, value in group.recipe.flat().items() if value != own[key]}
        weighty = (group.is_fusion, "model.name" in differs, "data.stream" in differs)
        return *weighty, len(differs - {"train.seed", "data.split"}), -len(group.planned), "train.seed" in differs

    return min(groups, key=distance)


def baseline(study: Study, groups: Sequence[Group]) -> Group | None:
    found = [group for group in groups if is_baseline(study, group)]
    return main(study, found) if found else None


def models(study: Study, groups: Sequence[Group]) -> list[Group]:
    """Of one benchmark's groups: one for each model as it is published, then the baseline, then the study's own."""
    own, base = main(study, groups), baseline(study, groups)
    last = list(dict.fromkeys(group for group in (base, own) if group))
    plain = (g for g in groups if g.network == g.recipe.model.name and g.network not in [one.network for one in last])
    return [*(main(study, heap) for heap in sorted_out(plain, lambda group: group.network)), *last]


def reference(study: Study, group: Group, table: Sequence[Group]) -> Group:
    """On its benchmark, the baseline that has most of its settings.

    Without one it is the recipe's stream or the first row: of its own stream and backbone, where there is a choice.
    """
    peers = [other for other in table if other.arena == group.arena]
    if baselines := [other for other in peers if is_baseline(study, other)]:
        return min(baselines, key=lambda other: sum(other.settings.get(k) != v for k, v in group.settings.items()))
    narrowing: list[Callable[[Group], Hashable]] = [lambda g: g.settings.get("data.stream"), lambda g: g.backbone]
    for key in narrowing:
        alike = [other for other in peers if key(other) == key(group)]
        peers = alike if len(alike) > 1 else peers
    return main(study, peers) if len({other.stream for other in peers}) > 1 else peers[0]
