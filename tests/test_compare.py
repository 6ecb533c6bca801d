import json
import shutil
from unittest import mock

import numpy as np
import pytest

from captioner.evaluation import photo_set
from captioner.evaluation.metrics.scorer import Scorer, standings


class Mean(Scorer):
    def tally(self, values):
        return np.stack([values, np.ones_like(values)], 1)

    def scores(self, totals):
        return {"mean": totals[0] / totals[1]}


def test_intervals_are_those_of_a_mean_and_differences_are_paired():
    rng = np.random.default_rng(1)
    first = rng.normal(50, 10, 400)
    second = first + rng.normal(0.3, 1, 400)
    _, standing = standings(Mean(), [Mean().tally(first), Mean().tally(second)], "mean")
    for estimate, values in zip(standing, (second, second - first), strict=True):
        reach = 1.96 * values.std() / 20
        expected = values.mean() + np.array([0, -reach, reach])
        assert estimate == pytest.approx(expected, abs=0.15 * reach)


def test_the_table_and_the_figure(cli, toy_call, toy_run, toy_data, tmp_path):
    cli(*toy_call, "--attention", "luong-local-p", "--epochs", 1, "--lr", 0, "--out", tmp_path)
    alone = shutil.copy(tmp_path / "best.safetensors", tmp_path / "alone.safetensors")
    call = ["compare", toy_run, tmp_path, alone, "--data", toy_data]
    status, (_, _, trained, untrained, copy), _ = cli(*call, "--figure", tmp_path / "maps.svg")
    assert (status, trained.count("["), untrained.count("[")) == (0, 2, 4)
    assert (untrained.endswith("1 min"), copy.endswith("unknown")) == (True, True)
    assert all(f">{text}<" in (tmp_path / "maps.svg").read_text() for text in ("soft", "square"))

    scored = ["evaluate", "--data", toy_data, "--checkpoint", toy_run, "--no-meteor", "--json"]
    first, second, _ = json.loads(cli(*call, "--json")[1][0])["runs"]
    assert first["cider"]["score"]["value"] == pytest.approx(
        json.loads(cli(*scored)[1][0])["cider"]
    )
    assert second["cider"]["difference"]["high"] < 0


def test_models_with_the_same_encoder_load_it_once(cli, toy_run, toy_data):
    with mock.patch.object(photo_set, "load_encoder", wraps=photo_set.load_encoder) as load:
        status, _, _ = cli("compare", toy_run, toy_run, "--data", toy_data)
    assert (status, load.call_count) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--figure a.txt", ".png"),
        ("--lengths a.png", "translation"),
        ("--example 999", "from 1 to"),
    ],
)
def test_a_wrong_call_is_refused_before_any_scoring(cli, toy_run, toy_data, flags, message):
    status, out, (error,) = cli("compare", toy_run, "--data", toy_data, *flags.split())
    assert (status, out, message in error) == (2, [], True)
