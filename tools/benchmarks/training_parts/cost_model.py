"""Estimates a stage-1 step of BERT-base from its compute time and its links.

One link carries one bucket at a time. A reduce-scatter starts when backward has left its unit, the
all-gathers start after the last of those, and forward enters a unit when its values have come.
"""

from collections.abc import Callable
from dataclasses import dataclass

BYTES = 4
EMBEDDINGS = BYTES * (28996 + 512 + 2 + 2) * 768
LAYER = BYTES * 7_087_872
HEAD = BYTES * (768 + 1) * (768 + 2)
# In forward order: each bucket's bytes, and its unit's part of the compute. The last layer computes
# keys and values alone for most rows.
UNITS = [(EMBEDDINGS, 0.0), *[(LAYER, 1.0)] * 11, (LAYER, 1 / 6), (HEAD, 0.0)]


@dataclass(frozen=True)
class Cluster:
    """Rates are bytes a second each way, and times are seconds."""

    hosts: int
    network_rate: float  # Of a host.
    network_hop: float = 5e-6
    ranks_a_host: int = 1
    local_rate: float = 300e9  # Of a rank.
    local_hop: float = 1e-6

    def seconds_for(self, size: float) -> float:
        """A reduce-scatter or an all-gather, round a ring of all ranks."""
        inside = size * (1 - 1 / self.ranks_a_host) / self.local_rate
        between = size * (1 - 1 / self.hosts) / self.network_rate
        local_hops = self.hosts * (self.ranks_a_host - 1)
        return (
            max(inside, between) + local_hops * self.local_hop + (self.hosts - 1) * self.network_hop
        )


def step_seconds(compute: float, seconds_for: Callable[[float], float]) -> float:
    forward = compute / 3 / sum(work for _, work in UNITS)
    clock = link = 0.0
    for size, work in reversed(UNITS):
        clock += 2 * forward * work
        link = max(link, clock) + seconds_for(size)
    for size, work in UNITS:
        link += seconds_for(size)
        clock = max(clock, link) + forward * work
    return clock
