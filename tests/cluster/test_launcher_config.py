"""cluster.yaml, offline. Nothing here starts Ray or contacts AWS."""

import copy
import json
import re
import tomllib
from importlib.resources import files

import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from harness.tune.cluster import offered
from tests.helpers import CONFIGS

ROOT = CONFIGS.parent
WRITTEN = yaml.safe_load((ROOT / "cluster.yaml").read_text())
STACK = yaml.safe_load((ROOT / "cluster.stack.yaml").read_text())["Resources"]
CONFIG = prepare_config(copy.deepcopy(WRITTEN))  # with Ray's defaults, as `ray up` sees it
HEAD, GPU = (CONFIG["available_node_types"][name] for name in ("head", "gpu"))


def properties(kind):
    return [resource["Properties"] for resource in STACK.values() if resource["Type"] == kind]


def test_ray_accepts_it_and_knows_every_provider_key():
    validate_config(CONFIG)
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    assert set(WRITTEN["provider"]) <= set(schema["properties"]["provider"]["properties"])
    assert all((ROOT / source).is_file() for source in CONFIG["file_mounts"].values())


@pytest.mark.parametrize("node", [HEAD, GPU], ids=["head", "gpu"])
def test_ec2_accepts_each_node(node):
    """Ray itself passes typos on."""
    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
    assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_the_head_is_on_demand_and_trials_go_to_spot_gpus_that_scale_from_none():
    assert "InstanceMarketOptions" not in HEAD["node_config"]
    assert (GPU["node_config"]["InstanceMarketOptions"], GPU["min_workers"]) == ({"MarketType": "spot"}, 0)
    assert offered(CONFIG) == [{"CPU": 0}] + [{"CPU": 8, "GPU": 1}] * 8
    assert CONFIG["provider"]["cache_stopped_nodes"] is False


def test_every_node_gets_the_same_pinned_versions_which_the_project_admits():
    assert CONFIG["head_setup_commands"] == CONFIG["worker_setup_commands"] == WRITTEN["setup_commands"]
    commands = " ".join(WRITTEN["setup_commands"])
    assert re.search(r"uv/\d+\.\d+\.\d+/.*--python .*/\.python-version.*--exclude-newer \d{4}-", commands)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    admitted = {requirement.name: requirement.specifier for requirement in map(Requirement, project["dependencies"])}
    pins = dict(re.findall(r"(\w+)==([\d.]+)", commands))
    assert [name for name, version in pins.items() if version in admitted[name]] == ["ray", "torch"]
    assert set(re.findall(r"--extra (\w+)", commands)) <= set(project["optional-dependencies"])


@pytest.mark.parametrize("commands", ["head_start_ray_commands", "worker_start_ray_commands"])
def test_ray_starts_without_the_cudnn_of_the_image(commands):
    assert re.match(r"unset LD_LIBRARY_PATH;.* ray start", CONFIG[commands][-1])


def test_nothing_is_open_to_the_world():
    assert CONFIG["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", " ".join(CONFIG["head_start_ray_commands"])) == ["127.0.0.1"]
    assert HEAD["node_config"]["SecurityGroupIds"] == GPU["node_config"]["SecurityGroupIds"] != []
    [group], [between] = properties("AWS::EC2::SecurityGroup"), properties("AWS::EC2::SecurityGroupIngress")
    assert [(rule["ToPort"], rule["CidrIp"]) for rule in group["SecurityGroupIngress"]] == [(22, {"Ref": "SshFrom"})]
    assert between["SourceSecurityGroupId"] == between["GroupId"]
    allowed = yaml.safe_load((ROOT / "cluster.stack.yaml").read_text())["Parameters"]["SshFrom"]["AllowedPattern"]
    assert [bool(re.fullmatch(allowed, given)) for given in ("203.0.113.7/32", "0.0.0.0/0")] == [True, False]


@pytest.mark.parametrize("node", [HEAD, GPU], ids=["head", "gpu"])
def test_each_node_may_write_to_the_bucket(node):
    name = node["node_config"]["IamInstanceProfile"]["Name"]
    [profile] = (found for found in properties("AWS::IAM::InstanceProfile") if found["InstanceProfileName"] == name)
    assert {"Ref": "UseBucket"} in STACK[profile["Roles"][0]["Ref"]]["Properties"]["ManagedPolicyArns"]
    [statement] = STACK["UseBucket"]["Properties"]["PolicyDocument"]["Statement"]
    assert {"s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"} <= set(statement["Action"])
