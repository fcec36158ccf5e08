from PIL import Image

from tests.helpers import harness


def test_show_replaces_its_own_animation_and_no_other_gif(store, tmp_path):
    out = tmp_path / "clip.gif"
    assert harness("show", store.folder, "0", "--out", out).exit_code == 0
    first = out.read_bytes()
    assert harness("show", store.folder, "1", "--out", out).exit_code == 0
    assert out.read_bytes() != first

    Image.new("RGB", (8, 8), "white").save(out)
    theirs = out.read_bytes()
    refused = harness("show", store.folder, "0", "--out", out)
    assert refused.exit_code == 1
    assert "Write somewhere else" in " ".join(refused.stderr.split())
    assert out.read_bytes() == theirs
