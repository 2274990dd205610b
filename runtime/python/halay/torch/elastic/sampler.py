"""A sampler that deals out what is left of an epoch among whichever ranks there are."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sized

from torch.utils.data import Sampler

from halay.torch.basics import rank, size


class ElasticSampler(Sampler[int]):
    """Give it to a TorchState, and call `record_batch` after each batch.

    Ranks take turns along one order of the examples, so those used are always the first
    `processed_num` of it, whatever the number of ranks was.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self.processed_num = 0
        self._resuming = False  # Between loading a state and going on from it.
        self.reset()

    def set_epoch(self, epoch: int) -> None:
        """Begins an epoch, unless it is the one that was interrupted."""
        if not (self._resuming and epoch == self.epoch):
            self.epoch, self.processed_num = epoch, 0
        self.reset()

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Each rank has used its next `batch_size` examples."""
        self.processed_num += batch_size * self.num_replicas
        self._resuming = False

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self.epoch, self.processed_num = state_dict["epoch"], state_dict["processed_num"]
        self._resuming = True
        self.reset()

    def reset(self) -> None:
        """Deals out the examples that have not been recorded."""
        self.num_replicas, self.rank = size(), rank()
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        self.remaining_indices = order[self.processed_num :]
        self.num_samples = -(-len(self.remaining_indices) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        self._resuming = False
        # All ranks must take the same number of steps, so the last turn is filled with repeats.
        padded = itertools.cycle(self.remaining_indices)
        self.indices = list(itertools.islice(padded, self.rank, self.total_size, self.num_replicas))
        return iter(self.indices)

    def __len__(self) -> int:
        return self.num_samples
