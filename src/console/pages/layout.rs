//! What every page has: the navigation, and the warning when its data is not current.

use std::{cmp::Reverse, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{Uri, request::Parts},
};
use maud::{DOCTYPE, Markup, html};

use super::{
    parts::{said, shown},
    rollout::awaits_wave,
};
use crate::{
    console::{Console, access::User, fleet::Snapshot},
    domain::{scope::Scope, target::Target, time::rough},
    ops::{rollout::RolloutView, status::Row},
    wire::proto::Hold,
};

/// An update that takes this long is worth a warning, even before it fails.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// One request for a page.
pub struct Visit {
    pub console: Arc<Console>,
    /// `None` before the sign-in. Such a page shows nothing about the fleet.
    pub user: Option<User>,
    pub snapshot: Snapshot,
    pub uri: Uri,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    None,
    Fleet,
    Holds,
    Letters,
    Changes,
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Infallible> {
        Ok(Self::new(console.clone(), parts.extensions.get().cloned(), parts.uri.clone()))
    }
}

impl Visit {
    pub fn new(console: Arc<Console>, user: Option<User>, uri: Uri) -> Self {
        Self { snapshot: console.fleet.snapshot(), console, user, uri }
    }

    pub fn may_change(&self) -> bool {
        self.console.settings.allow_changes
    }

    /// The site's row in each cluster.
    pub fn rows_of<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a Row> {
        let is_own = |row: &&Row| row.result.namespace == target.namespace() && row.result.decofile == target.name();
        self.snapshot.rows.iter().filter(is_own)
    }

    /// Whether this is the newest version's revision in every cluster, so that a rollback to it would undo nothing.
    /// A cluster that awaits its wave is not counted, since a rollback to the rollout's content would only skip the
    /// waves.
    pub fn is_wanted(&self, target: &Target, revision: &str) -> bool {
        let leading = self.rows_of(target).filter(|row| !awaits_wave(row));
        let mut versions = leading.filter_map(|row| row.version.as_ref()).peekable();
        versions.peek().is_some() && versions.all(|version| version.revision == revision)
    }

    /// The rollout of the site's newest publish, while that is under way or has stopped.
    pub fn rollout_of(&self, target: &Target) -> Option<&RolloutView> {
        self.rows_of(target).find_map(|row| row.now.rollout.as_ref())
    }

    /// The holds that cover the site, the narrowest first.
    pub fn holds_on(&self, target: &Target) -> Vec<&Hold> {
        let mut holds: Vec<&Hold> = self.rows_of(target).flat_map(|row| &row.now.holds).collect();
        holds.sort_by_key(|hold| Reverse(hold.scope.parse::<Scope>().ok()));
        holds.dedup_by_key(|hold| hold.breadth());
        holds
    }

    /// Whether the cluster is known to have no worker.
    pub fn is_away(&self, cluster: &str) -> bool {
        self.snapshot.workers.iter().flat_map(|all| all.iter()).any(|it| it.name == cluster && it.workers.is_empty())
    }

    pub fn parameters(&self) -> Vec<(String, String)> {
        serde_urlencoded::from_str(self.uri.query().unwrap_or("")).unwrap_or_default()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters().into_iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn user_name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.0)
    }

    /// A page that stays as it is, such as one that asks for a confirmation.
    pub fn page(&self, title: &str, section: Section, body: Markup) -> Markup {
        self.render(title, section, body, false)
    }

    pub fn live_page(&self, title: &str, section: Section, body: Markup) -> Markup {
        self.render(title, section, body, self.user.is_some())
    }

    fn render(&self, title: &str, section: Section, body: Markup, is_live: bool) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (title) " · decocast" }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/console.css";
                    script type="module" src="/assets/console.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    p #unreachable .banner role="alert" hidden {}
                    #page data-live[is_live] {
                        header { .bar {
                            a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "decocast" }
                            @if self.user.is_some() { (self.navigation(section)) }
                        } }
                        #warning role="alert" {
                            @if let Some(warning) = self.warning() { p.banner { (warning) } }
                        }
                        main #main { (body) }
                    }
                }
            }
        }
    }

    fn navigation(&self, current: Section) -> Markup {
        let (here, letters) = (|section| (section == current).then_some("page"), self.snapshot.letters.len());
        html! {
            nav aria-label="Sections" {
                a href="/" aria-current=[here(Section::Fleet)] { "Fleet" }
                a href="/holds" aria-current=[here(Section::Holds)] {
                    "Holds" @if !self.snapshot.holds.is_empty() { " " span.count.held { (self.snapshot.holds.len()) } }
                }
                a href="/letters" aria-current=[here(Section::Letters)] {
                    "Dead letters" @if letters > 0 { " " span.count { (letters) } }
                }
                a href="/changes" aria-current=[here(Section::Changes)] { "Changes" }
            }
            .who {
                @if !self.may_change() {
                    span.tag title="Start the console with --allow-changes to act from here" { "read-only" }
                }
                span { (shown(self.user_name())) }
                @if self.console.settings.token_file.is_some() {
                    form method="post" action="/sign-out" { button.link { "Sign out" } }
                }
            }
        }
    }

    fn warning(&self) -> Option<Markup> {
        self.user.as_ref()?;
        let (age, is_away) = (self.snapshot.read_at.map(|at| at.elapsed()), self.console.connection().is_err());
        let (lead, cause) = match &self.snapshot.failure {
            _ if is_away => (
                "NATS is away.",
                said("the console keeps trying. Check the server, and the address that the console was given"),
            ),
            Some(failure) => ("The fleet cannot be read.", said(failure)),
            None if age? > STALE_AFTER => ("This page is stale.", said("NATS is slow to answer")),
            None => return None,
        };
        Some(html! {
            strong { (lead) } " " @if let Some(age) = age { "What you see is " (rough(age)) " old. " } (cause)
        })
    }
}
