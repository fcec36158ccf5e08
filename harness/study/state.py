"""A plan joined to its data and its output folder: which trial each training is, and which are finished."""

import functools
from typing import Any, Literal

from harness.artifacts import Inventory, Record, TrialFolder
from harness.data.store import Store
from harness.errors import HarnessError
from harness.fingerprints import code_fingerprint
from harness.scores import Scores
from harness.study import checks, hard_classes
from harness.study.contest import Contest
from harness.study.hard_classes import HardClass
from harness.study.holdout import FEWEST_FOLDS, held_out_rows
from harness.study.plan import Benchmark, Cell, Key, Plan, SearchKey
from harness.study.progress import Progress
from harness.trial import Trial, recipe_identity

OldCode = Literal["keep", "retrain"]


class State:
    """`stores` may lack datasets, in a dry run. Their trainings then count as pending."""

    def __init__(self, plan: Plan, stores: dict[str, Store], old_code: OldCode | None = None) -> None:
        self.plan, self.stores, self.old_code = plan, stores, old_code
        self.output = plan.study.output.absolute()
        self.inventory = Inventory(self.output)
        self.records = self.inventory.records
        self.contests: dict[SearchKey, Contest] = {}
        self.winners: dict[SearchKey, dict[str, Any]] = {}
        self.hard: dict[Benchmark, list[HardClass]] = {}  # once they are known
        self.trials: dict[Key, Trial] = {}  # once everything that they depend on is known
        self.names: dict[Key, str] = {}
        self.held_out: dict[Key, tuple[int, ...]] = {}
        for benchmark in plan.benchmarks:
            if benchmark.dataset in stores:
                self._admit(benchmark, stores[benchmark.dataset])
        self.resolve()

    @property
    def title(self) -> str:
        synthetic = any(store.manifest.origin.format == "synthetic" for store in self.stores.values())
        return self.output.name + " (synthetic data)" * synthetic

    def _admit(self, benchmark: Benchmark, store: Store) -> None:
        checks.require_usable(benchmark, store)
        clips, rule = store.counts(benchmark.split)[0], self.plan.study.hard_rule(benchmark.dataset)
        self._hold_out(benchmark, store)
        cells = [cell for cell in self.plan.cells if cell.key.benchmark == benchmark]
        checks.require_fits(cells, store, self.plan.lender)
        for cell in cells:
            if not cell.key.search:
                checks.require_ema_forgets(cell.label, cell.recipe, clips - len(self.held_out.get(cell.key, ())))
        for search, cell in self.plan.searches.items():
            if search.benchmark == benchmark:
                made = Contest(self.plan, cell, store, self.old_code == "retrain")
                # Two names for the same data have one search between them.
                self.contests[search] = next((c for c in self.contests.values() if c.folder == made.folder), made)
        if rule is None or rule.classes is not None:
            names = rule.classes if rule else None
            self.hard[benchmark] = hard_classes.by_name(names or (), store.manifest.classes, benchmark.dataset)

    def _hold_out(self, benchmark: Benchmark, store: Store) -> None:
        sets = functools.cache(lambda runs: held_out_rows(store, benchmark.split, runs))
        baselines = len(self.plan.baselines(benchmark))
        for key in self.plan.trainings:
            if key.benchmark != benchmark or key.holdout is None:
                continue
            if key.fits_weights:
                rows, remedy = sets(1)[0], "fit_weights to false"
            elif baselines:
                rows, remedy = sets(baselines)[key.holdout], "hard_classes=null"
            else:
                rows, remedy = sets(FEWEST_FOLDS)[key.holdout], "evaluate_on=test"
            if not 0 < len(rows) < store.counts(benchmark.split)[0]:
                raise HarnessError(f"{benchmark} has too few training clips to hold any out. Set {remedy}.")
            self.held_out[key] = rows

    def awaits_search(self, key: Key) -> bool:
        return key.search is not None and key.search not in self.winners

    def undecided(self) -> list[Contest]:
        return list(dict.fromkeys(c for search, c in self.contests.items() if search not in self.winners))

    def resolve(self) -> None:
        """Settle whatever the trials that have ended now allow."""
        for search, contest in self.contests.items():
            if search not in self.winners and (winner := contest.winner()) is not None:
                self.plan = self.plan.with_winner(search, winner)
                self.winners[search] = winner
                clips = contest.store.counts(search.benchmark.split)[0]
                for cell in (cell for cell in self.plan.cells if cell.key.search == search):
                    checks.require_ema_forgets(cell.label, cell.recipe, clips)
        for key in self.plan.trainings:  # baselines come first
            if key in self.trials or key.benchmark.dataset not in self.stores or self.awaits_search(key):
                continue
            if not key.weighted or self.hard_classes(key.benchmark) is not None:
                self.trials[key] = self._trial(key)
                self.names[key] = self.trials[key].name

    def hard_classes(self, benchmark: Benchmark) -> list[HardClass] | None:
        """None until the baselines have finished."""
        rule = self.plan.study.hard_classes
        if benchmark not in self.hard and rule:
            baselines = self.plan.baselines(benchmark)
            if not all(self.record(cell.key) for cell in baselines):
                return None
            classes = self.stores[benchmark.dataset].manifest.classes
            self.hard[benchmark] = hard_classes.by_rule([self.scores(cell) for cell in baselines], classes, rule)
        return self.hard[benchmark]

    def _trial(self, key: Key) -> Trial:
        study, store = self.plan.study, self.stores[key.benchmark.dataset]
        hard = tuple(entry.index for entry in self.hard[key.benchmark]) if key.weighted else ()
        recipe = self.plan.trainings[key][0].recipe
        return Trial(
            recipe=recipe,
            borrowed=self.plan.lender.borrowed(recipe),
            decays=tuple(self.plan.decays(key)),
            store=store.folder.absolute(),
            fingerprint=store.manifest.fingerprint,
            hard_classes=hard,
            hard_weight=study.hard_classes.weight if study.hard_classes and hard else 1,
            held_out=self.held_out.get(key, ()),
            tested=study.evaluate_on == "test" and not key.fits_weights,
            evaluate_every=study.evaluate_every,
            gpu_speedups=study.gpu_speedups,
        )

    def order(self, key: Key) -> Trial:
        """The trial to run, with every decay that is asked of it or that an earlier run of it has.

        Different keys can turn out to be one trial, as when no class is hard.
        """
        name = self.names[key]
        alike = [self.trials[other] for other in self.trials if self.names[other] == name]
        alike += [self.records[name].trial] if name in self.records else []
        asked = dict.fromkeys(decay for trial in alike for decay in trial.decays)
        decays = tuple(sorted(asked, key=lambda decay: decay != self.plan.study.recipe.train.ema))
        recipe = self.trials[key].recipe.changed({"train.ema": decays[0]})
        return self.trials[key].model_copy(update={"decays": decays, "recipe": recipe})

    def record(self, key: Key) -> Record | None:
        """The finished trial that serves this training, if there is one."""
        record = self.inventory.whole(self.names.get(key, ""))
        if record is None or not set(self.trials[key].decays) <= set(record.trial.decays):
            return None
        return None if self.old_code == "retrain" and record.code != code_fingerprint() else record

    def progress(self, key: Key) -> Progress:
        """As far as its files tell."""
        cell, name = self.plan.trainings[key][0], self.names.get(key, "")
        progress = Progress(label=self.plan.label(key), epochs=cell.recipe.train.epochs, trial=name)
        progress.held_out = key.holdout is not None
        if record := self.record(key):
            last = record.history[-1]
            progress.state, progress.epoch, progress.loss = "finished", last.epoch, last.loss
            progress.top1 = last.top1[record.trial.decays[0]]
        elif checkpoint := self.inventory.latest_checkpoints.get(name):
            progress.epoch = checkpoint.epoch if checkpoint.code == code_fingerprint() or self.old_code == "keep" else 0
        return progress

    def pending(self) -> list[Key]:
        return [key for key in self.plan.trainings if not self.record(key)]

    def scores(self, cell: Cell) -> Scores:
        name = self.names[cell.key]
        file = self.records[name].trial.scores_file(cell.recipe.train.ema)
        return Scores.load(TrialFolder(self.output, name).finished / file)

    def from_old_code(self) -> list[str]:
        """Trials and searches from other code that the study uses, or may use once its hard classes are known."""
        used = {self.names[key] for key in self.trials if self.record(key)}
        waiting = {
            (key.recipe, self.stores[key.benchmark.dataset].manifest.fingerprint)
            for key in self.plan.trainings
            if key not in self.trials and key.benchmark.dataset in self.stores
        }
        finished = {
            name
            for name, record in self.records.items()
            if record.code != code_fingerprint()
            and (name in used or (recipe_identity(record.trial.recipe), record.trial.fingerprint) in waiting)
        }
        begun = {
            name
            for name in set(self.names.values()) - used
            if (checkpoint := self.inventory.latest_checkpoints.get(name)) and checkpoint.code != code_fingerprint()
        }
        searches = {contest.label for contest in self.contests.values() if contest.from_old_code}
        return sorted(finished | begun | searches)
