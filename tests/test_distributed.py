"""Two ranks on gloo, over loopback."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from conftest import ROOT, photo_features, tiny_decoder

from captioner.config import LossConfig
from captioner.datasets.batches import Example, collate
from captioner.datasets.feature_cache import ENTRY_BYTES
from captioner.training.distributed import ALONE, World, joined
from captioner.training.losses import Objective
from captioner.words.tokenizers import END, START

BATCH = [
    Example(0, [[START, 3, 4, END], [START, 5, END]], [0.5, 1.5]),
    Example(1, [[START, 5, 5, 4, 3, END]], [1.0]),
    Example(2, [[START, 4, END], [START, 3, END], [START, 3, 5, END]], [1.0, 0.2, 1.8]),
]
CASES = [("soft", 3), ("hard", 3), ("luong-local-p", 2), ("bahdanau", 1)]  # 1 leaves a rank idle


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_do_without_nccl_where_there_is_none_as_on_windows(monkeypatch, has_nccl, backend):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock())
    with mock.patch("captioner.training.distributed.distributed") as library:
        library.is_nccl_available.return_value = has_nccl
        with joined(torch.device("cuda")):
            assert library.init_process_group.call_args.args == (backend,)


class Step(torch.nn.Module):
    def __init__(self, attention, world):
        super().__init__()
        self.decoder = tiny_decoder(attention)
        config = LossConfig(estimator="reinforce", expectation=0.0)
        self.objective = Objective(config, attention == "hard", world)
        for baseline in self.objective.buffers():
            baseline.fill_(-2.0)

    def forward(self, batch):
        return self.objective(self.decoder, batch)


def results(world):
    """The gradient, the baseline and the logged figures after one batch of each case."""
    found = {}
    for attention, size in CASES:
        step = Step(attention, world)
        features, own = photo_features(3, 9), list(world.share(BATCH[:size]))
        examples = own or BATCH[:1]
        averaged = world.averaging(step)
        with pytest.MonkeyPatch.context() as patch:  # the same draws, whichever rank has the row
            patch.setattr(torch.Tensor, "exponential_", lambda blank: blank.fill_(1))
            inputs = features[[example.item for example in examples]]
            loss, parts = averaged(collate(examples, inputs, counts=bool(own)))
        loss.backward()
        gradient = torch.cat([parameter.grad.flatten() for parameter in step.parameters()])
        found[attention] = [
            *gradient.tolist(),
            *map(float, step.objective.buffers()),
            *map(float, parts.values()),
        ]
    found["gathered"] = world.gather([2 * item for item in world.share(range(5))])
    return found


def torchrun(*args):
    call = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    call += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run([*call, *map(str, args)], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done


def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    torchrun(__file__, tmp_path)
    expected = results(ALONE)
    for rank in range(2):
        found = json.loads((tmp_path / str(rank)).read_text())
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_two_ranks_train_one_run_and_one_process_resumes_it(cli, toy_call, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path / "cache"))
    call = [*toy_call, "--attention", "hard", "--out", tmp_path / "run"]
    done = torchrun("-m", "captioner", *call, "--epochs", 4)
    (result,) = done.stdout.splitlines()
    assert "BLEU-4 100.0" in result
    assert done.stderr.count("epoch 4:") == 1
    (folder,) = (tmp_path / "cache/features").iterdir()
    photos = sum(map(int, done.stderr.split(" to validate on")[0].split("\n")[-1].split()[::5]))
    assert (folder / "keys").stat().st_size == ENTRY_BYTES * photos  # each was encoded by one rank

    assert cli(*call, "--epochs", 5, "--resume")[0] == 0
    assert len((tmp_path / "run/metrics.jsonl").read_text().splitlines()) == 5


def test_shares_cover_the_items_once():
    shares = [World(rank, 3).share(range(4)) for rank in range(3)]
    assert sorted(item for share in shares for item in share) == [0, 1, 2, 3]


if __name__ == "__main__":
    with (
        joined(torch.device("cpu")) as (world, _),
        open(f"{sys.argv[1]}/{world.rank}", "w") as file,
    ):
        json.dump(results(world), file)
