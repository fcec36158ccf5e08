import numpy as np
import torch

from harness.data.batches import Batches
from tests.helpers import clips_of, decoded, recipe

CPU = torch.device("cpu")


def epoch(store, number, rows=70, weights=None, **changes):
    settings = recipe({"train.batch_size": 16, "train.accumulate": 2} | {f"train.{k}": v for k, v in changes.items()})
    return list(Batches(decoded(store), settings, CPU).groups(np.arange(rows), weights, number))


def sizes(groups):
    return [[len(batch.labels) for batch in group] for group in groups]


def test_a_short_last_group_is_left_out_unless_it_is_the_only_one(store):
    assert sizes(epoch(store, 1)) == [[16, 16], [16, 16]]
    assert sizes(epoch(store, 1, rows=19)) == [[16, 3]]


def test_batches_follow_from_seed_and_epoch(store):
    first, again, later, reseeded = (epoch(store, n, seed=s)[1][0].clips for n, s in [(1, 0), (1, 0), (2, 0), (1, 1)])
    assert torch.equal(first, again)
    assert not torch.equal(first, later)
    assert not torch.equal(first, reseeded)


def test_the_sampler_draws_by_weight(store):
    weights = np.where(store.column("label") < 4, 1.3, 1.0)
    groups = [group for number in range(30) for group in epoch(store, number, 144, weights, batch_size=72)]
    drawn = torch.cat([batch.labels for group in groups for batch in group])
    assert abs((drawn < 4).float().mean() - 1.3 / 2.3) < 0.02


def test_a_batch_holds_its_own_clips(store):
    rows, clips = np.array([143, 0, 20]), list(clips_of(store).values())
    batch = Batches(decoded(store), recipe({"data.stream": "joint"}), CPU).load(rows)
    assert batch.present.tolist() == [0, 1, 2, 4, 5]
    for x, row in zip(batch.clips, rows, strict=True):
        last_frame = x[: len(clips[row]), :, -1].transpose(1, 2)
        np.testing.assert_allclose(last_frame, clips[row][:, -1] - clips[row][0, 0, 2], atol=1e-6)
