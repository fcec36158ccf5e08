"""Which rows stand for a model, and which row another is compared with.

That follows from the plan alone, never from accuracy or from what has finished.
"""

from collections.abc import Callable, Hashable, Sequence

from harness.report.groups import NOT_SETTINGS, PARTIAL_FUSION, Group, sorted_out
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


def comparable(study: Study, groups: Sequence[Group]) -> list[Group]:
    """The single streams of one benchmark that stand for its models. All are trained under the same conditions.

    Those are the conditions that most models have, and of equals the nearest to the study's recipe. The cells of a
    sweep are taken only if there are no others.
    """
    singles = [group for group in groups if not group.is_fusion]
    candidates = [group for group in singles if not group.is_swept] or singles
    alike = sorted_out(candidates, lambda group: repr(sorted(group.conditions.items())))
    counts = [len({(group.network, is_baseline(study, group)) for group in heap}) for heap in alike]
    fullest = [group for heap, count in zip(alike, counts, strict=True) if count == max(counts) for group in heap]
    conditions = main(study, fullest).conditions
    return [group for group in fullest if group.conditions == conditions]


def models(study: Study, groups: Sequence[Group]) -> list[Group]:
    """Of one benchmark's groups: one for each model as it is published, then the baseline, then the study's own."""
    groups = comparable(study, groups)
    base = baseline(study, groups)
    rivals = [group for group in groups if base is None or not _is_same_model(group, base)]
    last = [base] if base else []
    if rivals:
        last.append(main(study, rivals))
    taken = {group.network for group in last}
    published = [group for group in groups if group.network == group.recipe.model.name and group.network not in taken]
    others = [main(study, heap) for heap in sorted_out(published, lambda group: group.network)]
    return others + last


def _is_same_model(group: Group, other: Group) -> bool:
    """Whether two rows of one benchmark differ at most in their seeds and folds."""
    theirs = other.recipe.flat()
    return all(value == theirs[key] for key, value in group.recipe.flat().items() if key not in NOT_SETTINGS)


def fusion(study: Study, groups: Sequence[Group]) -> Group | None:
    """The fusion of all of an experiment's streams that is nearest to the study's recipe. `predict` uses a fusion."""
    fusions = [group for group in groups if group.is_fusion and group.stream != PARTIAL_FUSION]
    return main(study, [group for group in fusions if not group.is_swept] or fusions) if fusions else None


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
