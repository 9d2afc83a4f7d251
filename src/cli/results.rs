//! Printing results, and choosing the exit status by them.

use super::{Exit, changes, output::Output};
use crate::{
    ops::results::Answers,
    wire::proto::{Outcome, PodState, ResultEvent},
};

pub fn exit(answers: &Answers) -> Exit {
    if answers.results.values().any(|result| result.outcome() == Outcome::DeadLettered) {
        Exit::BadNews
    } else if answers.unanswered.is_empty() {
        Exit::Fine
    } else {
        Exit::CannotTell
    }
}

/// Prints a result in one line, then its findings and the pods that are in trouble.
pub fn show(out: &Output, lead: &str, result: &ResultEvent) {
    out.line(&format!("{lead}: {} ({}): {}", result.outcome().words(), result.reason, result.message));
    result.findings.iter().for_each(|finding| out.line(&format!("  {}", changes::finding(finding))));
    out.pods(result.pods.iter().filter(|pod| matches!(pod.state(), PodState::Failed | PodState::RateLimited)));
    if let Some(number) = result.dead_letter {
        let is = if result.replay > 0 { "is now" } else { "is" };
        out.line(&format!("  It {is} letter {number}: see `decocast dlq show {number}`."));
    }
}
