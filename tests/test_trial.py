from pathlib import Path

import pytest

from harness.config import Recipe
from harness.fingerprints import syntax_fingerprint
from harness.trial import Trial
from tests.helpers import trial


def test_identity_is_stable_across_releases():
    """Users' finished trials are found by this name. A new setting must not change it while at its default."""
    recipe = Recipe.model_validate({"data": {"dataset": "ntu60", "split": "xsub"}}).resolved()
    made = Trial(recipe=recipe, decays=(0,), store=Path(), fingerprint="0", hard_classes=(1,), hard_weight=1.3)
    assert made.name == "ma_stgcn-bone-4778cbbfb7"


def test_identity_ignores_labels_paths_and_decays(store):
    other = trial(store, {"data.dataset": "renamed", "train.ema": 0.5}, evaluate_every=7)
    assert other.model_copy(update={"store": Path("moved")}).name == trial(store).name


@pytest.mark.parametrize(
    "fields",
    [{"changes": {"train.seed": 1}}, {"fingerprint": "x"}, {"hard_classes": (2,)}, {"held_out": (3,)}],
)
def test_identity_follows_what_shapes_the_weights(store, fields):
    assert trial(store, **fields).name != trial(store).name


def test_a_syntax_fingerprint_sees_code_and_not_prose(tmp_path):
    sources = {
        "plain.py": "def f():\n    return 1\n",
        "prose.py": '"""Module."""\n\ndef f( ):\n    """Doc."""\n    return 1  # one\n',
        "other.py": "def f():\n    return 2\n",
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    plain, prose, other = (syntax_fingerprint([tmp_path / name]) for name in sources)
    assert plain == prose != other
