"""The build context: the files that a .dockerignore lets through, by Docker's rules.

They are not git's. A pattern is anchored at the root, the last one that matches a path or one of its folders decides,
and an exception can bring back a file from a folder that is left out.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

WILDCARDS = r"[*?\[\\]"
TOKEN = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^\]\\])+\]|.")


class Refused(Exception):
    """Docker would refuse this too, or it cannot be done without a container."""


@dataclass(frozen=True)
class Rule:
    pattern: str
    is_exception: bool
    expression: re.Pattern[str]

    def matches(self, path: str) -> bool:
        parts = path.split("/")
        return any(self.expression.fullmatch("/".join(parts[:depth + 1])) for depth in range(len(parts)))

    def may_match_inside(self, folder: str) -> bool:
        literal = re.split(WILDCARDS, self.pattern)[0]
        has_wildcard = literal != self.pattern
        return literal.startswith(f"{folder}/") or (has_wildcard and f"{folder}/".startswith(literal))


def translate(pattern: str) -> re.Pattern[str]:
    # Docker compares only the end of a path with such a pattern, so `**.go` matches `a/b.go`.
    if pattern.startswith("**") and pattern[2:3] != "/" and not re.search(WILDCARDS, pattern[2:]):
        return re.compile(".*" + re.escape(pattern[2:]))
    expression = ""
    for found in TOKEN.finditer(pattern):
        token = found.group()
        if token.startswith("**"):
            expression += ".*" if found.end() == len(pattern) else "(.*/)?"
        elif token in ("[", "\\"):
            raise Refused(f"the pattern {pattern} has a {token} that is not completed")
        elif token.startswith("["):
            expression += token
        else:
            expression += {"*": "[^/]*", "?": "[^/]"}.get(token, re.escape(token[-1]))
    return re.compile(expression)


def parse(text: str) -> list[Rule]:
    rules = []
    for line in text.removeprefix("\ufeff").splitlines():
        if line.startswith("#") or not line.strip():
            continue
        is_exception = line.strip().startswith("!")
        pattern = line.strip().removeprefix("!").strip()
        if not pattern:
            raise Refused("a ! needs a pattern after it")
        pattern = posixpath.normpath(pattern).lstrip("/")
        rules.append(Rule(pattern, is_exception, translate(pattern)))
    return rules


def is_ignored(rules: list[Rule], path: str) -> bool:
    deciding = next((rule for rule in reversed(rules) if rule.matches(path)), None)
    return deciding is not None and not deciding.is_exception


def entries(root: Path, rules: list[Rule], folder: str = "") -> Iterator[str]:
    """The files, links and folders of the context, relative to root. Links are not followed."""
    for entry in sorted(os.scandir(root / folder), key=lambda it: it.name):
        path = posixpath.join(folder, entry.name)
        is_kept = not is_ignored(rules, path)
        if is_kept:
            yield path
        is_searched = is_kept or any(rule.is_exception and rule.may_match_inside(path) for rule in rules)
        if is_searched and entry.is_dir(follow_symlinks=False):
            yield from entries(root, rules, path)


def rules_for(root: Path, dockerfile: Path) -> list[Rule]:
    """A Dockerfile's own ignore file replaces the root's."""
    for path in (Path(f"{dockerfile}.dockerignore"), root / ".dockerignore"):
        if path.exists():
            return parse(path.read_text(encoding="utf-8"))
    return []
