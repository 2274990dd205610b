"""Which ranks wait for each other in different groups. No coordinator sees more than one group."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Awaited:
    group: str  # Its identity.
    number: int  # Of the call within the group, from 1.
    name: str
    title: str  # The group's, for people.
    members: list[int]  # Like all ranks here, those of the default group.


@dataclass(frozen=True)
class Standstill:
    """What a rank's threads wait for, and how far it has got in each group."""

    host: str
    awaited: list[Awaited]
    calls: dict[str, int]
    # Whether only the end of one of those calls can make any thread run again.
    certain: bool


Standstills = Mapping[int, Standstill]


def _lacking(awaited: Awaited, ranks: Standstills) -> list[int]:
    return [
        member
        for member in awaited.members
        if member in ranks
        and ranks[member].calls.get(awaited.group, awaited.number) < awaited.number
    ]


def survey(first: int, look_up: Callable[[int], Standstill | None]) -> Standstills:
    """The standstills of this rank, of the groups that it waits in, and so on."""
    found, asked, queue = {}, {first}, [first]
    for rank in queue:
        if (standstill := look_up(rank)) is not None:
            found[rank] = standstill
            members = {member for awaited in standstill.awaited for member in awaited.members}
            queue += members - asked
            asked |= members
    return found


def stuck_among(ranks: Standstills) -> Standstills:
    """Those whose every call lacks one of the others.

    Certain standstills need not be of one moment. The first of these ranks to move would need a
    call that another has yet to make, and so that one would have moved before it.
    """
    while True:
        stuck = {
            rank: standstill
            for rank, standstill in ranks.items()
            if all(_lacking(awaited, ranks) for awaited in standstill.awaited)
        }
        if len(stuck) == len(ranks):
            return stuck
        ranks = stuck


def list_ranks(ranks: Iterable[int], most: int = 8) -> str:
    numbers = [str(rank) for rank in ranks]
    more = f" and {len(numbers) - most} more" if len(numbers) > most else ""
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers[:most])}{more}"


def table(stuck: Standstills, most: int = 12) -> str:
    lines: dict[tuple[str, str], list[int]] = {}
    for rank, standstill in sorted(stuck.items()):
        awaited = standstill.awaited[0]
        lacking = _lacking(awaited, stuck)
        doing = f"waiting for {awaited.name} (call {awaited.number}) in {awaited.title}, which "
        doing += f"{list_ranks(lacking)} {'have' if len(lacking) > 1 else 'has'} not called"
        lines.setdefault((standstill.host, doing), []).append(rank)
    rows = [
        f"\n  {list_ranks(ranks)} on host {host}: {doing}" for (host, doing), ranks in lines.items()
    ]
    return "".join(rows[:most]) + ("\n  and more" if len(rows) > most else "")
