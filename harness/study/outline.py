"""`study.json`: all that a report needs besides the trials' own files, so that it needs neither data nor config.

Several studies may share an output, and its trials. Each keeps its outline in `<output>/studies/<id>`. The copy at
the top of the output says whose report lies there.
"""

import subprocess
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer

from harness.artifacts import read_versioned
from harness.config import Recipe
from harness.data.split_facts import SplitFacts, split_facts
from harness.errors import HarnessError
from harness.files import Location, write_text
from harness.fingerprints import code_fingerprint, digest
from harness.study.checks import plan_notes
from harness.study.contest import Contest
from harness.study.hard_classes import HardClass
from harness.study.holdout import FEWEST_FOLDS, held_out_by
from harness.study.plan import Benchmark
from harness.study.spec import BASELINES, Study
from harness.study.state import State
from harness.task import Task

VERSION = 1
FILE = "study.json"
STUDIES = "studies"
ID_LENGTH = 12
# The keys of a study file that change none of its results.
INCIDENTAL = {"output", "resources", "note", "evaluate_every", "gpu_speedups"}


class BenchmarkFacts(BaseModel):
    benchmark: Benchmark
    format: str
    task: Task
    train: int
    test: int
    hard: list[HardClass] | None  # None until the baselines have finished
    # Older outlines lack the rest.
    division: SplitFacts | None = None
    copies: list[str] = []  # the test clips that have the very coordinates of a training clip
    held_out_by: str | None = None  # with evaluate_on=validation: subject, recording or clip


class CellFacts(BaseModel):
    experiment: str
    role: Literal["result", "baseline", "fitting"]  # the last is trained only to fit fusion weights
    point: dict[str, Any]
    recipe: Recipe
    training: int  # cells with the same number share one
    trial: str | None  # once it is known
    searched: dict[str, Any]

    @property
    def benchmark(self) -> Benchmark:
        return Benchmark(self.recipe.data.dataset, self.recipe.data.split)


class SearchFacts(BaseModel):
    label: str
    benchmark: Benchmark
    algorithm: str
    size: int
    outcomes: dict[str, int]
    folds: int
    held_out_by: str
    standings: list[tuple[dict[str, Any], float]]  # the finalists' settings and held-out top-1, best first
    from_old_code: bool


class Outline(BaseModel):
    version: int = VERSION
    study: Annotated[Study, PlainSerializer(lambda study: study.model_dump(mode="json", exclude_unset=True))]
    launched: str
    commits: dict[str, str]
    code: str
    retrains_old: bool = False  # in older outlines: whether all trials from other code count as unfinished
    kept: list[str] | None = None  # trials in use whose code behaves differently; None in older outlines
    outdated: dict[str, str] = {}  # trials that are to be trained again, with the hash of the code that trained them
    benchmarks: list[BenchmarkFacts]
    cells: list[CellFacts]
    searches: list[SearchFacts]
    notes: list[str]
    failures: dict[str, str]


def study_settings(study: Study) -> dict[str, Any]:
    """What tells a study from others: the settings that its file and its overrides give."""
    return study.model_dump(mode="json", exclude_unset=True, exclude=INCIDENTAL)


def study_folder(study: Study) -> str:
    """The folder that no other study writes to, relative to the output."""
    return f"{STUDIES}/{digest(study_settings(study))[:ID_LENGTH]}"


def read_outline(folder: Location) -> Outline | None:
    """The outline in an output or in a study's folder, if there is one."""
    return read_versioned(folder / FILE, Outline, "launch the study again")


def put_on_top(output: Location, outline: Outline) -> None:
    """Write the outline at the top of the output. The one that was there stays in its study's folder."""
    try:
        earlier = read_outline(output)
    except HarnessError:
        earlier = None  # it is damaged, so there is nothing to keep
    if earlier:
        kept = output / study_folder(earlier.study) / FILE
        if not kept.is_file():
            write_text(kept, earlier.model_dump_json())
    write_text(output / FILE, outline.model_dump_json())


class Outliner:
    """Keeps the file up to date through a launch."""

    def __init__(self, state: State, config: Path) -> None:
        self.state = state
        self.notes = list(plan_notes(state.plan, state.stores))
        checkout = Path(__file__).parents[2]
        folders = {"study file": config.parent}
        if (checkout / ".git").exists():
            folders["harness"] = checkout
        self._commits = {name: commit for name, folder in folders.items() if (commit := _commit(folder))}
        self._launched = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        self._known = -1

    def refresh(self) -> None:
        """Writes only if the launch has learnt something that the trials' files do not say."""
        known = len(self.state.names) + len(self.state.hard) + len(self.state.winners)
        if known != self._known:
            self._known = known
            self.write({})

    def write(self, failures: dict[str, str]) -> Outline:
        state, plan = self.state, self.state.plan
        numbers = {key: number for number, key in enumerate(plan.trainings)}
        cells = [
            CellFacts(
                experiment=cell.experiment,
                role="baseline" if cell.experiment == BASELINES else "fitting" if cell.key.fits_weights else "result",
                point=cell.point,
                recipe=cell.recipe,
                training=numbers[cell.key],
                trial=state.names.get(cell.key),
                searched=state.winners.get(cell.key.search, {}) if cell.key.search else {},
            )
            for cell in plan.cells
        ]
        outline = Outline(
            study=plan.study,
            launched=self._launched,
            commits=self._commits,
            code=code_fingerprint(),
            kept=state.kept_trials(),
            outdated=state.outdated_trials(),
            benchmarks=[self._benchmark(benchmark) for benchmark in plan.benchmarks],
            cells=cells,
            searches=[_search(contest) for contest in dict.fromkeys(state.contests.values())],
            notes=self.notes,
            failures=failures,
        )
        write_text(state.output / study_folder(plan.study) / FILE, outline.model_dump_json())
        put_on_top(state.output, outline)
        return outline

    def _benchmark(self, benchmark: Benchmark) -> BenchmarkFacts:
        store = self.state.stores[benchmark.dataset]
        train, test = store.counts(benchmark.split)
        is_validated = self.state.plan.study.evaluate_on == "validation"
        return BenchmarkFacts(
            benchmark=benchmark,
            format=store.manifest.origin.format,
            task=store.task(),
            train=train,
            test=test,
            hard=self.state.hard_classes(benchmark),
            division=split_facts(store, benchmark.split),
            copies=[copy for copy, _ in store.duplicates_across(benchmark.split)],
            held_out_by=held_out_by(store, benchmark.split, FEWEST_FOLDS) if is_validated else None,
        )


def _search(contest: Contest) -> SearchFacts:
    return SearchFacts(
        label=contest.label,
        benchmark=contest.cell.key.benchmark,
        algorithm=contest.search.algorithm,
        size=contest.size,
        outcomes=Counter(contest.outcome(entry).status for entry in contest.entries),
        folds=len(contest.folds),
        held_out_by=contest.held_out_by,
        standings=[(contest.ledger.candidates[number], top1) for number, top1 in contest.standings().items()],
        from_old_code=contest.from_old_code,
    )


def _commit(folder: Path) -> str:
    """Empty outside a repository, and without git."""
    command = ["git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty= with changes"]
    with suppress(OSError):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
    return ""
