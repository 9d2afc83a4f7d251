"""Installs the servers and programs that ./dev needs into .tools, at pinned versions.

A program on PATH is used when its version fits. Everything ends up linked from .tools/bin.
Nothing here needs root or changes the system.
"""

import asyncio
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
BIN = TOOLS / "bin"
RATTLER = "py-rattler==0.30.0"
DEADLINE = 900

# A driver works only with the Chromium of its own version, so both come from PATH or both from Debian.
CHROMIUM = {"chromium": "usr/lib/chromium/chromium", "chromedriver": "usr/bin/chromedriver"}
# conda-forge's Firefox comes without the GTK libraries that it loads, also when it is headless.
FIREFOX = {"firefox": "usr/lib/firefox-esr/firefox-esr"}
# Of all that Debian's browsers depend on, these packages are unpacked. The C library must be this machine's,
# because it belongs to the loader, and a headless browser needs no graphics drivers.
BROWSER_PACKAGES = r"chromium|firefox|font|zlib|lib(?!c6$|llvm|z3|gl1-mesa|perl)"
# Without these rules of fontconfig, a family such as sans-serif gets whichever font comes first.
FONT_RULES = ("30-metric-aliases", "45-latin", "49-sansserif", "60-latin")


@dataclass(frozen=True)
class Tool:
    program: str
    version_args: tuple[str, ...] | None  # None for a library
    fits: str  # a pattern for what version_args prints
    wanted: str
    conda: str | None = None
    debian: tuple[str, str, str] | None = None  # suite, package, path inside it


CATALOG = {
    "nats-server": Tool("nats-server", ("--version",), r"v2\.1\d\.", "2.10 or later",
                        debian=("trixie", "nats-server", "usr/sbin/nats-server")),
    "nats-server-2.9": Tool("nats-server", ("--version",), r"v2\.9\.", "2.9",
                            debian=("bookworm", "nats-server", "usr/sbin/nats-server")),
    # No stable suite has so new a NATS, and conda-forge has none, so this version moves.
    "nats-server-newest": Tool("nats-server", ("--version",), r"v2\.(1[5-9]|[2-9]\d)\.", "2.15 or later",
                               debian=("forky", "nats-server", "usr/sbin/nats-server")),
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
    "chromium": Tool("chromium", ("--version",), r"Chromium 1([3-9]\d|2[3-9])\.", "123 or later"),
    "chromedriver": Tool("chromedriver", ("--version",), r"ChromeDriver 1", "of Chromium's version"),
    "firefox": Tool("firefox", ("--version",), r"Firefox 1[4-9]\d\.", "140 or later"),
    "geckodriver": Tool("geckodriver", ("--version",), r"geckodriver 0\.(3[6-9]|[4-9]\d)", "0.36 or later",
                        conda="geckodriver==0.36.0"),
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


def private_apt(suite: str) -> list[str]:
    """An apt-get command with state of our own, in which no package counts as installed.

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
    run(*apt, "update")
    return apt


def unpack(name: str, apt: list[str], packages: list[str]) -> Path:
    target = TOOLS / "debian" / name
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    run(*apt, "download", *packages, cwd=target)
    for archive in sorted(target.glob("*.deb")):
        run("dpkg", "-x", archive, target)
        archive.unlink()
    return target


def from_debian(name: str, suite: str, package: str, inside: str) -> Path:
    target = unpack(name, private_apt(suite), [package])
    return next(target.glob(inside), target / inside)


def browser_from_debian(name: str, package: str, programs: dict[str, str]) -> dict[str, Path]:
    """Unpacks a browser with its libraries and fonts, and gives a script that starts each of its programs."""
    apt = private_apt("bookworm")
    wanted = (package, "fonts-liberation", "fonts-dejavu-core")
    plan = run(*apt, "install", "--simulate", "--no-install-recommends", *wanted)
    packages = [each for each in re.findall(r"^Inst (\S+)", plan, re.MULTILINE) if re.match(BROWSER_PACKAGES, each)]
    target = unpack(name, apt, packages)
    fonts, share = target / "fonts.conf", escape(str(target / "usr/share"))
    rules = "".join(f"<include>{share}/fontconfig/conf.avail/{rule}.conf</include>" for rule in FONT_RULES)
    fonts.write_text(f"<fontconfig><dir>{share}/fonts</dir>{rules}"
                     '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>\n')
    patterns = ("lib/*-linux-*", "usr/lib/*-linux-*", "usr/lib/*-linux-*/pulseaudio")
    libraries = ":".join(str(folder) for pattern in patterns for folder in target.glob(pattern))
    for program, inside in programs.items():
        (target / program).write_text(
            "#!/bin/sh\n"
            f"export LD_LIBRARY_PATH={shlex.quote(libraries)} FONTCONFIG_FILE={shlex.quote(str(fonts))}\n"
            f'exec {shlex.quote(str(target / inside))} "$@"\n')
        (target / program).chmod(0o755)
    return {program: target / program for program in programs}


def install(name: str) -> dict[str, Path]:
    """Gives the path of each tool that came with this one."""
    print(f"installing {name}", file=sys.stderr, flush=True)
    if platform.system() != "Linux":
        raise Unavailable("automatic installation works on Linux only")
    tool = CATALOG[name]
    if tool.conda:
        return {name: from_conda(name, tool, tool.conda)}
    if tool.debian:
        return {name: from_debian(name, *tool.debian)}
    if name in FIREFOX:
        return browser_from_debian("firefox", "firefox-esr", FIREFOX)
    return browser_from_debian("chromium", "chromium-driver", CHROMIUM)


def provide(name: str) -> None:
    names = list(CHROMIUM) if name in CHROMIUM else [name]
    if all((BIN / each).exists() for each in names):
        return
    paths = {each: Path(found) for each in names if (found := shutil.which(CATALOG[each].program))}
    if not all(fits(CATALOG[each], paths.get(each)) for each in names):
        paths = install(name)
        for each, path in paths.items():
            if not fits(CATALOG[each], path):
                raise Unavailable(f"{path} does not run here, or is not the version expected")
    BIN.mkdir(parents=True, exist_ok=True)
    for each, path in paths.items():
        (BIN / each).unlink(missing_ok=True)
        (BIN / each).symlink_to(path)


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
