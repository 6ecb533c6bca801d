"""What a training step asks of an accelerator, counted on a CPU."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import generalized_box_iou_loss

from captioner.datasets.readers.layouts import read_datasets
from captioner.formats.checkpoint import Checkpoint
from captioner.training.corpus import Setup
from captioner.training.losses import grounder_loss, overlap_loss
from captioner.training.photo_corpus import photo_corpus
from captioner.training.run import Run
from captioner.training.trainer import Trainer

CPU = torch.device("cpu")


class Waits(TorchDispatchMode):
    """Counts each time that the host needs a tensor's value, or a size that depends on one."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.seen = []
        for name in ("tolist", "numpy"):  # these two bypass the dispatcher
            monkeypatch.setattr(torch.Tensor, name, self.counted(name))

    def counted(self, name):
        plain = getattr(torch.Tensor, name)
        return lambda *args, **options: self.seen.append(name) or plain(*args, **options)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
        if function.__name__ == "index.Tensor":  # only a mask's result has an unknown size
            waits = any(own is not None and own.dtype == torch.bool for own in args[1])
        self.seen += [function.__name__] * bool(waits)
        return function(*args, **kwargs or {})


@pytest.fixture
def trainer(toy_run, toy_data, toy_boxes, tmp_path):
    config = Checkpoint.load(toy_run).config
    corpus = photo_corpus(
        read_datasets([toy_data], limit=config.data.limit),
        Setup([toy_data], config, boxes=[toy_boxes]),
    )

    def make(**settings):
        origin = replace(corpus.origin, config=config.updated(settings))
        return Trainer(Run(tmp_path), replace(corpus, origin=origin), CPU)

    return make


@pytest.mark.parametrize("attention", ["soft", "hard", "luong-local-p"])
def test_a_step_never_waits_for_the_device(trainer, attention, monkeypatch):
    own = trainer(**{"model.attention": attention})
    batches = [own.load(examples) for examples in own.batches()[:2]]
    with Waits(monkeypatch) as waits:
        figures = [own.step(batch, 0.5) for batch in batches]
        assert waits.seen == []
        figures[0]["nll"].item(), figures[1]["nll"].tolist()
    assert len(waits.seen) == 2


def test_the_grounders_loss_never_waits_and_measures_boxes_as_torchvision_does(monkeypatch):
    torch.manual_seed(0)
    found, true = torch.rand(2, 5, 9, 2, 2).sort(3).values.flatten(3)
    cells, asked = torch.rand(5, 9, 4), torch.ones(5, 9)
    answer = SimpleNamespace(logits=cells, log_likelihood=cells, boxes=found.requires_grad_())
    quiz = SimpleNamespace(covers=cells.round(), boxes=true, asked=asked)
    with Waits(monkeypatch) as waits:
        grounder_loss(answer, quiz).sum().backward()
    assert waits.seen == []
    torch.testing.assert_close(overlap_loss(found, true), generalized_box_iou_loss(found, true))


def test_a_compiled_step_is_one_graph_that_serves_every_batch_of_its_shape(trainer, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, mode, **rest: compile(f, backend=backend, fullgraph=True, **rest),
    )
    still = {f"model.{kind}dropout": 0 for kind in ("", "channel_", "word_")}
    plain, compiled = (trainer(**still, **{"train.compile": on}) for on in (False, True))
    for examples in plain.batches()[:4]:
        expected, found = (own.step(own.load(examples), 0.1) for own in (plain, compiled))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert len(graphs) == 1
