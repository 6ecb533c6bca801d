import io

import numpy as np
import pytest
from made_up import BOX, REGION, caption, discs, dragon
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image, ImageSequence

from captioner.errors import UsageError
from captioner.outputs.overlays import OverlayFolder
from captioner.visual.animation import WORD_MS, animation
from captioner.visual.edges import Edges
from captioner.visual.figures import save_figure
from captioner.visual.light import spotlight
from captioner.visual.painting import EDGE, FAINT, HEAT, painted
from captioner.visual.pointing import places
from captioner.visual.scene import Scene, View, things


def draw(size=(300, 100), words=("a", "dog"), floor=0.0):
    """Every word looks at row 1, column 3 of a 4 × 4 grid over a white photo."""
    return caption(Image.new("RGB", size, "white"), words, [7], floor).overlay()


def lit(axes):
    picture = Image.fromarray(axes.images[0].get_array()).convert("L")
    return np.argwhere(np.asarray(picture.resize((4, 4), Image.Resampling.BOX)) > 200).tolist()


def rectangles(axes):
    return [tuple(patch.get_bbox().extents) for patch in axes.patches]


@pytest.mark.parametrize("size", [(300, 100), (100, 300), (1, 1), (6000, 50)])
def test_there_is_a_panel_a_word_in_the_photos_proportions(size):
    figure = draw(size, list("abcdefghijk"))
    assert [axes.get_xlabel() for axes in figure.axes] == ["", *"abcdefghijk"]
    for axes in figure.axes:
        assert axes.bbox.width / axes.bbox.height == pytest.approx(size[0] / size[1])
        assert figure.bbox.contains(*axes.bbox.min) and figure.bbox.contains(*axes.bbox.max)
        assert axes.bbox.count_overlaps([other.bbox for other in figure.axes]) == 1


@pytest.mark.parametrize("floor", [0.0, 0.01], ids=["hard", "soft"])
def test_the_saved_picture_is_lit_where_the_model_looked(tmp_path, floor):
    figure = draw(floor=floor)
    save_figure(figure, tmp_path / "out.png")
    picture = Image.open(tmp_path / "out.png").convert("L")
    box = figure.axes[2].bbox
    panel = picture.crop((box.x0, picture.height - box.y1, box.x1, picture.height - box.y0))
    cells = np.asarray(panel.resize((4, 4), Image.Resampling.BOX))
    assert np.argwhere(cells > 200).tolist() == [[1, 3]]
    assert cells[:, :2].max() < 110


def test_soft_maps_are_smooth_and_hard_ones_are_not():
    hard = np.eye(1, 16, 5).reshape(4, 4)
    assert set(spotlight(hard, (80, 40)).flat) == {0, 1}
    assert np.abs(np.diff(spotlight(hard + 0.01, (80, 40)))).max() < 0.1


