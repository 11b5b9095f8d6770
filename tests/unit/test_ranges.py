from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from jobtrail.events.ids import Span, merged
from jobtrail.ranges import RangeMap

ranges = st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted)
seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(st.lists(st.tuples(ranges, st.sampled_from(["a", "b", None]))), ranges)
def test_a_range_map_is_a_dict_in_the_fewest_runs(puts, window):
    runs, model = RangeMap(), {}
    for (first, last), value in puts:
        runs.put(first, last, value)
        model |= dict.fromkeys(range(first, last + 1), value)

    assert [runs.get(key) for key in range(32)] == [model.get(key) for key in range(32)]
    assert all(left[1] + 1 < right[0] or left[2] != right[2] for left, right in pairwise(runs.runs))
    inside = {key: model[key] for key in range(window[0], window[1] + 1) if model.get(key)}
    assert {key: value for first, last, value in runs.within(*window) for key in range(first, last + 1)} == inside
    assert runs.overlaps(*window) == bool(inside)


@seeded
@given(st.lists(st.tuples(ranges, st.sampled_from("ab"))), st.dictionaries(st.integers(0, 30), st.sampled_from("ab")))
def test_putting_many_keys_at_once_is_putting_each(puts, singles):
    together, in_turn = RangeMap(), RangeMap()
    for (first, last), value in puts:
        together.put(first, last, value)
        in_turn.put(first, last, value)
    together.put_each(singles)
    for key, value in singles.items():
        in_turn.put(key, key, value)
    assert together == in_turn


@seeded
@given(st.lists(st.builds(lambda number, ends: Span(number, *ends), st.integers(1, 2), ranges)))
def test_merged_spans_cover_the_same_jobs_once(spans):
    def covered(spans):
        return [(span.submission, index) for span in spans for index in range(span.first, span.last + 1)]

    assert covered(merged(spans)) == sorted(set(covered(spans)))
