"""Runs clang-tidy and remembers what passed, by content rather than by path or time."""

import dataclasses
import hashlib
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from linter.includes import INCLUDE
from linter.workspace import Workspace

# The comparison with other systems builds this itself, in Open MPI's environment.
MPI_PROGRAM = "tools/benchmarks/exchange_peers/mpi_allreduce.cc"


def packages(environment: Path) -> list[str]:
    """Names, versions and builds, which stand for the tools and the third-party headers."""
    return sorted(record.name for record in (environment / "conda-meta").glob("*.json"))


def implicit_flags(environment: Path) -> list[str]:
    """Spells out for clang the paths that the environment's GCC has built in."""

    def ask(question: str) -> Path:
        answer = subprocess.check_output([environment / "bin" / "g++", question], text=True)
        return Path(answer.strip()).resolve()

    gcc = ask("-print-libgcc-file-name").parent
    return [
        f"--gcc-install-dir={gcc}",
        f"--sysroot={ask('-print-sysroot')}",
        f"-isystem{environment}/include",
        f"-idirafter{gcc}/include",
    ]


def compile_flags(command: str) -> list[str]:
    """Drops the compiler, its input and output, and its warnings, which the build reports."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-c", "-o"):
            next(words)
        elif not word.startswith("-W"):
            flags.append(word)
    return flags


class ClangTidy:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.passed = workspace.cache / "clang-tidy"
        self.passed.mkdir(parents=True, exist_ok=True)
        implicit = implicit_flags(workspace.environment)
        database = json.loads((workspace.build / "compile_commands.json").read_text())
        self.flags = {
            source: [*compile_flags(entry["command"]), *implicit, "-w"]
            for entry in database
            if not (source := Path(entry["file"]).resolve()).is_relative_to(workspace.build)
        }
        self.packages = [*packages(workspace.environment), *packages(workspace.linters)]
        self.includes: dict[Path, list[Path]] = {}

    def unused(self, files: list[Path]) -> list[Path]:
        """Those that this build neither compiles nor includes."""
        used = {file for source in self.flags for file in self.inputs(source)}
        return [file for file in files if file not in used]

    def add_mpi_program(self) -> None:
        """Gives it the flags of the benchmark whose code it shares, and Open MPI's headers."""
        root = self.workspace.root
        script = 'set -euo pipefail; source "$1"; ensure_environment "$2" found; printf %s "$found"'
        recipe = (root / MPI_PROGRAM).with_name("openmpi-environment.yml")
        environment = subprocess.check_output(
            ["bash", "-c", script, "bash", root / "tools/shell/environment.sh", recipe], text=True
        )
        shared = self.flags[root / "tools/bench/bare_sum.cc"]
        self.flags[root / MPI_PROGRAM] = [*shared, f"-isystem{environment}/include"]

    def check(self, files: list[Path]) -> bool:
        """Checks sources, and headers through a source that includes them."""
        # clang-tidy cannot parse what only nvcc compiles.
        parsable = [source for source in self.flags if source.suffix != ".cu"]
        sources = [file for file in files if file in parsable]
        covered = {file for source in sources for file in self.inputs(source)}
        for file in files:
            if file in covered:
                continue
            users = [source for source in parsable if file in self.inputs(source)]
            if not users:
                continue
            sources.append(min(users, key=lambda source: (source.stem != file.stem, source)))
            covered.update(self.inputs(sources[-1]))

        stale = [source for source in sources if not self.stamp(source).exists()]
        unchanged = len(sources) - len(stale)
        print(f"clang-tidy: {len(stale)} to check, {unchanged} unchanged", flush=True)
        with ThreadPoolExecutor(self.workspace.jobs) as pool:
            return all(list(pool.map(self.run, stale)))

    def run(self, source: Path) -> bool:
        stamp = self.stamp(source)
        result = subprocess.run(
            [self.workspace.tool("clang-tidy"), "--quiet", source, "--", *self.flags[source]],
            cwd=self.workspace.build,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        if result.returncode != 0:
            print(f"clang-tidy: {self.relative(source)} failed\n{result.stdout}", flush=True)
        elif stamp == self.stamp(source):  # Otherwise a file was edited meanwhile.
            stamp.touch()
        return result.returncode == 0

    def relative(self, file: Path) -> Path:
        return file.relative_to(self.workspace.root)

    def inputs(self, source: Path) -> list[Path]:
        """The source and every project or generated file that it includes, however deeply."""
        found = [source]
        for file in found:
            if file not in self.includes:
                folders = [file.parent, self.workspace.root, self.workspace.build / "generated"]
                names = INCLUDE.findall(file.read_text(errors="replace"))
                paths = [folder / name for name in names for folder in folders]
                self.includes[file] = [path.resolve() for path in paths if path.is_file()]
            found.extend(path for path in self.includes[file] if path not in found)
        return found

    def stamp(self, source: Path) -> Path:
        """The file whose existence says that this very input has passed."""
        workspace = self.workspace
        folders = [workspace.root / folder for folder in self.relative(source).parents]
        configs = [path for folder in folders if (path := folder / ".clang-tidy").exists()]
        facts = [*self.packages, *self.flags[source]]
        for file in [*configs, *self.inputs(source)]:
            facts.append(f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}")
        text = "\n".join(facts)
        places = {workspace.build: "<build>", workspace.root: "<root>"}
        places[workspace.environment] = "<environment>"
        # Longest first, since one folder may hold another.
        for place in sorted(places, key=lambda path: -len(str(path))):
            text = text.replace(str(place), places[place])
        return self.passed / hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def check_in_some_flavour(workspace: Workspace, files: list[Path]) -> bool:
    """Checks each file in the CPU flavour, or else in the CUDA one. One in neither fails."""
    cpu = ClangTidy(workspace)
    if workspace.root / MPI_PROGRAM in files:
        cpu.add_mpi_program()
    passed = cpu.check(files)
    if not (others := cpu.unused(files)):
        return passed
    prepare = [workspace.root / "tools/linter/prepare-cuda"]
    prepared = subprocess.run(prepare, stdout=subprocess.PIPE, text=True, check=False)
    if prepared.returncode != 0:
        print(f"clang-tidy: {cpu.relative(others[0])} needs the CUDA flavour, which failed")
        return False
    cuda = ClangTidy(dataclasses.replace(workspace, build=Path(prepared.stdout)))
    orphans = cuda.unused(others)
    for file in orphans:
        print(f"clang-tidy: no flavour compiles or includes {cuda.relative(file)}")
    return cuda.check(others) and passed and not orphans
