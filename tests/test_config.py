import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from captioner.config import Config
from captioner.errors import UsageError
from captioner.formats.recipe import as_recipe, load_recipe
from captioner.model.annotators import PhotoAnnotator
from captioner.model.steps import make_decoder


def test_text_takes_the_settings_type():
    config = Config().updated({"train.lr": ".0001", "train.clip": 2, "model.query_word": "False"})
    assert (config.train.lr, config.train.clip, config.model.query_word) == (1e-4, 2.0, False)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("dropout", "0.1", "did you mean model.dropout"),
        ("train.epoch", "3", "did you mean train.epochs"),
        ("train.epochs", "2.5", "whole number"),
        ("train.epochs", True, "whole number"),
        ("train.lr", "nan", "must be a number"),
        ("search.beam_size", 0, "from 1 to 100"),
        ("model.cell", "rnn", "model.cell must be one of auto, lstm, gru, not 'rnn'"),
        ("model.dropout", -1, "from 0 to 0.95, not -1"),
        ("train.epochs", "0", "at least 1"),
        ("data.mirror", "perhaps", "true or false"),
        ("data.source", 3, "must be text"),
    ],
)
def test_a_wrong_setting_says_what_is_allowed(key, value, message):
    with pytest.raises(UsageError, match=message):
        Config().updated({key: value})


@given(st.sampled_from(list(Config().settings())), st.text() | st.integers() | st.floats())
@example("data.source", "\x7f")  # JSON leaves it bare, and TOML may not
def test_any_value_is_refused_or_survives_the_trip_through_a_recipe(tmp_path_factory, key, value):
    try:
        config = Config().updated({key: value})
    except UsageError:
        return
    path = tmp_path_factory.getbasetemp() / "recipe.toml"
    path.write_text(as_recipe(config), encoding="utf-8")
    assert load_recipe(path) == config


def test_the_named_recipes():
    assert load_recipe("default") == Config()
    paper = load_recipe("paper")
    assert (paper.encoder.name, paper.loss.estimator) == ("vgg19", "reinforce")


def test_the_papers_lstm_is_1800_wide_and_reads_vggs_512_channels():
    config = load_recipe("paper").model
    with torch.device("meta"):
        cell = make_decoder(config, PhotoAnnotator(config, 512), 10).cell
    assert cell.from_step.weight.shape == (4 * 1800, 512 + 1800)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train", "line 1|end of document"),
        ("epochs = 3", "train.epochs"),
        ("version = 2", "newer"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep list"),
        pytest.param(
            "[train.lr" + ".a" * 5000 + "]", "must be a number|nested|parts", id="deep table"
        ),
        pytest.param("train.seed = " + "9" * 5000, "digits", id="long number"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=rf"mine\.toml: .*({message})"):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "mac-roman"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_recipe_as_editors_save_it(tmp_path, encoding, end):
    text = "# Größe, für den café\n[train]\nepochs = 3\n".replace("\n", end)
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    assert load_recipe(tmp_path / "mine.toml").train.epochs == 3


def test_a_fault_that_an_editor_hides_is_shown(tmp_path):
    (tmp_path / "mine.toml").write_bytes("[train]\nepochs =\xa03\n".encode())
    with pytest.raises(UsageError, match=r"not valid TOML: .*line 2.*'epochs =\\xa03'"):
        load_recipe(tmp_path / "mine.toml")
