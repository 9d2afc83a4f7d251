"""The image runner must fail wherever Docker would, or it proves nothing."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import context

BUILD = Path(__file__).resolve().with_name("build.py")
CRATE = {
    "Cargo.toml": '[workspace]\nmembers = ["member"]\n[package]\nname = "app"\nversion = "1.0.0"\nedition = "2024"\n',
    "member/Cargo.toml": '[package]\nname = "member"\nversion = "1.0.0"\nedition = "2024"\n',
    "member/src/lib.rs": "",
    "build.rs": 'fn main() { println!("cargo:rerun-if-changed=proto"); std::fs::read("proto/a.proto").unwrap(); }',
    "proto/a.proto": "",
    "src/main.rs": 'fn main() { print!("{}", include_str!("../assets/a greeting")); }',
    "assets/a greeting": "hello",
    "Dockerfile": """FROM rust:1 AS build
                     WORKDIR /source
                     COPY . .
                     RUN cargo build --locked --release \\
                         --bin app
                     FROM gcr.io/distroless/cc-debian12:nonroot
                     COPY --from=build /source/target/release/app /usr/local/bin/
                     USER 7:8
                     ENTRYPOINT ["app"]""",
}


class Images(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(subprocess.run, ["sh", "-c", 'chmod -R u+w "$0" && rm -r "$0"', self.scratch], check=True)
        self.tree = self.scratch / "tree"
        self.out = self.scratch / "out"

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / name).write_text(text)

    def build(self, *flags: str | Path) -> subprocess.CompletedProcess[str]:
        self.out = Path(tempfile.mkdtemp(dir=self.scratch)) / "out"
        command = [sys.executable, BUILD, "Dockerfile", self.out, *flags]
        return subprocess.run(command, cwd=self.tree, capture_output=True, text=True, timeout=300)

    def test_patterns_follow_dockers_rules(self) -> None:
        for patterns, ignored, kept in [
            ("*/temp*", "a/temporary.txt a/temp/b", "temp a/b/temp"),
            ("temp?", "tempa tempb/c", "temp a/tempa temp/a"),
            ("target", "target target/a", "a/target targets"),
            ("/a/./b/../c/", "a/c a/c/d", "a/b"),
            ("**/*.go", "a.go a/b/c.go", "a.god axgo"),
            ("**.go", "a.go a/b.go", "a.rs"),
            ("a/**/b", "a/b a/x/y/b", "a/xb"),
            ("a/**", "a/b a/b/c", "a"),
            ("*.md\n!README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md a/b.md"),
            ("*.md\nREADME-secret.md\n!README*.md", "a.md", "README-secret.md"),
            ("*\n! src\nsrc/gen", ".git src/gen/a", "src/a src/.hidden"),
            ("[a-c]x\n[^a-c]y", "bx dy", "dx by"),
            ("a\\*\nb+(c)", "a* b+(c)", "ab bbc"),
            ("\ufeff#a\n #b\n  c  \r\n.", "#b c", "#a d"),
        ]:
            with self.subTest(patterns):
                rules, paths = context.parse(patterns), f"{ignored} {kept}".split()
                self.assertEqual([path for path in paths if context.is_ignored(rules, path)], ignored.split())
        for broken in ["!", "a[", "a\\"]:
            self.assertRaises(context.Refused, context.parse, broken)

    def test_an_exception_reaches_into_a_folder_that_is_left_out_but_not_through_a_link(self) -> None:
        self.write({"a/b/keep": "", "a/b/drop": "", "c/d/e.txt": "", "c/d/e.bin": ""})
        (self.tree / "link").symlink_to("c")
        found = context.entries(self.tree, context.parse("*\n!a/b/keep\n!**/*.txt"))
        self.assertEqual(list(found), ["a/b/keep", "c/d/e.txt"])

    def test_the_quick_build_and_the_real_one_fail_alike_for_each_kind_of_missing_file(self) -> None:
        self.write(CRATE)
        subprocess.run(["cargo", "build", "--quiet", "--target-dir=target"], cwd=self.tree, check=True, timeout=300)
        for flags in [("--prebuilt", self.tree / "target/debug/app"), ("--cargo-target", self.scratch / "kept")]:
            self.write({".dockerignore": "target"})
            self.assertEqual((done := self.build(*flags)).returncode, 0, done.stderr)
            image = json.loads((self.out / "image.json").read_text())
            self.assertEqual((subprocess.check_output(image["entrypoint"]), image["uid"]), (b"hello", 7))
            for left_out in ["member", "Cargo.lock", "assets", "proto/a.proto"]:
                with self.subTest(flags[0], left_out=left_out):
                    self.write({".dockerignore": f"target\n{left_out}"})
                    self.assertEqual(self.build(*flags).returncode, 1)

    def test_steps_that_docker_would_fail_or_that_need_a_container_are_refused(self) -> None:
        self.write({"a": "", "b": "", "left-out": "", "Dockerfile.dockerignore": "left-out", ".dockerignore": "a"})
        for steps, words in [
            ("FROM rust\nCOPY a left-out ./", "left-out is not in the context"),
            ("FROM rust\nCOPY a b c", "must end in /"),
            ("FROM rust\nCOPY --from=other a b", "earlier stage"),
            ("FROM rust\nRUN test -e a", "ended with 1"),
            (f"FROM rust\nRUN touch {self.scratch}/outside", "keeps to its working folder"),
            ("FROM gcr.io/distroless/cc-debian12\nRUN true", "no shell"),
            ("FROM alpine", "BASES"),
            ("FROM rust\nADD a b", "not known here"),
            ('FROM rust\nCOPY a /opt/a\nENTRYPOINT ["a"]', "entrypoint a is not in the image"),
        ]:
            with self.subTest(steps):
                self.write({"Dockerfile": steps})
                done = self.build()
                self.assertEqual(done.returncode, 1)
                self.assertIn(words, done.stderr)
