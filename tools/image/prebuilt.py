"""Stands in for `cargo build --release` in an image's stage, and takes seconds instead of minutes.

usage: prebuilt.py BINARY REPOSITORY CARGO_ARGUMENTS...

BINARY was built from REPOSITORY, and cargo has listed beside it every file that went into it. If the stage has all
those files, and cargo can resolve the workspace there, then the build would have had what it needs.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path


def sources(binary: Path, repository: Path) -> list[Path]:
    """The files of the repository that went into the binary, without those that the build itself generated."""
    listed = Path(f"{binary}.d").read_text(encoding="utf-8").partition(": ")[2]
    paths = [Path(word.replace("\\ ", " ")).resolve() for word in re.split(r"(?<!\\)\s+", listed.strip())]
    # A build script names a whole folder when it reads the files in it.
    files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    ours = [file for file in files if file.is_relative_to(repository) and not file.is_relative_to(binary.parent)]
    return [file.relative_to(repository) for file in ours]


def main(binary: Path, repository: Path, arguments: list[str]) -> str | None:
    if arguments != ["build", "--locked", "--release", "--bin", binary.name]:
        return f"a prebuilt {binary.name} cannot stand in for: cargo {' '.join(arguments)}"
    if subprocess.run(["cargo", "tree", "--locked", "--depth=0"], timeout=900).returncode != 0:
        return "cargo cannot read the workspace from the context: see .dockerignore"
    needed = sources(binary, repository)
    if not needed:
        return f"{binary} was not built from {repository}"
    if missing := [str(path) for path in needed if not path.exists()]:
        return f"the build needs files that are not in the context: {', '.join(missing)}"
    Path("target/release").mkdir(parents=True, exist_ok=True)
    shutil.copy(binary, "target/release")
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
