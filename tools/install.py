"""Installs the servers and programs that ./dev needs into .tools, at pinned versions.

A program on PATH is used when its version fits. Everything ends up linked from .tools/bin.
"""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
BIN = TOOLS / "bin"
RATTLER = "py-rattler==0.30.0"
DEADLINE = 900


@dataclass(frozen=True)
class Tool:
    program: str
    version_args: tuple[str, ...] | None  # None for a library
    fits: str  # a pattern for what version_args prints
    wanted: str
    conda: str | None = None
    debian: tuple[str, str, str] | None = None  # suite, package, path inside it
    system: str | None = None  # a package that needs too many others to be unpacked by itself


CATALOG = {
    "nats-server": Tool("nats-server", ("--version",), r"v2\.1\d\.", "2.10 or later",
                        debian=("trixie", "nats-server", "usr/sbin/nats-server")),
    "nats-server-2.9": Tool("nats-server", ("--version",), r"v2\.9\.", "2.9",
                            debian=("bookworm", "nats-server", "usr/sbin/nats-server")),
    "promtool": Tool("promtool", ("--version",), r"version (2\.[4-9]\d|3\.)", "2.40 or later",
                     debian=("bookworm", "prometheus", "usr/bin/promtool")),
    "libfaketime": Tool("libfaketimeMT.so.1", None, "", "0.9",
                        debian=("bookworm", "libfaketime", "usr/lib/*/faketime/libfaketimeMT.so.1")),
    "etcd": Tool("etcd", ("--version",), r"Version: 3\.[4-9]\.", "3.4 or later", conda="etcd==3.4.16"),
    "kube-apiserver": Tool("kube-apiserver", ("--version",), r"v1\.3[3-9]\.", "1.33 or later",
                           conda="kubernetes-server==1.34.3"),
    "kubectl": Tool("kubectl", ("version", "--client"), r"Client Version: v1\.3[3-5]\.\d+\n", "1.33 to 1.35",
                    conda="kubernetes-client==1.34.3"),
    "deno": Tool("deno", ("--version",), r"deno 2\.([89]|\d\d)", "2.8 or later", conda="deno==2.8.0"),
    "buf": Tool("buf", ("--version",), r"^1\.([5-9]\d)", "1.50 or later", conda="buf==1.66.0"),
    "docker-compose": Tool("docker-compose", ("version",), r"version (v?[2-9]\.|dev)", "2 or later",
                           conda="docker-compose==5.5.1"),
    "helm": Tool("helm", ("version", "--short"), r"^v4\.", "4", conda="kubernetes-helm==4.2.0"),
    "node": Tool("node", ("--version",), r"^v[2-9]\d\.", "20 or later", conda="nodejs==22.22.3"),
    "npm": Tool("npm", ("--version",), r"^\d\d\.", "10 or later", conda="nodejs==22.22.3"),
    "chromium": Tool("chromium", ("--version",), r"Chromium 1([3-9]\d|2[3-9])\.", "123 or later", system="chromium"),
    "chromedriver": Tool("chromedriver", ("--version",), r"ChromeDriver 1", "of Chromium's version",
                         system="chromium-driver"),
    "jaeger-all-in-one": Tool("jaeger-all-in-one", ("--help",), r"collector\.zipkin", "1.x", conda="jaeger==1.31.0"),
}


class Unavailable(Exception):
    """This machine cannot install the tool by itself."""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=DEADLINE)
    if done.returncode != 0:
        raise Unavailable(f"{command[0]} failed: {done.stderr.strip()[-800:]}")
    return done.stdout


def fits(tool: Tool, path: str | Path | None) -> bool:
    if path is None:
        return False
    if tool.version_args is None:
        return Path(path).is_file()
    try:
        # npm starts the node that is on PATH.
        env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
        done = subprocess.run([path, *tool.version_args], capture_output=True, text=True, timeout=60, env=env)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return re.search(tool.fits, done.stdout + done.stderr) is not None


def from_conda(name: str, tool: Tool, spec: str) -> Path:
    python = TOOLS / "python"
    if not (python / "rattler").is_dir():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", python, RATTLER)
    sys.path.insert(0, str(python))
    import rattler

    prefix = TOOLS / "conda" / name

    async def install() -> None:
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    try:
        asyncio.run(asyncio.wait_for(install(), DEADLINE))
    except Exception as error:
        raise Unavailable(f"conda-forge could not supply {spec}: {error}") from error
    found = [path for path in sorted(prefix.rglob(tool.program)) if path.is_file() and os.access(path, os.X_OK)]
    if not found:
        raise Unavailable(f"{spec} holds no {tool.program}")
    return found[0]


def from_debian(name: str, suite: str, package: str, inside: str) -> Path:
    """Unpacks one package with apt state of our own: no root, and the system stays as it is.

    A stable Debian suite keeps one upstream version, so naming the suite pins it.
    """
    keyring = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    if shutil.which("apt-get") is None or not keyring.exists():
        raise Unavailable("it comes from Debian, and this machine lacks apt or debian-archive-keyring")
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((uri for uri in sources if uri.rstrip("/").endswith("/debian")), None)
    if mirror is None:
        raise Unavailable("apt has no Debian mirror among its sources")
    state = TOOLS / "apt" / suite
    for folder in ("lists/partial", "cache/archives/partial", "parts"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} {suite} main\n")
    (state / "status").touch()
    apt = ["apt-get", "-qq"]
    for option, value in {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "parts",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
        "Dir::Cache": state / "cache",
        "Acquire::Languages": "none",
    }.items():
        apt += ["-o", f"{option}={value}"]
    target = TOOLS / "debian" / name
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    run(*apt, "update")
    run(*apt, "download", package, cwd=target)
    run("dpkg", "-x", next(target.glob("*.deb")), target)
    return next(target.glob(inside), target / inside)


def from_system(program: str, package: str) -> Path:
    """The one case that changes the system. It is meant for CI, so it never asks for privileges."""
    if shutil.which("apt-get") is None or os.geteuid() != 0:
        raise Unavailable(f"only root can install Debian's package {package}")
    run("apt-get", "-qq", "update")
    run("apt-get", "-qq", "install", "--yes", "--no-install-recommends", package, "fonts-liberation")
    return Path(shutil.which(program) or program)


def provide(name: str) -> None:
    tool = CATALOG[name]
    link = BIN / name
    if link.exists():
        return
    path: str | Path | None = shutil.which(tool.program)
    if not fits(tool, path):
        print(f"installing {name}", file=sys.stderr, flush=True)
        if platform.system() != "Linux":
            raise Unavailable("automatic installation works on Linux only")
        if tool.system:
            path = from_system(tool.program, tool.system)
        else:
            path = from_conda(name, tool, tool.conda) if tool.conda else from_debian(name, *tool.debian)
        if not fits(tool, path):
            raise Unavailable(f"{path} does not run here, or is not the version expected")
    BIN.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(path)


def main(names: list[str]) -> int:
    missing = 0
    for name in names:
        try:
            provide(name)
        except (Unavailable, subprocess.TimeoutExpired) as error:
            tool = CATALOG[name]
            print(f"cannot install {name}: {error}\n"
                  f"  Install {tool.program} {tool.wanted}, then put it on PATH or link it as .tools/bin/{name}.",
                  file=sys.stderr)
            missing += 1
    return 2 if missing else 0


if __name__ == "__main__":
    status = main(sys.argv[1:] or list(CATALOG))
    sys.stderr.flush()
    os._exit(status)  # rattler's threads can crash the interpreter while it shuts down
