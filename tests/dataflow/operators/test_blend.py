import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.operators.blend_formats import ellipse_fields
from streamgrid.sim.backend import Backend
from tests.dataflow.operators.ellipses import ellipse_cloud, random_ellipses

WIDTH, HEIGHT = 32, 64
FIELDS = ellipse_fields(WIDTH, HEIGHT)


def source(fields=FIELDS, **settings):
    return sg.source(coordinates=False, attributes=fields, **{"chunk": 16} | settings)


def blended(ellipses, parameters=None, fields=FIELDS, **folding):
    """The image, the ellipses drawn, and the tally."""
    graph, backend = sg.Graph(pixels=sg.blend(source(fields), WIDTH, HEIGHT, **folding)), Backend()
    (arrays,) = backend.run(graph, [ellipse_cloud(ellipses, WIDTH, HEIGHT)], parameters)
    image = arrays["pixels_color"].reshape(HEIGHT, WIDTH, 3)
    return image, arrays["pixels_drawn"][0], backend.tallies[graph]


def in_floats(ellipses, background):
    pixels = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), 2)
    image, light = np.zeros((HEIGHT, WIDTH, 3)), np.ones((HEIGHT, WIDTH, 1))
    for center, covariance, opacity, color in zip(*ellipses.values(), strict=True):
        offsets = pixels - center
        square = np.einsum("yxi,ij,yxj->yx", offsets, np.linalg.inv(covariance), offsets)
        alpha = np.minimum(opacity * np.exp(-square / 2), 0.99)[:, :, None]
        alpha *= alpha >= 1 / 255
        image, light = image + light * alpha * color, light * (1 - alpha)
    return image + light * background


@pytest.mark.parametrize(("size", "lanes"), [(0.5, 1), (4, 2), (12, 16), (300, 4)])
def test_pixels_are_within_three_levels_of_floats(size, lanes):
    ellipses, background = random_ellipses(np.random.default_rng(0), 90, WIDTH, HEIGHT, size), 200
    image, drawn, _ = blended(ellipses, {"background": [background, 0, 255]}, lanes=lanes)
    error = image - in_floats(ellipses, [background, 0, 255])
    assert drawn == 90 and abs(error).max() <= 3 and abs(error).mean() < 0.5


def walls(count, opacity):
    """Ellipses far larger than the tile."""
    ellipses = random_ellipses(np.random.default_rng(0), count, WIDTH, HEIGHT, 1)
    return ellipses | {
        "covariance": np.tile(1e8 * np.eye(2), (count, 1, 1)),
        "opacity": np.full(count, opacity),
    }


def test_finished_pixels_take_no_more_cycles():
    clear, opaque = (blended(walls(64, opacity), lanes=2)[2] for opacity in (0.01, 0.99))
    assert clear.counted["blend"]["blended_fragments"] == 64 * WIDTH * HEIGHT
    assert opaque.counted["blend"]["blended_fragments"] == 2 * WIDTH * HEIGHT
    # Behind the second wall, a segment of 16 pixels takes one cycle.
    assert opaque.held.total() < clear.held.total() / 10
    assert 0.95 * clear.most_held < clear.held.total() <= clear.most_held


def test_overtime_bounds_the_hold_and_drops_the_farthest():
    ellipses = walls(64, 0.01)
    image, drawn, tally = blended(ellipses, {"overtime": 40_000})
    assert tally.held.total() == tally.most_held == 40_000
    assert (drawn, tally.counted["blend"]["late_ellipses"]) == (32, 32)
    least, most = (in_floats({n: v[:k] for n, v in ellipses.items()}, 0) for k in (19, 21))
    assert (least - 1 <= image).all() and (image <= most + 1).all()


def test_wider_fields_saturate():
    ellipses = walls(1, 0.9) | {"color": np.array([[5000, -5000, 100]])}
    fields = FIELDS | {
        "color": sg.fixed(16, signed=True, count=3),
        "u": sg.fixed(40, 20, signed=True),
    }
    assert (abs(blended(ellipses, fields=fields)[0] - [255, 0, 90]) <= 1).all()


def test_what_it_cannot_blend_is_refused():
    for message, make in {
        "lack the fields left": lambda: sg.blend(sg.source(), 16, 16),
        "power of two": lambda: sg.blend(source(), 48, 16),
        "lanes=32": lambda: sg.blend(source(), 32, 32, lanes=32),
        "chunks=N": lambda: sg.blend(source(chunks=2), 32, 32),
        "3 numbers": lambda: sg.blend(source(FIELDS | {"color": sg.fixed(8)}), 32, 32),
    }.items():
        with pytest.raises(sg.GraphError, match=f"'blend'.*{message}"):
            make()
