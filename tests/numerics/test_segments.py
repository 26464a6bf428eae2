import numpy as np

from consensio.numerics.segments import sum_groups, sum_segments

VALUES = np.array([1.0, 2.0, 4.0, 8.0])


def test_sum_segments_gives_zero_for_empty_segment():
    assert sum_segments(np.array([0, 1, 1, 4], np.uint32), VALUES).tolist() == [1, 0, 14]


def test_sum_groups_gives_zero_for_empty_group():
    assert sum_groups(np.array([2, 0, 2, 0], np.uint32), VALUES, 4).tolist() == [10, 0, 5, 0]
