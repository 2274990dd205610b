"""Figures beside the bounds that they are meant to meet, as plain tables."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    what: str
    figure: float
    relation: str
    bound: float

    @property
    def met(self) -> bool:
        return bool(RELATIONS[self.relation](self.figure, self.bound))

    def cells(self) -> list[str]:
        verdict = "met" if self.met else "MISSED"
        return [self.what, f"{self.figure:.2f}", f"{self.relation} {self.bound}", verdict]


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}")
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip(), flush=True)