@pytest.mark.parametrize("side", [7, 14])
def test_only_a_map_that_is_far_from_even_becomes_a_spot(side):
    even, spot = np.full((side, side), side**-2.0), np.eye(1, side**2, 24).reshape(side, side)
    least = [spotlight(even + share * (spot - even), (50, 50)).min() for share in (0, 0.05, 0.3)]
    assert least == pytest.approx([1, 0.8, 0], abs=0.01)
    half = even * 2 * (np.arange(side) < side // 2)  # a large thing is not an even map
    assert spotlight(half, (50, 50)).min() < FAINT


def test_an_overlay_shows_grounding_unless_asked_and_says_which():
    grounding, attention = dragon().overlay(), dragon().overlay(show="attention")
    assert [lit(axes) for axes in grounding.axes[3:]] == [[[1, 2]], [], []]
    assert [lit(axes) for axes in attention.axes[3:]] == [[[2, 1]]] * 3
    assert [axes.get_xlabel() for axes in grounding.axes[4:]] == [
        "zebra (absent)",
        "zyxxy (unknown)",
    ]
    assert grounding.texts[-1].get_text().startswith("Grounding: where each word is")
    assert attention.texts[-1].get_text().startswith("Attention: where the model looked")
    assert not any(map(rectangles, grounding.axes))
    with pytest.raises(UsageError, match="grounding or attention, not 'both'"):
        dragon().overlay(show="both")


def test_grounding_takes_the_things_shape_and_attention_is_only_smoothed():
    result = discs()
    red, _, blue = np.asarray(result.image).transpose(2, 0, 1)
    lights = Scene.of(result, View()).lights(result.image, result.image.size)
    for word, thing in (4, (red > 150) | (blue > 150)), (7, blue > 150):
        cut = lights[word] > EDGE
        assert (cut & thing).sum() / (cut | thing).sum() > 0.9  # its box would have 0.79
    assert lights[1].min() == pytest.approx(1)  # "photo"
    raw = Scene.of(result, View("attention")).lights(result.image, (45, 30))
    np.testing.assert_array_equal(raw[7], spotlight(result.attention[7], (45, 30)))


def test_light_stays_out_of_cells_that_have_no_weight():
    weights = np.zeros((4, 4))
    weights[:, :2] = 1 / 8
    light = Edges(Image.new("RGB", (64, 64))).follow(weights)
    assert light[:, 64:].max() == 0 and light[:, :32].min() > EDGE


def test_pointing_names_things_first_and_the_smaller_of_two():
    result = discs()
    found = places(result, Edges(result.image))
    named = [[p.name for p in found if p.cells[cell]] for cell in [(5, 4), (3, 2), (1, 1), (5, 8)]]
    assert named == [["plum", "plate"], ["plate"], ["plate"], ["photo"]]


def test_a_heatmap_has_matplotlibs_uniform_colours_and_a_scale():
    levels = np.linspace(0, 1, 50)
    colours = painted(np.zeros((1, 50, 3)), levels[None], "heatmap")[0]
    assert np.abs(colours - 255 * HEAT * colormaps["inferno"](0.9 * levels)[:, :3]).max() < 4
    *_, dog, bar = caption().overlay(style="heatmap").axes
    assert [text.get_text() for text in bar.texts] == ["least", "most"]
    assert lit(dog) == [[1, 3]]


def test_a_summary_tints_each_thing_in_the_colour_of_its_word():
    figure = discs().overlay(layout="summary")
    (axes,) = figure.axes

    def plates(texts):
        boxed = (text for text in texts if text.get_bbox_patch())
        return {text.get_text(): to_hex(text.get_bbox_patch().get_facecolor()) for text in boxed}

    assert plates(figure.texts) == plates(axes.texts) == {"plate": "#ffb02e", "plum": "#4cc3ff"}
    picture = Image.fromarray(axes.images[0].get_array()).resize((10, 10), Image.Resampling.BOX)
    plate, plum, ground = (picture.getpixel(place) for place in [(2, 3), (4, 5), (8, 5)])
    assert plate[0] > 150 > plate[2] and plum[2] > 150 > plum[0] and max(ground) < 80


@pytest.mark.parametrize("size", [(1, 1), (6000, 5), (5, 6000)])
def test_a_summary_takes_any_shape_and_keeps_its_words_on_the_page(size):
    figure = dragon(image=Image.new("RGB", size), region=REGION).overlay(layout="summary")
    assert "zebra (absent)" in [text.get_text() for text in figure.texts]
    extents = [text.get_window_extent() for text in figure.texts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in extents)


def test_the_raw_attention_needs_no_grounding():
    assert Scene.of(caption(grounding=None, boxes=None, absent=None), View("attention")).panels


def test_boxes_are_drawn_once_each_and_the_region_in_every_panel():
    figure = dragon(region=REGION).overlay(boxes=True)
    both = [BOX, REGION]
    assert [*map(rectangles, figure.axes)] == [both, [REGION], both, both, [REGION], [REGION]]
    assert [text.get_text() for text in figure.axes[0].texts] == ["komodo dragon"]
    assert things(["man", "a", "man", "or", "surfer"], [BOX, None] * 2 + [BOX]) == [
        ("man, surfer", BOX, [0, 2, 4], 0)
    ]


def test_the_names_of_boxes_that_start_together_do_not_cover_each_other():
    boxes = [(0.5, 0.26, 1, 1), BOX, (0, 0.3, 0.2, 1)]
    found = things(["cup", "spoon", "dog"], boxes)
    assert {thing.name: thing.line for thing in found} == {"spoon": 0, "cup": 1, "dog": 0}


def test_a_gif_draws_a_words_box_and_leaves_a_word_with_no_place_dark():
    result = dragon()
    gif = Image.open(io.BytesIO(animation(result.image, Scene.of(result, View(boxes=True)))))
    held = (frame for frame in ImageSequence.Iterator(gif) if frame.info["duration"] >= WORD_MS)
    photos = [np.asarray(frame.convert("RGB"), int)[:160] for frame in held][1:]
    assert [(p[..., 2] - p[..., 0] > 100).any() for p in photos] == [0, 1, 1, 0, 0]
    assert [p.max() > 150 for p in photos] == [1, 1, 1, 0, 0]


def test_a_gif_lights_each_words_place_and_the_word_in_turn():
    scene = Scene.of(caption(words=[r"$\nope$", "dog"], cells=[7, 8], floor=0), View())
    data = animation(Image.new("RGB", (960, 320), "white"), scene)
    gif = Image.open(io.BytesIO(data))
    lit, marked = [], []
    for frame in ImageSequence.Iterator(gif):
        if frame.info["duration"] == WORD_MS:
            cells = frame.convert("L").crop((0, 0, 480, 160)).resize((4, 4), Image.Resampling.BOX)
            lit += np.argwhere(np.asarray(cells) > 200).tolist()
            red, _, blue = np.asarray(frame.convert("RGB"), int)[160:].T
            marked.append(np.nonzero(red - blue > 100)[0])  # the columns of the yellow word
    assert (lit, gif.info["loop"]) == ([[1, 3], [2, 0]], 0)
    assert marked[0].max() < marked[1].min()


@pytest.mark.parametrize("size", [(1, 1), (6000, 5), (5, 6000)])
def test_a_gif_takes_any_shape_and_wraps_a_long_caption(size):
    def height(words):
        result = caption(words=words, boxes=[BOX] * len(words), region=REGION)
        data = animation(
            Image.new("RGB", size), Scene.of(result, View(boxes=True, style="heatmap"))
        )
        return Image.open(io.BytesIO(data)).height

    assert height(["long" * 8] * 2) > height(["dog"])


def test_text_stays_text(tmp_path):
    save_figure(draw(words=[r"$\nope$", "<b>"]), tmp_path / "out.svg")
    svg = (tmp_path / "out.svg").read_text()
    assert r">$\nope$<" in svg
    assert "&lt;b&gt;" in svg


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_an_overlay_replaces_only_its_own_earlier_self(tmp_path, suffix, magic):
    mine = tmp_path / f"cat.{suffix}"
    mine.write_text("the user's own file")
    photos = ["a/dog.jpg", "b/dog.jpg", "cat.jpg"]
    first = [OverlayFolder(tmp_path, suffix, photos).save(draw(), photo) for photo in photos]
    again = [OverlayFolder(tmp_path, suffix, [photo]).save(draw(), photo) for photo in photos]
    assert first == again
    assert first[0].name == f"dog.{suffix}"
    assert set(tmp_path.iterdir()) == {mine, *first} and len({mine, *first}) == 4
    assert mine.read_text() == "the user's own file"
    assert all(path.read_bytes().startswith(magic) for path in first)
    assert OverlayFolder(tmp_path, suffix, [first[0]]).save(draw(), photos[0]) != first[0]
