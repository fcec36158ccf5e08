import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.study.document import OUTDATED, merge
from harness.study.plan import make_plan
from harness.study.spec import load_study
from tests.helpers import CONFIGS

MINIMAL = """\
output: out
datasets:
  sbu: {format: sbu, source: données}
recipe:
  data: {dataset: sbu, split: fold1}
  train:
    lr: 1e-4
"""


def load(tmp_path, text, *overrides):
    (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return make_plan(load_study(tmp_path / "study.yaml", overrides)).study


def full_grid(*overrides):
    return make_plan(load_study(CONFIGS / "full_grid.yaml", overrides)).study


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_minimal_study_however_it_is_saved(tmp_path, encoding, newline):
    study = load(tmp_path, MINIMAL.replace("\n", newline).encode(encoding))
    assert (study.recipe.train.lr, study.datasets["sbu"].source) == (1e-4, "données")
    assert len(make_plan(study).trainings) == 1


@pytest.mark.parametrize(
    ("line", "speedups"),
    [("", None), ("gpu_speedups: auto", None), ("gpu_speedups: []", ()), ("gpu_speedups: [kernels]", ("kernels",))],
)
def test_gpu_speedups_are_automatic_unless_they_are_listed(tmp_path, line, speedups):
    assert load(tmp_path, MINIMAL + line).gpu_speedups == speedups


@pytest.mark.parametrize("value", ["AUTO", "none", "false"])
def test_gpu_speedups_name_what_they_take(tmp_path, value):
    with pytest.raises(HarnessError, match="gpu_speedups: should be auto, or a list"):
        load(tmp_path, f"{MINIMAL}gpu_speedups: {value}")


def test_extends_is_relative_to_the_file_and_null_removes(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/a.yaml").write_text(MINIMAL + "variants: {x: {model: {width: 8}}, y: {}}", encoding="utf-8")
    (tmp_path / "base/b.yaml").write_text("extends: a.yaml\nvariants: {x: {model.width: 12}, y: null}")
    study = load(tmp_path, "extends: base/b.yaml\nrecipe: {train: {lr: null, epochs: 3}}")
    assert (study.variants, study.recipe.train.lr, study.recipe.train.epochs) == (
        {"x": {"model.width": 12}},
        0.1,
        3,
    )


def test_shipped_studies_stand_in_only_where_there_is_no_configs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load(tmp_path, "extends: configs/demo.yaml").recipe.model.width == 8
    with pytest.raises(HarnessError, match=r"Did you mean .*demo\.yaml"):
        load(tmp_path, "extends: configs/dmeo.yaml")
    (tmp_path / "configs").mkdir()
    with pytest.raises(HarnessError, match=r"does not exist.*comes with harness is .*demo\.yaml"):
        load(tmp_path, "extends: configs/demo.yaml")


def test_a_note_is_marked_when_its_settings_change(tmp_path):
    (tmp_path / "base.yaml").write_text(MINIMAL + "note: Tuned.", encoding="utf-8")
    longer = "extends: base.yaml\nrecipe: {train: {epochs: 3}}\n"
    assert load(tmp_path, "extends: base.yaml\noutput: other").note == "Tuned."
    assert load(tmp_path, longer).note == OUTDATED + "Tuned."
    assert load(tmp_path, longer + "note: Mine.").note == "Mine."
    assert load_study(tmp_path / "base.yaml", ["datasets.sbu.source=there"]).note == "Tuned."
    assert load_study(tmp_path / "base.yaml", ["train.epochs=3", "model.width=8"]).note == OUTDATED + "Tuned."


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("source=/data/ntu", r"datasets\.NAME\.source=PATH"),
        ("datasets.ntu60=/data/ntu", r"datasets\.NAME\.source=PATH"),
        ("datasets.ntu.source=/data/ntu", "Did you mean 'ntu60'"),
    ],
)
def test_guesses_at_how_to_give_the_datas_folder(override, message):
    with pytest.raises(HarnessError, match=message):
        full_grid(override)


