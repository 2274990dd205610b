"""Holds #include lines to the table in rooms.py."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from linter.rooms import DOORS, LIBRARIES, ROOMS, UNCHECKED

# Conditions are ignored, so this finds every file that could be included.
# #define covers computed includes such as HWY_TARGET_INCLUDE.
INCLUDE = re.compile(
    r'^[ \t]*#\s*(?:include|define\s+\w+)\s*(?:\\\n\s*)?["<]([^">\n]+)[">]', re.MULTILINE
)


def room_of(name: str) -> str | None:
    return max((room for room in [*ROOMS, UNCHECKED] if name.startswith(room)), default=None)


def library_of(name: str) -> str | None:
    return next((library for library, start in LIBRARIES.items() if re.match(start, name)), None)


class Includes:
    """Files are named from the root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.known: dict[str, list[tuple[int, str]]] = {}

    def of(self, file: str) -> list[tuple[int, str]]:
        """Each line's number and header. A library's or a generated header has none."""
        if file not in self.known:
            path = self.root / file
            text = path.read_text(errors="replace") if path.is_file() else ""
            self.known[file] = [
                (text.count("\n", 0, match.start()) + 1, self.resolve(file, match[1]))
                for match in INCLUDE.finditer(text)
            ]
        return self.known[file]

    def resolve(self, file: str, name: str) -> str:
        beside = os.path.normpath(Path(file).parent / name)
        return beside if (self.root / beside).is_file() else os.path.normpath(name)

    def libraries(self, header: str) -> set[str]:
        """Those that it belongs to or includes, however deeply."""
        reached = [header]
        for file in reached:
            reached.extend(name for _, name in self.of(file) if name not in reached)
        return {library for name in reached if (library := library_of(name))}

    def findings(self, file: str) -> Iterator[str]:
        room = room_of(file)
        if room == UNCHECKED:
            return
        if room is None:
            yield f"{file}: lies in no room"
            return
        allowed = {room, *ROOMS[room].split()}
        for door in DOORS:
            if {room, file} & set(door.users.split()):
                allowed.update(door.uses.split())
        for line, header in self.of(file):
            used = self.libraries(header)
            if header not in allowed and (other := room_of(header)):
                used.add(other)
            if refused := sorted(used - allowed):
                yield f"{file}:{line}: {room} may not use {' or '.join(refused)} ({header})"


def check_rooms(root: Path, files: list[Path]) -> bool:
    includes = Includes(root)
    found = [line for file in files for line in includes.findings(str(file.relative_to(root)))]
    if found:
        print(*found, "rooms: the table is in tools/linter/rooms.py", sep="\n", flush=True)
    return not found
