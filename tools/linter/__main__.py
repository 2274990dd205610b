"""Sorts files by language and runs each language's linters, all of them even if one fails."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from linter.clang_tidy import check_in_some_flavour
from linter.includes import check_rooms
from linter.workspace import Workspace

LANGUAGES = dict.fromkeys((".cc", ".h", ".cu", ".cuh"), "c++") | {".sh": "shell"}
LANGUAGES |= dict.fromkeys((".py", ".pyi"), "python")


def language(file: Path) -> str | None:
    if file.suffix:
        return LANGUAGES.get(file.suffix)
    with file.open("rb") as stream:
        first_line = stream.readline(200).rstrip()
    return "shell" if first_line.startswith(b"#!") and first_line.endswith(b"sh") else None


def list_files(root: Path, paths: list[Path]) -> list[Path]:
    """Expands folders to the files in them that git does not ignore."""
    files = set()
    for path in (path.resolve() for path in paths):
        if not path.exists():
            sys.exit(f"lint: {path} does not exist")
        if not path.is_relative_to(root):
            sys.exit(f"lint: {path} is outside {root}")
        if path.is_file():
            files.add(path)
            continue
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listing = subprocess.run(command, cwd=path, stdout=subprocess.PIPE, check=False)
        if listing.returncode != 0:
            sys.exit(f"lint: git cannot list the files in {path}")
        files.update(path / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name)
    return sorted(file for file in files if file.is_file())


def lint(workspace: Workspace, files: list[Path]) -> list[str]:
    """Returns the names of the linters that failed."""
    root = workspace.root
    cxx, python, shell = (
        [file for file in files if language(file) == name] for name in ("c++", "python", "shell")
    )
    typed = [file for file in python if not file.is_relative_to(root / "tests")]
    mypy = [f"--cache-dir={workspace.cache}/mypy"]
    mypy += [f"--python-executable={workspace.environment}/bin/python"]
    failed = []
    for name, options, inputs in [
        ("clang-format", ["--dry-run", "--Werror"], cxx),
        ("shellcheck", ["--external-sources"], shell),
        ("ruff check", ["--quiet", "--no-cache"], python),
        ("ruff format", ["--quiet", "--no-cache", "--diff"], python),
        ("mypy", ["--no-error-summary", *mypy], typed),
    ]:
        program, *subcommand = name.split()
        names = [str(file.relative_to(root)) for file in inputs]
        command = [workspace.tool(program), *subcommand, *options, "--", *names]
        if inputs and subprocess.run(command, cwd=root, check=False).returncode != 0:
            failed.append(name)
    if not check_rooms(root, cxx):
        failed.append("rooms")
    if cxx and not check_in_some_flavour(workspace, cxx):
        failed.append("clang-tidy")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser()
    for folder in ("root", "build", "environment", "linters", "cache"):
        parser.add_argument(f"--{folder}", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("paths", type=Path, nargs="*")
    arguments = vars(parser.parse_args())
    paths = arguments.pop("paths")
    workspace = Workspace(**arguments)
    # It served to find this package, and would make mypy take tools/ for a library.
    os.environ.pop("PYTHONPATH", None)
    if failed := lint(workspace, list_files(workspace.root, paths or [workspace.root])):
        sys.exit(f"lint: failed: {', '.join(failed)}")
    print("lint: passed")


if __name__ == "__main__":
    main()
