"""What every part of the benchmark is given."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Setting:
    peers: Path
    scratch: Path
    steps: int
    rounds: int

    @property
    def data(self) -> Path:
        return self.peers.parent / "data"

    def peer_script(self, workload: str) -> list[str]:
        return [str(self.peers / "train.py"), workload, "ddp", "--steps", str(self.steps)]

    def take_turns(self, *turns: Callable[[], Mapping[str, float]]) -> dict[str, float]:
        """Returns the median over the rounds of each figure that a turn gives."""
        found: dict[str, list[float]] = {}
        for _ in range(self.rounds):
            for turn in turns:
                for name, figure in turn().items():
                    found.setdefault(name, []).append(figure)
                    print(f"{name}: {figure:.3f}", file=sys.stderr, flush=True)
        return {name: statistics.median(figures) for name, figures in found.items()}
