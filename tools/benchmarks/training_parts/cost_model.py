"""Estimates a stage-1 step of BERT-base from its compute time and its links.

One link carries one bucket at a time. A reduce-scatter starts when backward has left its unit, the
all-gathers start after the last of those, and forward enters a unit when its values have come.
"""

from dataclasses import dataclass

from targets import print_table

BYTES = 4
EMBEDDINGS = BYTES * (28996 + 512 + 2 + 2) * 768
LAYER = BYTES * 7_087_872
HEAD = BYTES * (768 + 1) * (768 + 2)
# On the host, one parcel of used rows travels in place of the embeddings.
USED_EMBEDDINGS = EMBEDDINGS // 16
# In forward order: each bucket's bytes, and its unit's part of the compute. The last layer computes
# keys and values alone for most rows.
AFTER_EMBEDDINGS = [*[(LAYER, 1.0)] * 11, (LAYER, 1 / 6), (HEAD, 0.0)]

# Measured on one H100, in fp32.
GPU_BATCH, GPU_SAMPLES_A_SECOND = 64, 1215
GPUS_A_HOST = 8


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


def step_seconds(compute: float, cluster: Cluster, embeddings: int) -> float:
    units = [(embeddings, 0.0), *AFTER_EMBEDDINGS]
    forward = compute / 3 / sum(work for _, work in units)
    clock = link = 0.0
    for size, work in reversed(units):
        clock += 2 * forward * work
        link = max(link, clock) + cluster.seconds_for(size)
    for size, work in units:
        link += cluster.seconds_for(size)
        clock = max(clock, link) + forward * work
    return clock


def print_estimate() -> None:
    compute = GPU_BATCH / GPU_SAMPLES_A_SECOND
    gigabits = (100, 400, 3200)
    rows = [["GPUs", *(f"{rate:,} Gbit/s a host" for rate in gigabits)]]
    for gpus in (64, 256, 1024):
        rows.append([f"{gpus:,}"])
        for rate in gigabits:
            cluster = Cluster(gpus // GPUS_A_HOST, rate * 1e9 / 8, ranks_a_host=GPUS_A_HOST)
            efficiency = compute / step_seconds(compute, cluster, EMBEDDINGS)
            rows[-1].append(f"{efficiency * gpus * GPU_SAMPLES_A_SECOND:,.0f} ({efficiency:.0%})")
    print_table("An estimate, not a measurement: samples a second, and efficiency", rows)
