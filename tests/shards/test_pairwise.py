from hypothesis import given
from hypothesis import strategies as st
from shards.functions import sum_by_halves

from patchpool.shards.pairwise import PairwiseSum, split_evenly


class Bracketed(str):
    def __add__(self, other):
        return Bracketed(f"({self}+{other})")


@given(st.integers(1, 40).flatmap(lambda count: st.permutations(range(count))), st.randoms())
def test_brackets_depend_on_neither_arrival_nor_placement(order, random):
    whole, *workers = (PairwiseSum(len(order)) for _ in range(4))
    for index in order:
        random.choice(workers).add(index, (Bracketed(index),))
    for worker in workers:
        for span, value in worker.partial_sums.items():
            whole.add_span(span, value)
    assert whole.result() == (sum_by_halves([Bracketed(index) for index in sorted(order)]),)


@given(st.integers(8, 200), st.sampled_from([1, 2, 4, 8]))
def test_a_power_of_two_of_workers_send_one_sum_each(count, parts):
    for run in split_evenly(range(count), parts):
        terms = PairwiseSum(count)
        for index in run:
            terms.add(index, (1,))
        assert terms.partial_sums == {run: (len(run),)}


@given(st.integers(0, 200), st.integers(1, 30))
def test_runs_cover_the_span_evenly(count, parts):
    runs = split_evenly(range(count), parts)
    assert [index for run in runs for index in run] == list(range(count))
    assert len(runs) == parts
    assert max(map(len, runs)) - min(map(len, runs)) <= 1
