import numpy as np
import pytest
from conftest import square_photo

from captioner import Caption, Captioner, CaptionerError


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run)


def test_a_path_bytes_and_an_image_give_the_same_result(model, tmp_path):
    photo, path = square_photo("red", 0), tmp_path / "red.png"
    photo.save(path)
    results = [model.caption(source) for source in (photo, path, str(path), path.read_bytes())]
    assert len({(result.text, result.log_prob) for result in results}) == 1
    result = results[0]
    assert result.words[:4] == ["a", "big", "red", "square"]
    assert result.attention.shape == (len(result.words), 4, 4)
    np.testing.assert_allclose(result.attention.sum((1, 2)), 1, rtol=1e-5)


def test_explaining_the_models_own_caption_gives_it_back(model):
    photo = square_photo("green", 2)
    written = model.caption(photo)
    followed = model.explain(photo, written.text)
    assert followed.words == written.words
    assert followed.log_prob == pytest.approx(written.log_prob, abs=1e-4)
    assert followed.probabilities == pytest.approx(written.probabilities, abs=1e-4)
    np.testing.assert_allclose(followed.attention, written.attention, atol=1e-5)


def test_explain_keeps_the_given_words_and_marks_the_unknown(model):
    result = model.explain(square_photo("red", 0), "A Crimson square!")
    assert (result.words, result.unknown) == (["A", "Crimson", "square"], [False, True, False])


def test_caption_many_streams_in_order_past_bad_files(model):
    taken = []

    def photos():
        for i in range(100):
            taken.append(i)
            yield b"bad" if i % 3 == 0 else square_photo(("red", "blue")[i % 2], 0)

    results = model.caption_many(photos())
    first = next(results)
    assert len(taken) < 100
    found = [r.words[2] if isinstance(r, Caption) else type(r) for r in (first, *results)]
    assert found == [("red", "blue")[i % 2] if i % 3 else CaptionerError for i in range(100)]


def test_top_widens_the_beam_and_gives_distinct_alternatives(model):
    result = model.caption(square_photo("red", 0), top=5, length_penalty=0)
    captions = [result, *result.alternatives]
    assert len({caption.text for caption in captions}) == 5
    assert [c.log_prob for c in captions] == sorted((c.log_prob for c in captions), reverse=True)


@pytest.mark.parametrize("options", [{"top": 0}, {"top": 3, "beam_size": 2}, {"beam_size": 0}])
def test_wrong_options_are_refused_at_the_call(model, options):
    with pytest.raises(CaptionerError, match="must be from 1"):
        model.caption_many([], **options)
