"""`python -m tests.crash_points FOLDER`: launches killed before each of their file operations, and then continued.

It runs in a process of its own, which forks for each launch so that torch is loaded only once.
"""

import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from tests.helpers import curves, launch, weights, write_study

# The cheapest network will do, since the files are the subject.
ARGUMENTS = ("model.name=p_lstm", "train.epochs=3", "resources.cpu=1", "datasets.toy.source=subjects=3")


def launch_and_die(study, before_operation):
    """What it was about to do when it was killed, or None if it finished."""
    operations, told = itertools.count(), study.with_name("operation")
    told.unlink(missing_ok=True)
    if (child := os.fork()) == 0:

        def watch(event, arguments):
            changes = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and "a" in str(arguments[1]))
            if changes and "status.json" not in str(arguments[0]) and next(operations) == before_operation:
                told.write_text(f"{event} {arguments[0]}")
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        os._exit(launch(study, *ARGUMENTS).exit_code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return told.read_text() if code else None


def main(folder):
    os.environ["HARNESS_CACHE"] = str(folder / "out/cache")
    study, output, killed = write_study(folder), folder / "out", []
    assert launch(study, *ARGUMENTS).exit_code == 0
    expected = weights(output)
    for number in itertools.count():
        shutil.rmtree(output)
        if not (operation := launch_and_die(study, number)):
            break
        killed.append(operation)
        again = launch(study, *ARGUMENTS)
        assert again.exit_code == 0, (operation, again.stderr)
        assert weights(output) == expected, operation
        assert not [*output.rglob("*.partial"), *output.glob("replaced")], operation
        [run] = (output / "tensorboard").iterdir()
        assert [step for step, _ in curves(run)["train/loss"]] == [1, 2, 3], operation
    print(json.dumps(killed))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
