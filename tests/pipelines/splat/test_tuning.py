from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.pipelines.splat import Splat, orbit, psnr, render
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.pipelines.splat.images import write_png
from streamgrid.sim.backend import Backend

pytest.importorskip("torch")
from streamgrid.pipelines.splat import fine_tune

SCENE = knot_scene(0, 1000)
COARSE = Splat(width=32, height=32, render="host", grid=(4, 4, 4))
COARSE = COARSE.with_settings({"chunk": 8, "window": 1})


def test_tuning_helps_on_views_that_it_did_not_see():
    design = replace(COARSE, orbit=24)
    cameras = design.views(SCENE)
    tuned = fine_tune(SCENE, cameras[::2], pipeline=COARSE, steps=60)
    design = design.resolved([SCENE])
    goals = [render(SCENE, camera) for camera in cameras[1::2]]

    def score(scene):
        backend = Backend()
        orders = design.split(scene).orders(backend, design.graph(), scene["scale"], cameras[1::2])
        return psnr(
            [render(scene, *view) for view in zip(cameras[1::2], orders, strict=True)], goals
        )

    assert score(tuned) > score(SCENE) + 1
    assert np.array_equal(tuned.points, SCENE.points)


CHIP = Splat(width=24, height=24, tile=(32, 32), eye=(0, -2, -7), target=(0, 0, 0))
CHIP = CHIP.with_settings({"chunk": 64})


def test_tuning_makes_up_for_what_the_chips_formats_lose():
    sh = SCENE["sh"].copy()
    sh[:, 2] = 0.15
    scene = sg.PointCloud(SCENE.points, attributes=SCENE.attributes | {"sh": sh})
    # In floats the scene is its own goal, so only the chip's image has an error to learn from.
    matt = replace(CHIP, degree=0)
    tuned = fine_tune(scene, matt.views(scene), pipeline=matt, steps=15)
    before, after = (sg.run(matt, each, backend="cycle").outputs for each in (scene, tuned))
    goal = before["image_exact"]
    assert psnr(after["image"], goal) > psnr(before["image"], goal) + 2


def test_tuning_changes_only_what_the_deadline_lets_the_chip_draw():
    rushed = replace(CHIP, deadline=4000)
    drawn = sg.run(rushed, SCENE, backend="cycle").outputs["order"]
    tuned = fine_tune(SCENE, rushed.views(SCENE), pipeline=rushed, steps=1)
    changed = np.flatnonzero((tuned["sh"] != SCENE["sh"]).any(axis=(1, 2)))
    assert set(changed) <= set(drawn) and len(drawn) / 2 < len(changed) < len(drawn) + 1 < 500


def test_given_images_are_the_goal(tmp_path):
    camera = replace(orbit(SCENE.points, width=24)[0], name="front")
    darker = 0.7 * render(SCENE, camera)
    write_png(tmp_path / "front.png", darker.repeat(2, 0).repeat(2, 1))
    for images in (tmp_path, [darker]):
        tuned = fine_tune(SCENE, [camera], images, steps=15)
        assert psnr(render(tuned, camera), darker) > psnr(render(SCENE, camera), darker) + 1


def test_bad_images_are_refused(tmp_path):
    cameras = orbit(SCENE.points, width=8, height=8)
    cases = {"no PNG or JPEG": tmp_path, "0 images": [], "by 255": [np.full((8, 8, 3), 200)]}
    for message, images in cases.items():
        with pytest.raises(sg.InputError, match=message):
            fine_tune(SCENE, cameras, images)
