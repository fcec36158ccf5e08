"""Fine-tuning, and users' own networks."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file

from harness.models import saved
from harness.study.plan import make_plan
from harness.study.spec import load_study
from tests.helpers import OWN_NETWORK, harness, launch, launch_json, write_study
from tests.own_files import made_up_clips, stored, write_npy

FROZEN = ["train.lr=1e-12", "train.ema=0"]


@pytest.fixture(scope="module")
def start(tmp_path_factory, store):
    study = write_study(tmp_path_factory.mktemp("start"), store)
    [result] = launch_json(study, "model.width=8", "model.name=te_stgcn")["results"]
    return study.parent / "out" / result["weights"]


def tuned(folder, store, *arguments):
    [result] = launch_json(write_study(folder, store), *FROZEN, *arguments)["results"]
    return saved.load(folder / "out" / result["weights"])


def changed_parameters(model, start):
    before = load_file(start)
    return {
        name
        for name, tensor in model.network.named_parameters()
        if name not in before
        or tensor.shape != before[name].shape
        or not torch.allclose(tensor, before[name], atol=1e-6)
    }


def test_the_same_classes_keep_the_head(start, store, tmp_path):
    model = tuned(tmp_path, store, f"model.init={start}", "model.width=null")
    assert (model.recipe.model.name, model.recipe.model.width, changed_parameters(model, start)) == (
        "te_stgcn",
        8,
        set(),
    )


def test_as_many_other_classes_get_a_new_head(start, tmp_path):
    store = stored("npy", write_npy(tmp_path / "raw", made_up_clips(16), lambda number: f"c{number % 8}"), layout="sbu")
    model = tuned(tmp_path, store, f"model.init={start.parent}", "model.width=8", "data.split=default")
    assert changed_parameters(model, start) == {"head.weight", "head.bias"}


def test_one_graph_over_all_people_is_inherited(store, tmp_path):
    [first] = launch_json(write_study(tmp_path, store), "model.people=together")["results"]
    start = tmp_path / "out" / first["weights"]
    model = tuned(tmp_path / "next", store, f"model.init={start}")
    assert (model.recipe.model.people, changed_parameters(model, start)) == ("together", set())


def test_a_start_counts_by_its_content(start, store, tmp_path):
    study = write_study(tmp_path, store)
    launch_json(study, f"model.init={start}", "model.width=8")
    assert launch_json(study, f"model.init={shutil.copy(start, tmp_path)}", "model.width=8")["trained"] == 0
    assert launch_json(study, "model.name=te_stgcn", "model.width=8")["trained"] == 1


def test_a_search_counts_its_start_by_content_too(start, store, tmp_path):
    study = write_study(tmp_path, store, experiments={"tuned": {"search": {"ranges": {"train.lr": [0.01, 0.02]}}}})
    identities = set()
    for path in (start, shutil.copy(start, tmp_path)):
        [search] = make_plan(load_study(study, [f"model.init={path}", "model.width=8"])).searches
        identities.add(search.identity)
    assert len(identities) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "model.width is 4, and model.init has 8"),
        (["model.width=8", "data.split=xview"], "was trained on 32 of the 48 test clips of xview"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(start, store, tmp_path, arguments, message):
    assert message in launch(write_study(tmp_path, store), f"model.init={start}", *arguments).stderr


def test_a_users_network_trains_and_predicts(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_net", raising=False)
    (tmp_path / "my_net.py").write_text(OWN_NETWORK)
    study, settings = write_study(tmp_path, store), ["model.name=my_net:Net", "model.options={hidden: 5}"]
    [result] = launch_json(study, *settings)["results"]
    assert result["parameters"] == (2 * 3 * 15 + 1) * 5 + (5 + 1) * 8
    assert "add --network my_net:Net" in harness("evaluate", "out", store.folder).stderr
    evaluated = harness("evaluate", "out", store.folder, "--network", "my_net:Net", "--json")
    assert json.loads(evaluated.stdout)["top1"] == result["top1"]
    (tmp_path / "my_net.py").write_text(OWN_NETWORK + "\nNet.changed = True\n")
    assert launch_json(study, *settings, "--dry-run")["pending"] == 1
    assert "no module 'my_nets'" in launch(study, "model.name=my_nets:Net").stderr
