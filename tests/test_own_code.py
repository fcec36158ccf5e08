"""Which of a user's files count as their network's code."""

import sys
from pathlib import Path

import pytest

from harness import inference
from harness.config import Model
from harness.errors import HarnessError
from harness.own_code import network_sources, read_code
from harness.training.probe import probe_training
from tests.helpers import OWN_NETWORK, launch_json, recipe, write_study

SCALED_NETWORK = OWN_NETWORK.replace("clips.mean", "(SCALE * clips).mean") + "from own_scale import SCALE\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which would outlast an edit within the same second
    yield
    forget_imports()


def forget_imports():
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("import own_parts", "own_parts.py"),
        ("def late():\n    from own_parts import x", "own_parts.py"),
        ("import own_between", "own_parts.py"),
        ("from own_package import inner", "own_package/inner.py"),
        ("import own_package.inner", "own_package/__init__.py"),
        ("from own_package.inner import *", "own_package/sibling.py"),
        ("from own_folder.inner import x", "own_folder/inner.py"),
        ("import importlib\nimportlib.import_module('own_parts')", "own_parts.py"),
        ("GRAPH = 'own_folder.inner.Graph'", "own_folder/inner.py"),
        ("import sys\nsys.path.append('lib')\nimport own_hidden", "lib/own_hidden.py"),
    ],
)
def test_an_edit_counts_in_what_is_imported_and_nowhere_else(line, file):
    write(
        {
            "own_net.py": f"import json, numpy, harness.config\nLOG = 'own_script.log'\n{line}\n",
            "own_between.py": "import own_net, own_parts\n",
            "own_package/inner.py": "from . import sibling\n",
        }
    )
    unused = ["own_script.py", "own_package/unused.py"]
    usable = ["own_parts.py", "own_package/__init__.py", "own_package/sibling.py", "own_folder/inner.py"]
    write(dict.fromkeys([*unused, *usable, "lib/own_hidden.py"], "x = 1\n"))
    model = Model(name="own_net:Net")
    before = read_code(model)

    write(dict.fromkeys(unused, "x = 2\n") | {file: Path(file).read_text() + "# a comment\n"})
    assert read_code(model) == before
    write({file: Path(file).read_text() + "x = 2\n"})
    assert read_code(model) != before


def test_a_cluster_gets_the_modules_that_the_code_and_the_options_name(tmp_path):
    write({"own_net.py": "import own_parts, numpy\n", "own_parts.py": "", "own_graphs/ntu.py": "", "own_script.py": ""})
    model = Model(name="own_net:Net", options={"graph": "own_graphs.ntu.Graph"})
    assert network_sources(model) == {tmp_path / name for name in ("own_net.py", "own_parts.py", "own_graphs")}


def test_a_mistake_in_an_imported_module_is_named():
    write({"own_net.py": "import own_parts\n", "own_parts.py": "x = 1\ndef (\n"})
    with pytest.raises(HarnessError, match=r"own_parts\.py, line 2"):
        read_code(Model(name="own_net:Net"))


def test_an_edited_import_trains_anew_and_refuses_the_old_model(tmp_path, store):
    write({"own_net.py": SCALED_NETWORK, "own_scale.py": "SCALE = 1\n"})
    study = write_study(tmp_path, store)
    [result] = launch_json(study, "model.name=own_net:Net")["results"]

    def load_after(edit):
        write({"own_scale.py": edit})
        forget_imports()
        return inference.load(tmp_path / "out" / result["weights"], network="own_net:Net")

    assert load_after("SCALE = 1\nUNUSED = 2\n").classes == store.manifest.classes
    with pytest.raises(HarnessError, match="own_net:Net or of a module that it imports has changed"):
        load_after("SCALE = -1\n")
    assert launch_json(study, "model.name=own_net:Net")["trained"] == 1
    write({"own_scale.py": "SCALE = 1\n"})
    assert launch_json(study, "model.name=own_net:Net")["trained"] == 0


def test_a_network_that_works_only_in_float32_has_a_probe_too(store):
    write({"own_net.py": OWN_NETWORK.replace("clips.mean", "clips.float().mean")})
    assert "optimiser step" in probe_training(recipe({"model.name": "own_net:Net"}), store.task()).steps
