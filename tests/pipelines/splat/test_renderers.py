import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import streamgrid as sg
from streamgrid.pipelines.splat import Camera, orbit, render
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.pipelines.splat.projection import project, sh_basis

CAMERA = Camera((0, 0, 0), np.eye(3), 50, 37, 60, 80)


def gaussians(points, sizes, colors, opacities, quaternions):
    attributes = {
        "sh": (np.array(colors)[:, None] - 0.5) / 0.28209479177387814,
        "opacity": np.log(np.divide(opacities, np.subtract(1, opacities))),
        "scale": np.log(sizes),
        "rotation": np.array(quaternions, float),
    }
    return sg.PointCloud(np.array(points, float), attributes=attributes)


def test_two_gaussians_give_their_closed_form_image():
    """A round one off the axis, behind a long one that is turned by 30 degrees on the axis."""
    turn, far, near, behind = np.radians(30), [0.1, 0.9, 0.4], [1, 0.2, 0], [0, 0, 0.5]
    quaternions = [[1, 0, 0, 0], [2 * np.cos(turn / 2), 0, 0, 2 * np.sin(turn / 2)]]
    sizes = [[0.4] * 3, [0.3, 0.05, 1]]
    scene = gaussians([[0.8, 0, 4], [0, 0, 2]], sizes, [far, near], [0.9, 0.6], quaternions)
    pixels = np.stack(np.meshgrid(np.arange(50) + 0.5 - 25, np.arange(37) + 0.5 - 18.5), 2)

    def alpha(opacity, center, covariance):
        inverse, offsets = np.linalg.inv(covariance + 0.3 * np.eye(2)), pixels - center
        values = opacity * np.exp(-np.einsum("yxi,ij,yxj->yx", offsets, inverse, offsets) / 2)
        return np.where(values >= 1 / 255, values, 0)[:, :, None]

    turned = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    shape = np.diag([30, 40]) @ turned @ np.diag([0.3, 0.05])
    a = alpha(0.6, [0, 0], shape @ shape.T)
    b = alpha(0.9, [12, 0], np.diag([6**2 * (1 + 0.2**2), 8**2]))
    rest = (1 - a) * (1 - b) * behind
    sorted_image, swapped = a * near + (1 - a) * b * far, b * far + (1 - b) * a * near
    np.testing.assert_allclose(
        render(scene, CAMERA, background=behind), sorted_image + rest, 0, 1e-6
    )
    np.testing.assert_allclose(render(scene, CAMERA, [0, 1]), swapped, 0, 1e-6)


def test_an_ellipse_is_the_covariance_through_the_projections_derivative():
    turn = Rotation.random(random_state=1)
    camera = Camera.looking_at((1, -2, -3), (0, 0, 0), width=90, height=60)
    center, sizes = np.array([0.3, 0.2, -0.4]), [0.1, 0.2, 0.5]
    scene = gaussians([center], [sizes], [[1, 1, 1]], [0.5], [np.roll(turn.as_quat(), 1)])

    def pixel(point):
        x, y, z = (point - camera.position) @ camera.rotation
        return np.array([camera.fx * x / z + 45, camera.fy * y / z + 30])

    steps = 1e-6 * (turn.as_matrix() * sizes).T
    shape = np.stack([pixel(center + step) - pixel(center - step) for step in steps], 1) / 2e-6
    ellipses = project(scene, [0], camera)
    inverse = np.linalg.inv(shape @ shape.T + 0.3 * np.eye(2))
    np.testing.assert_allclose(ellipses.center[0], pixel(center))
    np.testing.assert_allclose(ellipses.conic[0], inverse[np.triu_indices(2)], rtol=1e-6)


def test_the_harmonics_are_scipys():
    polar, around = np.random.default_rng(0).uniform(0, [np.pi, 2 * np.pi], (20, 2)).T
    found = sh_basis(np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar))
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, around) * (2**0.5 if order else 1)
            expected = value.imag if order < 0 else value.real
            np.testing.assert_allclose(found[degree * (degree + 1) + order], expected, atol=1e-12)


def test_colour_follows_the_direction_from_the_camera():
    scene = gaussians([[0, 0, 2]], [[1] * 3], [[0.5] * 3], [0.5], [[1, 0, 0, 0]])
    scene.attributes["sh"] = np.zeros((1, 4, 3))
    scene["sh"][0, 2] = [0.5, 0, -2]
    np.testing.assert_allclose(project(scene, [0], CAMERA).color[0], [0.7443, 0.5, 0], atol=1e-4)


def test_the_torch_renderer_gives_the_same_image_in_any_order():
    pytest.importorskip("torch")
    from streamgrid.pipelines.splat import differentiable

    scene = knot_scene(0, 1500)
    scene["opacity"][::2] += 5
    inside = Camera.looking_at((0, -1, -1), (1, 0, 0), width=45, height=70, fov=100)
    away = Camera.looking_at((0, 0, -9), (0, 0, -20), width=8, height=8)
    for camera in (*orbit(scene.points, 2, width=70), inside, away):
        for order in (None, np.random.default_rng(0).permutation(1500)[:900]):
            image = differentiable.render(scene, camera, order, background=(1, 0.5, 0))
            expected = render(scene, camera, order, background=(1, 0.5, 0))
            np.testing.assert_allclose(image.clamp(0, 1), expected, atol=1e-6)


def test_gradients_equal_finite_differences():
    torch = pytest.importorskip("torch")
    from streamgrid.pipelines.splat import differentiable

    scene, camera = knot_scene(1, 5), Camera.looking_at((0, 0, -9), (0, 0, 0), width=6, height=5)

    def image(points, *attributes):
        named = dict(zip(scene.attributes, attributes, strict=True))
        return differentiable.render(sg.PointCloud(points, attributes=named), camera)

    arrays = (scene.points, *scene.attributes.values())
    tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    assert image(*tensors).min() > 0
    assert torch.autograd.gradcheck(image, tensors, fast_mode=True)


@pytest.mark.parametrize("order", [[2], [-1], [0.5], [[0]]])
def test_an_order_must_be_rows(order):
    with pytest.raises(sg.InputError, match="rows of the scene"):
        render(knot_scene(0, 2), CAMERA, order)
