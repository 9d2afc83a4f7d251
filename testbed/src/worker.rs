//! The real binary: as a server, and as a command.

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::{Command, Stdio},
};

use rustix::{process::Signal, pty};
use tokio::io::AsyncWriteExt;

use super::{PATIENCE, Process, SECRET, address, eventually, get, until};

/// The program under test. Cargo names it for the integration tests, and `./dev` for everything else.
pub fn binary() -> PathBuf {
    let named = ["CARGO_BIN_EXE_decocast", "DECOCAST_BINARY"].into_iter().find_map(std::env::var_os);
    named.expect("run this through ./dev").into()
}

pub struct Worker {
    process: Process,
    pub url: String,
}

/// A command that has ended.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Worker {
    /// Does not wait for it to be ready.
    pub fn spawn(command: &mut Command) -> Self {
        let listen = format!("{}:19090", address());
        Self { process: Process::spawn(command.env("DECOCAST_LISTEN", &listen)), url: format!("http://{listen}") }
    }

    pub async fn start(command: &mut Command) -> Self {
        let mut worker = Self::spawn(command);
        let ready = async || {
            assert!(!worker.has_ended(), "the worker ended");
            worker.status("/readyz").await == 200
        };
        eventually("the worker is ready", ready).await;
        worker
    }

    pub async fn status(&self, path: &str) -> u16 {
        get(&format!("{}{path}", self.url)).await.map_or(0, |(status, _)| status)
    }

    pub async fn metrics(&self) -> String {
        let text = get(&format!("{}/metrics", self.url)).await.unwrap_or_default().1;
        assert!(!text.contains(SECRET));
        text
    }

    /// `series` is a name with its labels, as they are printed.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.metrics().await.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub async fn until_metric(&self, series: &str, value: Option<f64>) {
        eventually(&format!("{series} is {value:?}"), async || self.metric(series).await == value).await;
    }

    /// Waits until `/readyz` says these words, and checks that the metrics agree. Gives all that it says.
    pub async fn until_not_ready(&self, reason: &str, words: &str) -> String {
        let mut last = String::new();
        let says = async || {
            let (status, body) = get(&format!("{}/readyz", self.url)).await?;
            if std::mem::replace(&mut last, body.clone()) != body {
                eprintln!("/readyz: {body}");
            }
            (status == 503 && body.contains(words)).then_some(body)
        };
        let body = until(&format!("/readyz says {words}"), says).await;
        self.until_metric(&format!("decocast_not_ready{{reason=\"{reason}\"}}"), Some(1.0)).await;
        assert!(!body.contains(SECRET));
        body
    }

    pub async fn until_ready(&self) {
        eventually("the worker is ready", async || self.status("/readyz").await == 200).await;
    }

    pub async fn until_logged(&self, text: &str) {
        eventually(&format!("the log says {text}"), async || self.log().contains(text)).await;
    }

    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }
}

impl Deref for Worker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Worker {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let log = self.log();
        if !std::thread::panicking() {
            assert!(!log.contains(SECRET) && !log.contains("panicked"), "{log}");
        }
    }
}

/// Gives the end to type on, and the end that a command reads.
fn open_terminal() -> (std::os::fd::OwnedFd, std::os::fd::OwnedFd) {
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let keyboard = pty::openpt(flags).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}

impl CommandOutput {
    pub async fn of(command: &mut Command, input: &[u8]) -> Self {
        Self::run(command, Stdio::piped(), input).await
    }

    /// With a terminal for its input, on which `typed` is typed.
    pub async fn on_terminal(command: &mut Command, typed: &str) -> Self {
        let (keyboard, terminal) = open_terminal();
        rustix::io::write(&keyboard, typed.as_bytes()).unwrap();
        Self::run(command, terminal.into(), b"").await
    }

    /// With a terminal for its input. Once the command has asked its question, `meanwhile` is run and the answer is yes.
    pub async fn confirmed_after(command: &mut Command, meanwhile: impl Future<Output = ()>) -> Self {
        let (keyboard, terminal) = open_terminal();
        let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
        let command = command.stdin(terminal).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let converse = async {
            let mut asked = Vec::new();
            while !asked.ends_with(b"[y/N] ") {
                let read = tokio::io::AsyncReadExt::read_buf(child.stderr.as_mut().unwrap(), &mut asked).await.unwrap();
                assert!(read > 0, "the command did not ask: {}", String::from_utf8_lossy(&asked));
            }
            meanwhile.await;
            rustix::io::write(&keyboard, b"y\n").unwrap();
            let done = child.wait_with_output().await.unwrap();
            let [out, err] =
                [done.stdout, [asked, done.stderr].concat()].map(|bytes| String::from_utf8(bytes).unwrap());
            Self { code: done.status.code().unwrap_or(-1), out, err }
        };
        tokio::time::timeout(PATIENCE * 3, converse).await.expect("the command did not end")
    }

    async fn run(command: &mut Command, stdin: Stdio, input: &[u8]) -> Self {
        let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
        let mut child =
            command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let pipe = child.stdin.take();
        let feed = async move { pipe?.write_all(input).await.ok() };
        let (_, done) = tokio::join!(feed, tokio::time::timeout(PATIENCE * 3, child.wait_with_output()));
        let done = done.expect("the command did not end").unwrap();
        let [out, err] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(![&out, &err].iter().any(|text| text.contains(SECRET) || text.contains("panicked")), "{out}\n{err}");
        Self { code: done.status.code().unwrap_or(-1), out, err }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    /// On either of its outputs.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in:\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.out, self.err))
    }
}
