"""The cache's folder: what is deleted from it, and how its graphs are checked and run."""

import os

import numpy as np
import pytest
from conftest import make

from captioner.onnx.cache import Graphs
from captioner.onnx.writer import Writer, floats

HASH = "0123456789ab"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path))
    return tmp_path


def thirds(factor=2.0):
    """Graphs that slice as attention does, which ONNX Runtime fuses into one node for each."""
    writer, x = Writer(), "in_0"
    for _ in range(2):
        slices = [writer.node("Slice", [x, [i], [i + 1], [0]]) for i in range(3)]
        x = writer.node("Concat", slices[::-1], axis=0)
    writer.node("Mul", [x, np.float32(factor)], "out")
    return writer.finished({"in_0": (np.float32, [3])}, floats(out=1))


def graphs():
    return Graphs(f"toy-{HASH}", lambda: {"toy.onnx": thirds().SerializeToString()})


def test_pruning_deletes_only_what_we_made(cli, root):
    engine = graphs().ready().relative_to(root)
    ours = [f"features/net-{HASH}/{name}" for name in ("keys", "rows", "lock", "part-0-of-1.lock")]
    ours += [f"words/net-{HASH}-v1.db", f"fast/resnet50-{HASH}-01234567-v1.onnx"]
    theirs = ["engines/resnet50.onnx", f"engines/resnet50-{HASH}/model.onnx", f"{engine}/notes.txt"]
    theirs += ["features/mine/rows", "words/list.txt", "fast/resnet50.onnx", "elsewhere/rows"]
    make(root, dict.fromkeys(ours + theirs, "text"))
    (link := root / f"features/link-{HASH}").symlink_to(root / "elsewhere")
    status, lines, _ = cli("cache", "--prune")
    left = {root / name for name in theirs}
    assert {path for path in root.rglob("*") if path.is_file()} - {link / "rows"} == left
    assert (status, len(lines), link.is_symlink()) == (0, 5, True)
    assert cli("cache", "--prune", "words/list.txt")[0] == 2


def test_a_graph_that_decays_with_no_change_of_size_or_time_is_built_again(root):
    before = (path := graphs().ready() / "toy.onnx").stat()
    path.write_bytes(thirds(5.0).SerializeToString())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert graphs()["toy"](np.ones(3, np.float32))[0].tolist() == [2, 2, 2]


def test_each_node_has_a_name_of_its_own_as_onnx_runtime_1_20_needs():
    nodes = thirds().graph.node
    assert len({node.name for node in nodes}) == len(nodes)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs an affinity mask")
@pytest.mark.parametrize(("asked", "threads"), [("", 1), ("3", 3)])
def test_a_session_keeps_to_the_cores_that_it_may_use(root, monkeypatch, asked, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert graphs()["toy"].inner.get_session_options().intra_op_num_threads == threads
