//! Choosing a canary's pod, which must take content and serve the baseline.

use std::collections::BTreeMap;

use crate::domain::{
    event::reason::Cause,
    machine::owner::work::{Serving, Work},
    record::progress::{Attempt, PodProgress},
    site::{
        answer::Answer,
        pod::{Pod, Token},
    },
    time::Millis,
};

/// What an owner has learned in its search for one canary's pod.
#[derive(Default)]
pub struct Search {
    /// The UID of the pod that is being given the baseline. Repairs of the others may be paused meanwhile.
    pub preparing: Option<String>,
    /// The pods that cannot be used, by UID, each with its name and its answer.
    passed_over: BTreeMap<String, (String, Answer)>,
}

pub enum Choice {
    Try(Pod),
    /// The best pod lacks the baseline.
    Prepare(String),
    Wait,
    /// No pod can be used. The name and the answer are those of the pod that is most likely to be usable later.
    Nobody(Option<(String, Answer)>),
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Serves,
    /// An answer is due that will show what the pod serves.
    Awaited,
    LacksBaseline,
    Refuses(Answer),
}

impl Search {
    pub fn pass_over(&mut self, pod: &Pod, answer: Answer) {
        self.passed_over.insert(pod.uid.clone(), (pod.name.clone(), answer));
    }

    /// `random`, from 0 to 1, picks among equally good pods, so that another try need not meet the same pod's trouble.
    pub fn choose(&mut self, serving: &Serving, work: &Work, now: Millis, random: f64) -> Choice {
        // A site that has answered 429 gets its pause, and not a trial on each of its other pods.
        if let Some(limiter) = self.passed_over.values().find(|(_, answer)| answer.cause == Some(Cause::RateLimited)) {
            return Choice::Nobody(Some(limiter.clone()));
        }
        let (mut open, mut pausing) = (Vec::new(), None);
        for pod in serving.snapshot.listed_pods().iter().filter(|pod| pod.address.is_ok()) {
            let Some(progress) = work.record.progress.get(&pod.uid) else { continue };
            match self.standing(pod, progress, serving, work, now) {
                _ if self.passed_over.contains_key(&pod.uid) => {}
                Standing::Refuses(answer) if answer.cause == Some(Cause::RateLimited) => {
                    pausing = Some((pod.name.clone(), answer));
                }
                // An earlier canary's pod gets the baseline back first, as far as quick attempts can do that.
                Standing::Awaited if work.record.gate.is_unproven(&pod.uid) => return Choice::Wait,
                Standing::Refuses(answer) => self.pass_over(pod, answer),
                standing => open.push((pod, standing)),
            }
        }
        let promise = |pod: &Pod| (pod.ready, matches!(pod.token, Token::Readable(_)));
        let best = open.iter().map(|(pod, _)| promise(pod)).max();
        let pick = |wanted: Standing| {
            let fits = |(pod, standing): &&(&Pod, Standing)| Some(promise(pod)) == best && *standing == wanted;
            let pods: Vec<&Pod> = open.iter().filter(fits).map(|(pod, _)| *pod).collect();
            pods.get((random * pods.len() as f64) as usize).or(pods.last()).copied()
        };
        match (pick(Standing::Serves), pick(Standing::Awaited), pick(Standing::LacksBaseline)) {
            (Some(pod), ..) => Choice::Try(pod.clone()),
            (None, Some(_), _) => Choice::Wait,
            (None, None, Some(pod)) => Choice::Prepare(pod.uid.clone()),
            (None, None, None) => {
                let may_pass = |(_, answer): &&(String, Answer)| answer.cause.is_some_and(Cause::is_transient);
                Choice::Nobody(pausing.or_else(|| self.passed_over.values().max_by_key(may_pass).cloned()))
            }
        }
    }

    fn standing(&self, pod: &Pod, progress: &PodProgress, serving: &Serving, work: &Work, now: Millis) -> Standing {
        let head = &serving.head;
        let is_sent_baseline = self.preparing.as_ref() == Some(&pod.uid) || work.record.gate.is_unproven(&pod.uid);
        let is_in_question = progress.sync.to_ask || progress.sync.undecided(head.content_id()).is_some();
        let failure = progress.deciding_attempt(pod, head, now).filter(|last| last.answer.cause.is_some());
        let is_pausing = |last: &Attempt| last.answer.cause == Some(Cause::RateLimited) && last.retry_at > Some(now);
        match failure {
            Some(last) if is_sent_baseline || is_pausing(last) => Standing::Refuses(last.answer),
            _ if is_in_question || work.in_flight.busy.contains(&pod.uid) => Standing::Awaited,
            None if progress.has_confirmed(head) && !progress.routes.awaits_second() => Standing::Serves,
            None if is_sent_baseline => Standing::Awaited,
            _ => Standing::LacksBaseline,
        }
    }
}
