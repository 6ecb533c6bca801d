"""The processes that `torchrun` starts. A lone process is a world of one; that costs nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")

TIMEOUT = timedelta(hours=12)  # a rank may wait while another encodes its photos


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The first rank alone writes the run's files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of the items, which may be empty."""
        return items[self.rank :: self.size]

    def gather(self, results: Sequence[T]) -> list[T]:
        """Undo `share`: every rank gets all the results, in the items' order."""
        if self.size == 1:
            return list(results)
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, results)
        return [shares[i % self.size][i // self.size] for i in range(sum(map(len, shares)))]

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def averaging(self, module: nn.Module, some_idle: bool = False) -> nn.Module:
        """The module, with its gradients averaged over the ranks.

        `some_idle` says that a batch may leave some weights unused.
        """
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=some_idle)


ALONE = World()


@contextmanager
def joined(device: torch.device) -> Iterator[tuple[World, torch.device]]:
    """Join the world that torchrun describes in the environment. Each rank takes its own GPU."""
    if not distributed.is_available() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE, device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none
    distributed.init_process_group("nccl" if nccl else "gloo", timeout=TIMEOUT)
    try:
        yield World(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        distributed.destroy_process_group()
