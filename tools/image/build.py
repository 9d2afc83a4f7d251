"""Runs a Dockerfile's steps without a container engine, on the context of the current folder.

Each stage is a folder, and this machine's programs stand in for those of the base image. The last stage ends up
read-only in OUT/root, and OUT/image.json says how to start it. What cannot be done faithfully is refused.
"""

import argparse
import json
import os
import posixpath
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import context
from context import Refused

LONGEST_STEP = 3 * 3600
IMAGE_PATH = ("/usr/local/bin", "/usr/bin")


@dataclass(frozen=True)
class Base:
    has_shell: bool = True
    programs: tuple[str, ...] = ()  # those that an entrypoint may start
    env: dict[str, str] = field(default_factory=dict)


BASES = {
    "rust": Base(),
    "denoland/deno": Base(programs=("deno",), env={"DENO_DIR": "/deno-dir"}),
    "gcr.io/distroless/cc-debian12": Base(has_shell=False),
}


@dataclass
class Stage:
    root: Path
    base: Base
    env: dict[str, str]
    workdir: str = "/"
    user: str = "0:0"
    entrypoint: list[str] = field(default_factory=list)

    def path(self, inside: str) -> Path:
        """Where a path of the image is on this machine."""
        return below(self.root, posixpath.join(self.workdir, inside))

    def variables(self) -> dict[str, str]:
        return {name: str(self.path(value)) if value.startswith("/") else value for name, value in self.env.items()}


def below(root: Path, path: str) -> Path:
    return root / posixpath.normpath(f"/{path}").lstrip("/")


def instructions(text: str) -> list[tuple[str, str]]:
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    joined = re.sub(r"\\[ \t]*\n", "", "\n".join(lines))
    words = [[*line.split(None, 1), ""] for line in joined.splitlines()]
    return [(keyword.upper(), rest.strip()) for keyword, rest, *_ in words]


