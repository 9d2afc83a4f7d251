//! Printing. Text from pods and events is escaped on the way out, and a closed pipe is no error.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    sync::OnceLock,
};

use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::CommandError;
use crate::{
    domain::text::{is_unprintable, printable},
    wire::proto::PodResult,
};

const LONGEST_LINE: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Output {
    format: Format,
    failed: OnceLock<io::Error>,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { format, failed: OnceLock::new() }
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Writes the text without escaping it, so it must not come from pods or events.
    pub fn write(&self, text: &str) {
        self.stream(|to| to.write_all(text.as_bytes()));
    }

    /// Like [`Self::write`], for text that may be too long to put together first.
    pub fn stream(&self, print: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let mut to = BufWriter::new(io::stdout());
        if self.failed.get().is_none()
            && let Err(error) = print(&mut to).and_then(|()| to.flush())
        {
            let _ = self.failed.set(error);
        }
    }

    pub fn finish(self) -> Result<(), CommandError> {
        match self.failed.into_inner().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            Some(error) => Err(CommandError::Output(error)),
            None => Ok(()),
        }
    }

    /// Prints in text format only.
    pub fn line(&self, text: &str) {
        if !self.is_json() {
            self.write(&format!("{}\n", printable(text, LONGEST_LINE)));
        }
    }

    /// Prints in text format only, and nothing without rows.
    pub fn table<const N: usize>(&self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        self.table_of(&header, rows.into_iter().map(Vec::from));
    }

    /// Like [`Self::table`], for a number of columns that varies.
    pub fn table_of(&self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        if self.is_json() {
            return;
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header).set_content_arrangement(ContentArrangement::Dynamic);
        table.add_rows(
            rows.into_iter().map(|row| {
                row.into_iter().map(|cell| if cell.is_empty() { "-".into() } else { printable(&cell, 400) })
            }),
        );
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        if !table.is_empty() {
            self.write(&format!("{}\n", table.trim_fmt()));
        }
    }

    /// Prints in JSON format only.
    pub fn json(&self, value: &impl Serialize) {
        if self.is_json() {
            self.safe_json(|to| Ok(serde_json::to_writer_pretty(to, value)?));
        }
    }

    /// Like [`Self::json`] but on one line, for a program that reads one answer after another.
    pub fn json_line(&self, value: &impl Serialize) {
        if self.is_json() {
            self.safe_json(|to| Ok(serde_json::to_writer(to, value)?));
        }
    }

    /// Starts the next frame of a watch: a terminal is cleared, and any other output gets an empty line.
    pub fn next_frame(&self) {
        if !self.is_json() {
            self.write(if io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" });
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.get().is_some()
    }

    /// Prints a site's content. A terminal gets it with more escapes, and any other output gets its exact bytes.
    pub fn content(&self, json: &str) {
        if io::stdout().is_terminal() { self.safe_json(|to| to.write_all(json.as_bytes())) } else { self.write(json) }
    }

    /// Prints JSON through [`SafeJson`], and then a newline.
    fn safe_json(&self, print: impl FnOnce(&mut SafeJson<'_>) -> io::Result<()>) {
        self.stream(|to| {
            print(&mut SafeJson(to))?;
            writeln!(to)
        });
    }

    pub fn pods<'a>(&self, pods: impl Iterator<Item = &'a PodResult> + Clone) {
        let row = |pod: &PodResult| {
            [
                pod.name.clone(),
                pod.state().words().into(),
                pod.cause.clone(),
                unless_zero(pod.http_status),
                pod.attempts.to_string(),
            ]
        };
        self.table(["POD", "STATE", "CAUSE", "HTTP", "ATTEMPTS"], pods.clone().map(row));
        for (name, detail) in pods.filter_map(|pod| Some((&pod.name, pod.detail.as_ref()?))) {
            self.line(&format!("{name} said: {detail}"));
        }
    }
}

/// Passes JSON on with every unprintable character escaped, since JSON itself escapes only the ASCII controls. The
/// value stays the same. Each write must be whole characters, as serde_json's are.
struct SafeJson<'a>(&'a mut dyn Write);

impl Write for SafeJson<'_> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        let is_unsafe = |c: char| !matches!(c, '\n' | '\t') && is_unprintable(c);
        for part in String::from_utf8_lossy(json).split_inclusive(is_unsafe) {
            self.0.write_all(part.trim_end_matches(is_unsafe).as_bytes())?;
            if let Some(last) = part.chars().next_back().filter(|c| is_unsafe(*c) && *c != '\r') {
                write!(self.0, "\\u{:04x}", u32::from(last))?;
            }
        }
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints to standard error, for the person who reads the answer and not for programs.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text, LONGEST_LINE));
}

/// A progress bar, which is drawn only on a terminal.
pub fn progress(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style.progress_chars("=> "))
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal()
}

/// Asks before something that cannot be undone.
pub fn confirm(question: &str, yes: bool) -> Result<(), CommandError> {
    if yes {
        return Ok(());
    }
    if !can_ask() {
        return Err(CommandError::NoTerminal { question: question.into() });
    }
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(CommandError::Input)?;
    let agreed = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    if agreed { Ok(()) } else { Err(CommandError::NotConfirmed) }
}

pub fn unless_zero(number: u32) -> String {
    if number == 0 { String::new() } else { number.to_string() }
}
