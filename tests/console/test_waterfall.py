from hypothesis import given
from hypothesis import strategies as st

from kgagent.history.records import RunRecord
from kgagent.server.console.waterfall import SECTION, Line, Section, sections

START = 1_800_000_000


def lines(*spans):
    return [Line(RunRecord("urn:ex:run"), None, "tool", 0, START + a, START + b) for a, b in spans]


def test_a_wait_for_approval_is_left_out_of_the_axis():
    before, after = some = lines((0, 1), (3601, 3604))
    section = Section(some)
    assert [section.at(time) for time in (before.start, before.end, after.start, after.end)] == [
        0,
        25,
        25,
        100,
    ]
    assert (section.pause_before(before), section.pause_before(after)) == (0, 3600)
    assert section.ticks == [(0, 0), (1, 25), (2, 50), (3, 75)]


def test_a_short_gap_stays():
    assert Section(lines((0, 1), (2, 4))).at(START + 2) == 50


def test_a_long_run_has_an_axis_for_each_section():
    found = sections(lines(*((n, n + 1) for n in range(500))))
    assert [one.seconds for one in found] == [SECTION] * 10


@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 10**5)), max_size=12))
def test_bars_keep_their_order_and_their_proportions(spans):
    section = Section(lines(*((start / 1000, (start + length) / 1000) for start, length in spans)))
    places = [section.at(time) for time in sorted(t for x in section.lines for t in (x.start, x.end))]
    assert places == sorted(places)
    for line in section.lines if section.seconds > 0.01 else ():
        assert (
            abs(section.at(line.end) - section.at(line.start) - 100 * line.seconds / section.seconds) < 0.05
        )
