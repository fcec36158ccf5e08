"""Which rows stand for a model, and which row another is compared with. Accuracy never decides either."""

from collections.abc import Callable, Hashable, Sequence

from harness.catalogue import CTR_GCN_FAMILY, SWITCHES
from harness.report.groups import Group, sorted_out
from harness.study.spec import Study


def is_baseline(study: Study, group: Group) -> bool:
    return study.baseline_variant is not None and group.settings.get("variant") == study.baseline_variant


def main(study: Study, groups: Sequence[Group]) -> Group:
    """The single stream whose recipe is nearest to the study's own."""
    own = study.recipe.resolved().flat()

    def distance(group: Group) -> tuple[int, ...]:
        differs = {key for key, value in group.recipe.flat().items() if value != own[key]} - {"train.seed"}
        return group.is_fusion, "model.name" in differs, "data.stream" in differs, len(differs), -len(group.runs)

    return min(groups, key=distance)


def baseline(study: Study, groups: Sequence[Group]) -> Group | None:
    found = [group for group in groups if is_baseline(study, group)]
    return main(study, found) if found else None


def models(study: Study, groups: Sequence[Group]) -> list[Group]:
    """Of one benchmark's groups, one for each model as it is published, and the baseline."""
    plain = [
        group
        for group in groups
        if {s for s in SWITCHES if getattr(group.recipe.model, s)} == CTR_GCN_FAMILY.get(group.recipe.model.name, set())
    ]
    chosen = {own[0].recipe.model.name: main(study, own) for own in sorted_out(plain, lambda g: g.recipe.model.name)}
    if (base := baseline(study, groups)) and base not in chosen.values():
        if base.recipe.model.name != study.recipe.resolved().model.name:
            chosen.pop(base.recipe.model.name, None)
        chosen = {"": base} | chosen
    own_model = study.recipe.resolved().model.name
    return sorted(chosen.values(), key=lambda group: (group.recipe.model.name == own_model, group is base))


def reference(study: Study, group: Group, table: Sequence[Group]) -> Group:
    """On its benchmark, and where there is a choice in its stream and with its backbone: the baseline, or the first."""
    peers = [other for other in table if other.arena == group.arena]
    narrowing: list[Callable[[Group], Hashable]] = [lambda other: other.stream, lambda other: other.backbone]
    for key in narrowing:
        alike = [other for other in peers if key(other) == key(group)]
        peers = alike if len(alike) > 1 else peers
    if len({other.stream for other in peers}) > 1:
        return main(study, peers)
    return next((other for other in peers if is_baseline(study, other)), peers[0])
