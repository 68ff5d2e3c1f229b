from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.dataflow.timing import Timing, greatest_delay

PERIOD = 4000


@st.composite
def timings(draw, tokens=120):
    """A timing, and its cycles for periods -3..3 written out one by one."""
    lanes = draw(st.sampled_from([1, 2, 3]))
    burst = draw(st.sampled_from([1, 2, 4, 5]))
    stride = draw(st.integers(1, 3))
    loops = ((tokens // lanes // burst, burst * stride + draw(st.integers(0, 9))), (burst, stride))
    offset, shift = draw(st.integers(-50, 50)), draw(st.integers(-tokens, tokens))
    indices = product(range(-3, 4), range(loops[0][0]), range(burst), range(lanes))
    cycles = [p * PERIOD + offset + i * loops[0][1] + j * stride for p, i, j, _ in indices]
    listed = {n - 3 * tokens - shift: cycle for n, cycle in enumerate(cycles)}
    return Timing(PERIOD, (*loops, (lanes, 0)), offset, shift), listed


@given(timings())
def test_at_equals_the_loops_written_out(drawn):
    timing, listed = drawn
    assert timing.at(np.array(list(listed))).tolist() == list(listed.values())


@given(timings(), st.integers(-100, 2 * PERIOD))
def test_moved_before_is_the_first_token_at_or_after_a_cycle(drawn, cycle):
    timing, listed = drawn
    assert timing.moved_before(cycle) == min(n for n, at in listed.items() if at >= cycle)


@given(timings(), timings())
def test_greatest_delay_misses_no_token(late, early):
    delay, token = greatest_delay(late[0], early[0])
    assert delay == max(late[1][n] - early[1][n] for n in range(120))
    assert delay == late[1][token] - early[1][token]


@pytest.mark.parametrize("loops", [((2, 3), (4, 1)), ((2, 0), (2, 1)), ((11, 1),), ((0, 1),)])
def test_loops_that_overlap_or_outlast_the_period_are_refused(loops):
    with pytest.raises(ValueError, match="loops"):
        Timing(10, loops)
