import io

import numpy as np
import pytest

from streamgrid.errors import InputError


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


ROWS = np.arange(72.0).reshape(24, 3)


@pytest.mark.parametrize(
    "array",
    [
        ROWS.astype(">f4"),
        ROWS.astype(np.int16),
        np.asfortranarray(ROWS),
        ROWS.T,
        ROWS[None],
        ROWS.reshape(4, 6, 3),
        ROWS.T.reshape(3, 1, 24),
        np.rec.fromarrays(ROWS.T[::-1], names="Z,Y,X"),
    ],
)
def test_layouts_of_one_frame(load, array):
    cloud = load(".npy", npy(array))
    assert cloud.points.tolist() == ROWS.tolist()
    assert cloud.offsets.tolist() == [0, 24]


def test_a_long_thin_array_needs_its_layout(load):
    content = npy(ROWS.reshape(2, 12, 3))
    with pytest.raises(InputError, match="--layout"):
        load(".npy", content)
    assert load(".npy", content, layout="batch").offsets.tolist() == [0, 12, 24]
    assert load(".npy", content, layout="pointmap").offsets.tolist() == [0, 24]


def test_a_data_set_gives_its_test_split(load):
    cloud = load(
        ".npz",
        npz(
            train_points=np.zeros((2, 12, 3), np.int16),
            train_labels=[0, 0],
            test_points=ROWS.reshape(2, 12, 3).astype(np.int16),
            test_labels=[7, 9],
            test_parts=np.arange(24).reshape(2, 12),
            test_names=["a", "b"],
            scale=np.float32(0.5),
        ),
    )
    np.testing.assert_array_equal(cloud.points, (ROWS / 2).astype(np.float32), strict=True)
    assert cloud.offsets.tolist() == [0, 12, 24]
    assert cloud["label"].tolist() == [7] * 12 + [9] * 12
    assert cloud["part"].tolist() == list(range(24))


def test_an_archive_of_points_with_attributes_and_offsets(load):
    cloud = load(".npz", npz(points=ROWS, colors=np.ones((24, 3)), offsets=[0, 4, 24]))
    assert cloud.offsets.tolist() == [0, 4, 24]
    assert cloud["color"].tolist() == [[255] * 3] * 24
    by_axis = load(".npz", npz(x=ROWS[:, 0], y=ROWS[:, 1], z=ROWS[:, 2]))
    assert by_axis.points.tolist() == ROWS.tolist()


def test_an_unclear_archive_names_its_arrays(load):
    content = npz(left=ROWS, right=ROWS[:5])
    with pytest.raises(InputError, match="--array: left, right"):
        load(".npz", content)
    assert len(load(".npz", content, array="right").points) == 5


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".npy", npy(ROWS)[:-1], "only 575 follow"),
        (".npy", npy(ROWS)[:20], "header is truncated"),
        (".npy", npy(ROWS[:, :2]), r"shape \(24, 2\) is not points"),
        (".npy", npy(np.array([{}])), "pickled"),
        (".npz", npz(points=ROWS)[:-30], "truncated"),
        (".npz", npz(points=ROWS, offsets=[0, 30]), "rise from 0 to 24"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_arrays(load, suffix, content, message):
    with pytest.raises(InputError, match=message):
        load(suffix, content)