def copy_entry(source: Path, target: Path) -> None:
    """Keeps modes and links, but not times: cargo would take an old file for one that it has compiled."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        target.mkdir(exist_ok=True)
    else:
        target.unlink(missing_ok=True)
        shutil.copy(source, target, follow_symlinks=False)


class Build:
    def __init__(self, work: Path, prebuilt: Path | None, cargo_target: Path | None) -> None:
        self.work, self.prebuilt, self.cargo_target = work, prebuilt, cargo_target
        self.context = work / "context"
        self.stages: list[Stage] = []
        self.named: dict[str, Stage] = {}

    def step(self, keyword: str, rest: str) -> None:
        if keyword != "RUN" and "$" in rest:
            raise Refused("variables are not expanded here")
        if keyword == "FROM":
            return self.begin(rest.split())
        if not self.stages:
            raise Refused("the first instruction must be FROM")
        stage = self.stages[-1]
        match keyword:
            case "WORKDIR":
                stage.workdir = posixpath.join(stage.workdir, rest)
                stage.path(".").mkdir(parents=True, exist_ok=True)
            case "COPY":
                self.copy(stage, rest.split())
            case "RUN":
                self.run(stage, rest)
            case "ENV" if all("=" in pair for pair in shlex.split(rest)):
                stage.env.update(pair.split("=", 1) for pair in shlex.split(rest))
            case "USER" if re.fullmatch(r"\d+:\d+", rest):
                stage.user = rest
            case "ENTRYPOINT" if rest.startswith("["):
                stage.entrypoint = json.loads(rest)
            case "EXPOSE" | "LABEL":
                pass
            case _:
                raise Refused("this instruction, or this form of it, is not known here")

    def begin(self, words: list[str]) -> None:
        base = BASES.get(re.split("[:@]", words[0])[0])
        if base is None:
            raise Refused(f"BASES does not say what {words[0]} holds")
        stage = Stage(self.work / f"stage-{len(self.stages)}", base, dict(base.env))
        stage.root.mkdir()
        for program in base.programs:
            found = shutil.which(program)
            if found is None:
                raise Refused(f"{program} is not on PATH")
            copy_entry(Path(found).resolve(), stage.path(f"/usr/bin/{program}"))
        self.stages.append(stage)
        if len(words) == 3:
            self.named[words[2]] = stage

    def copy(self, stage: Stage, words: list[str]) -> None:
        origin, place = self.context, "the context: see .dockerignore"
        if words and (name := words[0].removeprefix("--from=")) in self.named and name != words[0]:
            origin, place, words = self.named[name].root, f"the stage {name}", words[1:]
        if len(words) < 2 or any(word.startswith("--") or re.search(context.WILDCARDS, word) for word in words):
            raise Refused("only plain paths, and --from with an earlier stage's name, are known here")
        *sources, destination = words
        target = stage.path(destination)
        if len(sources) > 1 and not destination.endswith("/"):
            raise Refused("with several sources, the destination must end in /")
        for name in sources:
            source = below(origin, name)
            if not source.exists():
                raise Refused(f"{name} is not in {place}")
            if source.is_dir():
                for path in context.entries(source, []):
                    copy_entry(source / path, target / path)
            else:
                copy_entry(source, target / source.name if destination.endswith("/") or target.is_dir() else target)

    def run(self, stage: Stage, command: str) -> None:
        if not stage.base.has_shell:
            raise Refused("the base image has no shell")
        if command.startswith(("[", "--")) or re.search(r"""(^|[\s=<>"'])[/~]|\bapt(-get)?\b""", command):
            raise Refused("only a shell command that keeps to its working folder can run on this machine")
        env = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"} | stage.variables()
        if self.prebuilt:
            # The shell finds a function before it looks on PATH.
            stand_in = [sys.executable, Path(__file__).resolve().with_name("prebuilt.py"), self.prebuilt, Path.cwd()]
            command = f'cargo() {{ {shlex.join(map(str, stand_in))} "$@"; }}; {command}'
        if self.cargo_target and not stage.path("target").exists():
            self.cargo_target.mkdir(parents=True, exist_ok=True)
            stage.path("target").symlink_to(self.cargo_target)
        done = subprocess.run(["/bin/sh", "-c", command], cwd=stage.path("."), env=env, timeout=LONGEST_STEP)
        if done.returncode != 0:
            raise Refused(f"the command ended with {done.returncode}")


def export(stage: Stage, out: Path) -> None:
    """Leaves the image as its pod has it: read-only, but for /tmp."""
    if not stage.entrypoint:
        raise Refused("the image has no ENTRYPOINT")
    stage.root = stage.root.rename(out / "root")
    program, *arguments = stage.entrypoint
    places = [program] if "/" in program else [f"{folder}/{program}" for folder in IMAGE_PATH]
    found = next((stage.path(place) for place in places if stage.path(place).is_file()), None)
    if found is None:
        raise Refused(f"the entrypoint {program} is not in the image")
    stage.path("/tmp").mkdir(exist_ok=True)
    subprocess.run(["chmod", "-R", "a-w", stage.root], check=True, timeout=LONGEST_STEP)
    stage.path("/tmp").chmod(0o1777)
    uid, gid = map(int, stage.user.split(":"))
    (out / "image.json").write_text(json.dumps({
        "entrypoint": [str(found), *arguments], "workdir": str(stage.path(".")), "env": stage.variables(),
        "uid": uid, "gid": gid,
    }))


def main() -> int:
    def absolute(path: str) -> Path:
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dockerfile", type=Path)
    parser.add_argument("out", type=absolute, help="a new folder, outside the context")
    cargo = parser.add_mutually_exclusive_group()
    cargo.add_argument("--prebuilt", type=absolute, help="a binary built from the context's folder, in place of a build")
    cargo.add_argument("--cargo-target", type=absolute, help="a folder that is kept, for cargo to build in")
    args = parser.parse_args()
    # What a step creates gets the modes that it would get in a container.
    os.umask(0o022)
    args.out.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=args.out) as work:
        build = Build(Path(work), args.prebuilt, args.cargo_target)
        build.context.mkdir()
        try:
            for path in context.entries(Path.cwd(), context.rules_for(Path.cwd(), args.dockerfile)):
                copy_entry(Path(path), build.context / path)
            for keyword, rest in instructions(args.dockerfile.read_text(encoding="utf-8")):
                print(f"{args.dockerfile}: {keyword} {rest}", flush=True)
                build.step(keyword, rest)
            if not build.stages:
                raise Refused("there is no FROM")
            export(build.stages[-1], args.out)
        except (Refused, OSError, ValueError, subprocess.SubprocessError) as error:
            print(f"{args.dockerfile} does not build: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
