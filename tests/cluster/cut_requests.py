"""`python -m tests.cluster.cut_requests s3://FOLDER`: replaces a finished trial, cut off at each request in turn."""

import itertools
import sys
from pathlib import Path

from harness.artifacts import Inventory, Record, TrialFolder
from harness.bucket import BucketPath
from harness.config import Recipe
from harness.files import files_in, location, remove_tree, write_text
from harness.trial import Trial

RECIPE = Recipe.model_validate({"data": {"dataset": "toy", "split": "xsub"}})
TRIAL = Trial(recipe=RECIPE, decays=(0,), store=Path(), fingerprint="0")


def publish(output, mark, requests=None):
    """Every file of the trial holds `mark`. Returns whether that many requests were enough."""
    folder, ask, made = TrialFolder(output, TRIAL.name), BucketPath._ask, itertools.count()
    remove_tree(folder.results)
    for name in TRIAL.result_files():
        write_text(folder.results / name, mark)
    BucketPath._ask = lambda self, request: sys.exit() if next(made) == requests else ask(self, request)
    try:
        folder.publish(Record(trial=TRIAL, code=mark, train_clips=1, parameters=1, environment={}, history=[]))
    except SystemExit:
        return False
    finally:
        BucketPath._ask = ask
    return True


def whole_copies(output):
    """The mark of each folder that calls itself whole, which must be that of all its files."""
    folders = [(output / name).parent for name in files_in(output) if name.endswith("trial.json")]
    marks = [Record.model_validate_json((folder / "trial.json").read_bytes()).code for folder in folders]
    for folder, mark in zip(folders, marks, strict=True):
        assert {(folder / name).read_bytes().decode() for name in TRIAL.result_files()} == {mark}
    return set(marks)


for cut in itertools.count():
    output = location(f"{sys.argv[1]}/{cut}")
    publish(output, "old")
    if publish(output, "new", cut):
        print(cut)
        break
    assert "old" in whole_copies(output), cut
    publish(output, "new")
    assert whole_copies(output) == {"old", "new"}, cut
    assert Inventory(output).records[TRIAL.name].code == "new", cut
