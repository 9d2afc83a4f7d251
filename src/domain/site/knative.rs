//! Which Knative revisions take publishes, and whether they could accept one.

use super::pod::{Pod, Token};
use crate::domain::{event::reason::Cause, text::first_few};

#[derive(Clone, Debug)]
pub struct KnativeService {
    pub namespace: String,
    pub name: String,
    pub deployment_id: Option<String>,
    pub latest_created: Option<String>,
    pub latest_ready: Option<String>,
    /// The revisions that the Service routes to, each with its share in percent.
    pub traffic: Vec<(String, u32)>,
}

impl KnativeService {
    fn routes_to(&self, revision: &str) -> bool {
        self.traffic.iter().any(|(name, _)| name == revision)
    }
}

#[derive(Clone, Debug)]
pub struct KnativeRevision {
    pub namespace: String,
    pub name: String,
    pub service: String,
    pub deployment_id: Option<String>,
    pub token: Token,
    /// Knative's `routingState` label, when it is there: false for "reserve".
    pub routable: Option<bool>,
    pub deleted: bool,
}

impl KnativeRevision {
    /// The deployment id under which the revision takes publishes. `None` if it is retired or never took any.
    pub fn takes_publishes<'a>(&'a self, service: Option<&'a KnativeService>, has_pods: bool) -> Option<&'a str> {
        let name = Some(self.name.as_str());
        let in_use = match service {
            Some(service) => {
                service.latest_created.as_deref() == name
                    || service.latest_ready.as_deref() == name
                    || service.routes_to(&self.name)
                    || self.routable == Some(true)
            }
            None => self.routable != Some(false),
        };
        // A Service that was admitted before its Decofile arrived has the label, and its revision has not.
        let inherited = service
            .filter(|it| it.latest_created.as_deref() == name || it.routes_to(&self.name))
            .and_then(|it| it.deployment_id.as_deref());
        self.deployment_id.as_deref().or(inherited).filter(|_| !self.deleted && (in_use || has_pods))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SwapVerdict {
    HotSwap,
    FullDeploy,
    Unknown,
}

#[derive(Debug)]
pub struct Assessment {
    pub verdict: SwapVerdict,
    pub reason: &'static str,
    pub message: String,
}

impl Assessment {
    pub fn new(verdict: SwapVerdict, reason: &'static str, message: impl Into<String>) -> Self {
        Self { verdict, reason, message: message.into() }
    }
}

impl Token {
    /// Why a reload would be refused, going by the spec alone.
    pub fn obstacle(&self) -> Option<Cause> {
        match self {
            Self::Missing => Some(Cause::MissingReloadToken),
            Self::Unreadable => Some(Cause::TokenUnreadable),
            Self::Readable(_) => None,
        }
    }
}

/// Can the site take a hot swap? `pods` are its serving pods, each with the reason its probe was refused.
pub fn assess(revisions: &[KnativeRevision], pods: &[(&Pod, Option<Cause>)]) -> Assessment {
    let by_revision =
        revisions.iter().map(|revision| (format!("revision {}", revision.name), revision.token.obstacle()));
    let by_pod = pods.iter().map(|(pod, refusal)| (format!("pod {}", pod.name), pod.token.obstacle().or(*refusal)));
    let all: Vec<(String, Option<Cause>)> = by_revision.chain(by_pod).collect();
    for (cause, problem) in [
        (Cause::MissingReloadToken, "there is no reload token in"),
        (Cause::TokenUnreadable, "the worker cannot read the reload token of"),
        (Cause::TokenRejected, "the reload token is refused by"),
        (Cause::NotReloadRoute, "there is no reload route in"),
    ] {
        let names: Vec<String> = all.iter().filter(|(_, found)| *found == Some(cause)).map(|it| it.0.clone()).collect();
        if !names.is_empty() {
            let message = format!("{problem} {}: redeploy", first_few(names.into_iter()));
            return Assessment::new(SwapVerdict::FullDeploy, cause.as_str(), message);
        }
    }
    if all.is_empty() {
        return Assessment::new(
            SwapVerdict::Unknown,
            "NoRevision",
            "no revision or pod carries this Decofile's deployment id",
        );
    }
    let scaled = if pods.is_empty() { "; the site is scaled to zero" } else { "" };
    let troubled = pods.iter().filter_map(|(pod, refusal)| Some(format!("{} {}", pod.name, trouble((*refusal)?)?)));
    let troubled: Vec<String> = troubled.collect();
    let but = if troubled.is_empty() { String::new() } else { format!(", but {}", first_few(troubled.into_iter())) };
    Assessment::new(SwapVerdict::HotSwap, "TokenPresent", format!("the reload token is in place{scaled}{but}"))
}

/// What a pod does that would hold a publish up, although it needs no deploy.
pub fn trouble(refusal: Cause) -> Option<&'static str> {
    Some(match refusal {
        Cause::Timeout => "hangs",
        Cause::RateLimited => "answers 429",
        Cause::ConnectionRefused => "refuses connections",
        Cause::ConnectionBroken => "breaks connections",
        Cause::ServerError => "answers with a server error",
        Cause::Rejected | Cause::Redirected => "turns the request away",
        _ => return None,
    })
}