def test_overrides_reach_every_key():
    study = full_grid(
        "recipe.train.lr=5e-2", "train.epochs=7", "output=2027-01-31 #2", "experiments.drop_path=null",
        "experiments.ema.grid.train.ema=[0, 0.9]", "variants.baseline.model.name=ctr_gcn",
        "variants.mja.model.width=8", "resources.gpu=0.5", "hard_classes=paper",
    )  # fmt: skip
    assert (study.recipe.train.lr, study.recipe.train.epochs, str(study.output)) == (0.05, 7, "2027-01-31 #2")
    assert list(study.experiments) == ["streams", "ablation", "ema"]
    assert study.experiments["ema"].grid == {"train.ema": [0, 0.9]}
    assert (study.variants["baseline"]["model.name"], study.variants["mja"]["model.width"]) == ("ctr_gcn", 8)
    assert study.resources.gpu == 0.5
    assert study.hard_classes.classes[1:4] == ("clapping", "reading", "writing")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", r"recipe\.train: unknown key 'epoch'\. Did you mean 'epochs'"),
        ("epochs=3", r"train\.epochs=3"),
        ("hard_classes=[claping]", "Did you mean 'clapping'"),
        ("ouput=x", "Did you mean 'output'"),
        ("train.epochs", "KEY=VALUE"),
        ("train.epochs=many", r"recipe\.train\.epochs: should be a valid integer"),
        ("train.epochs=true", "takes a number"),
        ("train.lr=0,1", r"train\.lr: should be a valid number"),
        ("train.lr=.nan", "finite"),
        ("model.width=30", "multiple of 4"),
        ("data.stream=bones", "'bone'"),
        ("data.split=xset", "no split 'xset'"),
        ("data.dataset=ntu6", "Did you mean 'ntu60'"),
        ("datasets.ntu60.format=ntu", "Did you mean 'ntu60'"),
        ("variants.mja.model.mrc=false", r"variants\.mja: unknown key 'model\.mrc'"),
        ("hard_classes.variant=base", "hard_classes: unknown variant 'base'"),
        ("experiments.emma=null", "no inherited entry"),
        (
            "experiments.ema.grid.train.ema=[0, 1]",
            r"experiments\.ema\.grid: train\.ema: should be less than 1",
        ),
        ("experiments.ema.grid.train.ema=[0, 0]", "twice"),
        ("experiments.ema.grid.train.ema=[]", "empty"),
        ("experiments.ema.grid.train.seeds=[0]", r"Did you mean 'train\.seed'"),
        ("experiments.ema.fuse=true", r"data\.stream"),
        (f"experiments.ema.grid.train.seed={list(range(3000))}", "limit is 10,000"),
        ("resources.gpu=2", r"resources\.gpu: should be less than or equal to 1"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_names_its_key(override, message):
    with pytest.raises(HarnessError, match=message):
        full_grid(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "    lr: 0.1\n", 'line 8: found duplicate key "lr"'),
        (MINIMAL.replace("output: ", "output:\xa0"), "no-break spaces"),
        (MINIMAL + "\tepochs: 3\n", "line 8: .*tab"),
        (MINIMAL + "variants: {x: {model.width: 8, model: {width: 12}}}", "given twice"),
        (MINIMAL.encode("cp1252"), "UTF-8"),
        ("", "keys and values"),
        ("extends: study.yaml", "extends itself"),
        ("extends: nowhere.yaml", "nowhere.yaml.* does not exist"),
        ("output: !!python/object/apply:os.getcwd []", "line 1"),
        (
            "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "100,000",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(HarnessError, match=message) as error:
        load(tmp_path, text)
    assert "study.yaml" in str(error.value)


documents = st.dictionaries(
    st.sampled_from("abc"),
    st.recursive(st.integers(), lambda inner: st.dictionaries(st.sampled_from("abc"), inner)),
)


@given(documents, documents)
def test_merging_twice_is_merging_once(base, changes):
    merged = merge(base, changes)
    assert merge(merged, changes) == merged
    assert merged.keys() == base.keys() | changes.keys()
    assert merge(merged, dict.fromkeys(merged)) == {}
