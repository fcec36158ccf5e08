"""A plan joined to its data and its output folder: which trial each training is, and which are finished."""

import functools
from typing import Any

from harness.artifacts import Checkpoint, Inventory, Record, TrialFolder
from harness.data.store import Store
from harness.errors import HarnessError
from harness.scores import Scores
from harness.study import checks, hard_classes
from harness.study.code_checks import Check, CodeChecks, OldCode, Prober
from harness.study.contest import Contest
from harness.study.hard_classes import HardClass
from harness.study.holdout import FEWEST_FOLDS, held_out_rows
from harness.study.plan import Benchmark, Cell, Key, Plan, SearchKey
from harness.study.progress import Progress
from harness.trial import Trial, recipe_identity

FORMER_HIGHEST_ADAMW_LR = 0.01  # above it, earlier versions chose SGD for a model whose own optimiser is AdamW


class State:
    """`stores` may lack datasets, in a dry run. Their trainings then count as pending.

    `old_code` and `prober` are for the trials that other code trained. See `CodeChecks`.
    """

    def __init__(
        self, plan: Plan, stores: dict[str, Store], old_code: OldCode | None = None, prober: Prober | None = None
    ) -> None:
        self.plan = plan
        self.stores = stores
        self.old_code = old_code
        self.output = plan.study.output.absolute()
        self.code_checks = CodeChecks(self.output, old_code, prober)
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
        return f"{self.output.name} (synthetic data)" if synthetic else self.output.name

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
                made = Contest(self.plan, cell, store, self.old_code, self.code_checks.prober)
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
                self.trials[key] = self.code_checks.as_stored(self._trial(key), self.inventory)
                self.names[key] = self.trials[key].name
                self._require_clear_optimizer(key)

    def _require_clear_optimizer(self, key: Key) -> None:
        """Refuse to train with AdamW what an earlier version took to mean SGD, and has trained with that."""
        trial = self.trials[key]
        train = trial.recipe.train
        if train.optimizer != "adamw" or train.lr <= FORMER_HIGHEST_ADAMW_LR or self.inventory.has(trial.name):
            return
        searched = self.winners[key.search] if key.search else {}
        asked = self.plan.study.recipe.changed(self.plan.trainings[key][0].changes | searched)
        if "optimizer" in asked.train.model_fields_set:
            return
        with_sgd = self.plan.lender.completed(asked.changed({"train.optimizer": "sgd"}))
        name = trial.model_copy(update={"recipe": with_sgd}).name
        if self.inventory.has_without_probe(name):
            model = trial.recipe.model.name
            raise HarnessError(
                f"{self.plan.label(key)}: {name} was trained with SGD, and {model} now uses AdamW at any train.lr. "
                f"For {model}, set train.optimizer=sgd to keep that trial, or train.optimizer=adamw to train anew."
            )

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
        """Make the trial to run, with every decay that is asked of it or that an earlier run of it has.

        Different keys can turn out to be one trial, as when no class is hard.
        """
        name = self.names[key]
        asked = [decay for other, trial in self.trials.items() if self.names[other] == name for decay in trial.decays]
        asked.sort(key=lambda decay: decay != self.plan.study.recipe.train.ema)
        # These come first, so that the trial's files keep their meaning for other studies in the output.
        earlier = self.records[name].trial.decays if name in self.records else ()
        return self.trials[key].with_decays([*earlier, *asked])

    def record(self, key: Key) -> Record | None:
        """Find the finished trial that serves this training, if there is one."""
        record = self._whole_record(key)
        if record is None or self._check(key, record).verdict == "retrain":
            return None
        return record

    def _whole_record(self, key: Key) -> Record | None:
        """Find the finished trial that has all this training's decays, whatever code trained it."""
        record = self.inventory.whole(self.names.get(key, ""))
        if record is None or not set(self.trials[key].decays) <= set(record.trial.decays):
            return None
        return record

    def _check(self, key: Key, work: Record | Checkpoint) -> Check:
        store = self.stores[key.benchmark.dataset]
        if isinstance(work, Record):
            return self.code_checks.of_record(work, store)
        return self.code_checks.of_checkpoint(self.trials[key], work, store)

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
            progress.epoch = checkpoint.epoch if self._check(key, checkpoint).verdict in ("same", "keep") else 0
        return progress

    def pending(self) -> list[Key]:
        return [key for key in self.plan.trainings if not self.record(key)]

    def scores(self, cell: Cell) -> Scores:
        name = self.names[cell.key]
        file = self.records[name].trial.scores_file(cell.recipe.train.ema)
        return Scores.load(TrialFolder(self.output, name).finished / file)

    def old_code_checks(self) -> list[tuple[str, Check]]:
        """List the trials and searches from code that is not known to compute the same as today's.

        They are those that the study uses, or may use once its hard classes are known.
        """
        found = []
        for key in self.plan.trainings:
            if key not in self.trials:
                found += [(record.trial.name, self._check(key, record)) for record in self._possible_records(key)]
                continue
            name = self.names[key]
            if record := self._whole_record(key):
                found.append((name, self._check(key, record)))
            if name in self.inventory.latest_checkpoints and not self.record(key):
                found.append((name, self._check(key, self.inventory.latest_checkpoints[name])))
        for contest in self.contests.values():
            found += [(contest.label, check) for check in contest.old_code_checks]
        return [(name, check) for name, check in found if check.verdict != "same"]

    def _possible_records(self, key: Key) -> list[Record]:
        """List the finished trials that a training may turn out to be, while its name is not yet known."""
        if key.benchmark.dataset not in self.stores:
            return []
        fingerprint = self.stores[key.benchmark.dataset].manifest.fingerprint
        return self._earlier_records.get((key.recipe, fingerprint), [])

    @functools.cached_property
    def _earlier_records(self) -> dict[tuple[str, str], list[Record]]:
        """The finished trials by their recipe's identity and their data's fingerprint."""
        grouped: dict[tuple[str, str], list[Record]] = {}
        for record in self.records.values():
            grouped.setdefault((recipe_identity(record.trial.recipe), record.trial.fingerprint), []).append(record)
        return grouped

    def from_old_code(self) -> list[str]:
        return sorted({name for name, _ in self.old_code_checks()})

    def kept_trials(self) -> list[str]:
        """Name the finished trials in use whose code may compute something else than today's."""
        kept = set()
        for key, name in self.names.items():
            record = self.record(key)
            if record and self._check(key, record).verdict != "same":
                kept.add(name)
        return sorted(kept)

    def outdated_trials(self) -> dict[str, str]:
        """Name the finished trials that the user wants trained again, each with the hash of the code that did it."""
        outdated = {}
        for key, name in self.names.items():
            record = self._whole_record(key)
            if record and self._check(key, record).verdict == "retrain":
                outdated[name] = record.code
        return outdated

    def save_code_checks(self) -> None:
        """Remember the probes' outcomes and the user's answer. The caller must be the output's only writer."""
        self.code_checks.save()
        for contest in self.contests.values():
            contest.code_checks.save()
