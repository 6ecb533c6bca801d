"""What the benchmarks share. A figure is the median of rounds in which the rivals take turns."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import numpy as np
import onnxruntime
import torch

from captioner.devices import has_bfloat16
from captioner.onnx.writer import Writer

Job = Callable[[], float]
"""Does some work, and returns how much."""


def race(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Each job's work a second. Taking turns spreads the machine's moods over all of them."""
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            began = time.perf_counter()
            rates[name].append(job() / (time.perf_counter() - began))
    for name, seen in rates.items():
        print(f"{name:<36}{median(seen):9.2f}   ({min(seen):.2f} to {max(seen):.2f})", flush=True)
    return {name: median(seen) for name, seen in rates.items()}


def matrix_products(dtype: torch.dtype, device: torch.device, times: int = 10) -> Job:
    """GFLOPS in large square products: the most that this processor gives torch."""
    side = 2048 if device.type == "cpu" else 8192
    square = torch.randn(side, side).to(device, dtype)
    (square @ square)[0, 0].item()

    def job() -> float:
        for _ in range(times):
            product = square @ square
        product[0, 0].item()  # waits for a GPU
        return times * 2 * side**3 / 1e9

    return job


def onnx_products(operator: str, given: type, weights: type, result: type) -> Job:
    """The same for ONNX Runtime, whose kernels are its own."""
    side, writer = 2048, Writer()
    product = writer.node(operator, ["x", np.ones((side, side), weights)])
    graph = writer.finished({"x": (given, [side, side])}, {product: (result, [side, side])})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    feed: dict[str, np.ndarray] = {"x": np.ones((side, side), given)}
    return lambda: sum(len(session.run(None, feed)) for _ in range(5)) * 2 * side**3 / 1e9


def peaks() -> dict[str, Job]:
    cpu = torch.device("cpu")
    kinds = [torch.float32, *[torch.bfloat16] * has_bfloat16(cpu)]
    return {str(kind): matrix_products(kind, cpu, 5) for kind in kinds} | {
        "ONNX Runtime, float32": onnx_products("MatMul", np.float32, np.float32, np.float32),
        "ONNX Runtime, int8": onnx_products("MatMulInteger", np.uint8, np.int8, np.int32),
    }
