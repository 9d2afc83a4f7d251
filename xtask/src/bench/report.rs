//! The benchmark's figures, as text or JSON.

use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    pub work: String,
    pub timings: Vec<Timing>,
    pub figures: Vec<Figure>,
}

/// In milliseconds. The spread is from the first quartile to the third.
#[derive(Clone, Serialize)]
pub struct Timing {
    pub of: &'static str,
    pub runs: usize,
    pub median: f64,
    pub p99: f64,
    pub spread: [f64; 2],
}

#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub target: Option<String>,
    pub met: Option<bool>,
}

impl Timing {
    pub fn new(of: &'static str, mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let at = |share: f64| samples[((samples.len() as f64 * share).ceil() as usize).max(1) - 1];
        Self { of, runs: samples.len(), median: at(0.5), p99: at(0.99), spread: [at(0.25), at(0.75)] }
    }
}

impl Row {
    pub fn new(work: impl Into<String>, timings: &[Timing]) -> Self {
        Self { work: work.into(), timings: timings.into(), figures: Vec::new() }
    }

    pub fn with(mut self, name: impl Into<String>, value: f64) -> Self {
        self.figures.push(Figure { name: name.into(), value, target: None, met: None });
        self
    }

    pub fn at_most(self, name: impl Into<String>, value: f64, most: f64) -> Self {
        self.against(name, value, format!("≤ {most}"), value <= most)
    }

    pub fn at_least(self, name: impl Into<String>, value: f64, least: f64) -> Self {
        self.against(name, value, format!("≥ {least}"), value >= least)
    }

    fn against(mut self, name: impl Into<String>, value: f64, target: String, met: bool) -> Self {
        self.figures.push(Figure { name: name.into(), value, target: Some(target), met: Some(met) });
        self
    }

    pub fn text(&self) -> String {
        let timings = self.timings.iter().map(|Timing { of, runs, median, p99, spread: [low, high] }| {
            format!("  {of:<14} median {median:9.2} ms   p99 {p99:9.2}   quartiles {low:.2} to {high:.2}   n={runs}\n")
        });
        let figures = self.figures.iter().map(|Figure { name, value, target, met }| {
            let verdict = target
                .as_ref()
                .map(|target| format!("   target {target}: {}", if *met == Some(true) { "met" } else { "MISSED" }));
            format!("  {name:<52} {value:9.2}{}\n", verdict.unwrap_or_default())
        });
        format!("{}\n{}", self.work, timings.chain(figures).collect::<String>())
    }
}
