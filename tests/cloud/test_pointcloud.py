import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamgrid import InputError, PointCloud

POINTS = np.arange(15.0).reshape(5, 3)
both_libraries = pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])


@both_libraries
def test_frames_are_views_and_may_be_empty(convert):
    cloud = PointCloud(convert(POINTS), [0, 2, 2, 5], {"ring": convert(np.arange(5))})
    frames = list(cloud.frames())
    assert cloud.frame_count == 3
    assert cloud.lengths.tolist() == [2, 0, 3]
    assert [frame["ring"].tolist() for frame in frames] == [[0, 1], [], [2, 3, 4]]
    assert np.shares_memory(np.asarray(frames[2].points), POINTS)
    assert type(cloud.offsets) is type(cloud.points)


def test_non_finite_rows_and_foreign_byte_order_are_kept():
    points = np.array([[np.nan, 0, 0], [1, np.inf, 3]], ">f4")
    cloud = PointCloud(points)
    assert cloud.points.dtype == np.float32
    np.testing.assert_array_equal(cloud.points, points)


@both_libraries
@given(lengths=st.lists(st.integers(0, 4), max_size=5))
def test_padding_round_trips(convert, lengths):
    padded = np.random.default_rng(0).random((len(lengths), 4, 3), np.float32)
    labels = np.arange(len(lengths) * 4).reshape(-1, 4)
    cloud = PointCloud.from_padded(convert(padded), lengths, {"label": convert(labels)})
    points, found = cloud.to_padded(pad_value=-7)
    assert found.tolist() == lengths
    assert points.shape == (len(lengths), max(lengths, default=0), 3)
    assert points.dtype == convert(padded).dtype
    for frame, length in enumerate(lengths):
        assert points[frame, :length].tolist() == padded[frame, :length].tolist()
        assert (points[frame, length:] == -7).all()
        label = cloud.to_padded(-1, "label")[0][frame, :length]
        assert label.tolist() == labels[frame, :length].tolist()


@both_libraries
def test_full_frames_are_never_copied(convert):
    dense = np.zeros((2, 4, 3))
    for cloud in (
        PointCloud.from_dense(convert(dense)),
        PointCloud.from_padded(convert(dense), [4, 4]),
    ):
        assert cloud.offsets.tolist() == [0, 4, 8]
        for view in cloud.points, cloud.to_dense(), cloud.to_padded()[0]:
            assert np.shares_memory(np.asarray(view), dense)


def test_gradients_pass_through_padding():
    padded = torch.rand(3, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda points: PointCloud.from_padded(points, [2, 0, 3]).to_padded()[0], padded
    )


@both_libraries
def test_concatenate_keeps_frames_and_shared_attributes(convert):
    first = PointCloud(convert(POINTS), [0, 5, 5], {"ring": [1] * 5, "time": [0.0] * 5})
    second = PointCloud(convert(POINTS[:2]), attributes={"ring": [2, 2]})
    joined = PointCloud.concatenate([first, second])
    assert joined.offsets.tolist() == [0, 5, 5, 7]
    assert joined["ring"].tolist() == [1] * 5 + [2, 2]
    assert "time" not in joined
    assert PointCloud.concatenate(joined.frames()).offsets.tolist() == [0, 5, 5, 7]


@both_libraries
def test_select_keeps_rows_in_their_frames(convert):
    cloud = PointCloud(convert(POINTS), [0, 2, 2, 5], {"ring": [0, 1, 2, 3, 4]})
    kept = cloud.select(cloud["ring"] % 2 == 0)
    assert kept.offsets.tolist() == [0, 1, 1, 3]
    assert kept["ring"].tolist() == [0, 2, 4]
    assert kept.points.tolist() == POINTS[::2].tolist()


def test_dtypes_change_only_on_request():
    single, double = PointCloud(POINTS.astype(np.float32)), PointCloud(POINTS)
    with pytest.raises(InputError, match=r"clouds\[1\].points has dtype float64"):
        PointCloud.concatenate([single, double])
    assert PointCloud.concatenate([single.astype(np.float64), double]).points.dtype == np.float64


@pytest.mark.parametrize(
    "offsets",
    [
        [],
        [1, 5],
        [0, 4],
        [0, 3, 2, 5],
        [[0, 5]],
        [0.0, 5.0],
        np.int32([0, 5]),
        torch.tensor([0, 5]),
    ],
)
def test_bad_offsets_are_named(offsets):
    with pytest.raises(InputError, match=r"^offsets"):
        PointCloud(POINTS, offsets)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PointCloud(POINTS.astype(int)), "points has dtype int64"),
        (lambda: PointCloud(POINTS[:, :2]), "points has shape"),
        (lambda: PointCloud([[1, 2, 3], [4]]), "points is not an array"),
        (lambda: PointCloud(POINTS[None]), "from_dense"),
        (lambda: PointCloud(POINTS, attributes={"ring": [1]}), "'ring'.* one row for each"),
        (lambda: PointCloud(POINTS, attributes={"ring": torch.ones(5)}), "'ring'.* torch tensor"),
        (lambda: PointCloud(torch.ones(1, 3, device="meta"), torch.tensor([0, 1])), "on meta"),
        (lambda: PointCloud(POINTS, attributes={"ring": [1] * 5})["rnig"], "attributes: ring"),
        (lambda: PointCloud(POINTS, [0, 2, 5]).to_dense(), "to_padded"),
        (lambda: PointCloud.from_padded(POINTS[None], [6]), r"lengths\[0\] is 6"),
        (lambda: PointCloud.from_padded(POINTS[None], [-1]), r"lengths\[0\] is -1"),
        (lambda: PointCloud.from_padded(POINTS[None], [1.5]), "lengths needs 1 integers"),
        (lambda: PointCloud(POINTS).select(np.arange(5)), "keep needs 5 booleans"),
        (lambda: PointCloud.concatenate([]), "clouds is empty"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
