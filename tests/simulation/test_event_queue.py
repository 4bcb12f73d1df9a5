from heapq import heappop, heappush
from random import Random

import pytest

from writeskew.model.simulation.event_queue import EventQueue, Phase


@pytest.mark.parametrize("seed", range(20))
def test_order_matches_heap_with_insertions_during_iteration(seed):
    random, queue, expected = Random(seed), EventQueue(), []

    def add_entry(*entry):
        queue.add(*entry)
        heappush(expected, entry)

    for _ in range(60):
        add_entry(random.randrange(4), random.choice(list(Phase)), random.randrange(9))
    for at_ms, phase, due in queue:
        while due:
            assert (at_ms, phase, due.pop()) == heappop(expected)
            if random.random() < 0.6:
                add_entry(at_ms + random.randrange(2), Phase(phase), random.randrange(9))
    assert not expected
