"""Ray's real autoscaler, with its provider that starts nodes as processes on the head's host."""

import json

from tests.cluster.lab import SHARED
from tests.cluster.studies import STUDY, status, write_study
from tests.helpers import weights

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # as that provider expects
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
CONFIG = {
    "cluster_name": "lab",
    "max_workers": 2,
    "provider": {"type": "external", "module": PROVIDER, "head_node_id": HEAD_ID, "launch_multiple": True}
    | dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 80 * 2**20},
            "node_config": {},
            "max_workers": 2,
        },
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
} | {f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")}
VARIABLES = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "HARNESS_FAKE_GPUS": "1",
}


def test_auto_asks_for_the_gpus_on_offer_and_not_for_the_cores_of_the_head(lab):
    expected = write_study(lab, seeds=2, epochs=2)
    (lab.folder / "head").mkdir()
    (lab.folder / "head/ray_bootstrap_config.yaml").write_text(json.dumps(CONFIG))
    options = ["--num-cpus=2", "--include-dashboard=false", "--autoscaling-config=~/ray_bootstrap_config.yaml"]
    head = lab.head(*options, **VARIABLES)
    launched = head.launch(STUDY, f"output={SHARED / 'out'}", "resources=auto", "--address=auto").wait(seconds=120)
    assert "2 suitable nodes, with 2 cores and 2 GPUs" in launched.stderr
    assert [trial["where"] for trial in status(head, SHARED / "out")["trials"]] == ["head GPU 0"] * 2
    assert weights(lab.shared / "out") == expected
