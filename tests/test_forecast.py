"""What a run says that it will need. A clock that only the work moves makes the times exact."""

import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from captioner.datasets import feature_cache, progress
from captioner.encoders.base import Encoder
from captioner.training import forecast, trainer
from captioner.training.trainer import Trainer


def figures(errors):
    """The one forecast's bytes of disk, and its times in seconds."""
    (line,) = [line for line in errors if "needs about" in line]
    size, prefix = re.search(r"([\d.]+)([kM])B of disk", line).groups()
    units = {"s": 1, "min": 60, "h": 3600}
    times = [float(n) * units[unit] for n, unit in re.findall(r"([\d.]+) (s|min|h)\b", line)]
    return float(size) * {"k": 1e3, "M": 1e6}[prefix], times


def test_a_forecast_comes_true_and_changes_nothing(cli, toy_call, tmp_path, monkeypatch):
    call = [*toy_call, "--limit", 24, "--epochs", 2, "--resume", "--out"]
    monkeypatch.setenv("CAPTIONER_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setattr(feature_cache, "COMMIT_EVERY", 4)
    spent = {"forward": 0.0, "step": 0.0, "predict": 0.0}
    clock = SimpleNamespace(perf_counter=lambda: sum(spent.values()))
    for module in (feature_cache, forecast):
        monkeypatch.setattr(module, "time", clock)

    def charge(owner, name, seconds):
        def slow(self, *args, work=getattr(owner, name)):  # noqa: B008
            spent[name] += seconds(*args)
            return work(self, *args)

        monkeypatch.setattr(owner, name, slow)

    warming = iter([0, 9])  # the first call only finds the features' shape
    charge(Encoder, "forward", lambda pixels: len(pixels) + next(warming, 0))
    charge(Trainer, "step", lambda batch, _: len(batch.captions.targets) / 10)
    charge(Trainer, "predict", lambda _, items: len(items))
    tell, before = forecast.Forecast.tell, {}

    def told(*args):
        tell(*args)
        before.update(before or spent)

    monkeypatch.setattr(forecast.Forecast, "tell", told)
    disk, (whole, encoding, epoch) = figures(cli(*call, tmp_path / "told")[2])
    after = {name: spent[name] - before[name] for name in spent}
    assert (before["forward"], encoding) == (1 + 9 + 2 * 4, after["forward"])
    assert epoch == pytest.approx((after["step"] + after["predict"]) / 2, rel=0.03)
    assert whole == pytest.approx(sum(after.values()), rel=0.2)  # it is given in minutes
    state = tmp_path / "told/state.safetensors"
    written = [state, *(tmp_path / "told").iterdir(), *cache.rglob("rows")]  # a state is replaced
    assert disk == pytest.approx(sum(path.stat().st_size for path in written), rel=0.2)

    weights = load_file(shutil.copy(state, tmp_path))
    errors = cli(*call, tmp_path / "told", "--epochs", 3)[2]
    assert figures(errors)[1] == [pytest.approx(epoch, rel=0.03)] * 2
    assert any(re.fullmatch("the rest of this run .* for a whole epoch", line) for line in errors)

    monkeypatch.setattr(forecast.Forecast, "tell", lambda *_: None)
    cli(*call, tmp_path / "untold")
    untold = load_file(tmp_path / "untold/state.safetensors")
    torch.testing.assert_close(weights, untold, rtol=0, atol=0)


def test_a_run_that_its_disk_cannot_hold_is_refused(cli, toy_call, tmp_path, monkeypatch):
    usage = shutil.disk_usage(".")
    full = {tmp_path: usage._replace(free=1000)}
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full.get(folder, usage))
    monkeypatch.delattr(trainer.Trainer, "fit")
    status, _, errors = cli(*toy_call, "--limit", 9, "--out", tmp_path)
    assert (status, "1.00kB are free; choose an --out" in errors[-1]) == (1, True)
    assert not [*tmp_path.glob("*.safetensors")]


@pytest.mark.parametrize(("every", "said"), [(1e-9, ["1", "2"]), (60, [])])
def test_only_long_work_reports_to_a_log_file(every, said, monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "LINE_EVERY", every)
    monkeypatch.setattr(progress.log, "info", lambda text, *args: lines.append(text % args))
    assert [*progress.tracked("ab", "encoding", 2)] == ["a", "b"]
    assert [re.match(r"encoding: (\d) of 2, \S+ left$", line)[1] for line in lines] == said
