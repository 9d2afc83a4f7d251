//! Judging a pod by its pages, as a shopper would.
//!
//! One answer says little: a pod that has just been sent content may still serve the content before, and upstreams fail
//! now and then. So a page is fetched until it has been sound twice running, or has kept failing for much longer.

use std::collections::BTreeSet;

use super::trial_plan::TrialPlan;

const SOUND_AFTER: u8 = 2;
/// An upstream that fails one request in five does so this many times running once in 400,000 tries.
const FAILED_AFTER: u8 = 8;
/// A page that gives no answer takes seconds to do so, and so counts as this many failures.
const SILENCE_COUNTS: u8 = 3;
/// A page that has come to no verdict by then does not keep failing.
const MOST_ROUNDS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Desktop,
    Phone,
}

/// A page, as one kind of device asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub path: String,
    pub device: Device,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PageAnswer {
    /// No response, or one that broke off.
    #[default]
    Silence,
    /// Redirects that lead back to where they began.
    Loop,
    Response(u16, BrokenSections),
}

/// The fallbacks that the runtime has put in a page, in place of sections that threw.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BrokenSections {
    pub count: u32,
    /// The first few different names.
    pub names: Vec<String>,
}

/// A view, and what it is held to.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub view: View,
    pub before: Before,
}

/// How a page was under the baseline.
#[derive(Clone, Debug, PartialEq)]
pub enum Before {
    Sound(u16, BrokenSections),
    /// The baseline has no such page, and whatever else answers its path may be down.
    Missing {
        was_down: bool,
    },
}

impl PageAnswer {
    /// 412 is the runtime's answer to every page when an app has failed to install.
    fn is_down(&self) -> bool {
        !matches!(self, Self::Response(status, _) if *status < 500 && *status != 412)
    }
}

impl Check {
    fn is_failed_by(&self, answer: &PageAnswer) -> bool {
        match (&self.before, answer) {
            (Before::Sound(_, before), PageAnswer::Response(status, now)) => *status >= 400 || now.count > before.count,
            _ => answer.is_down(),
        }
    }
}

/// A check that has kept failing, and the last answer.
#[derive(Clone, Debug)]
pub struct Failure {
    pub check: Check,
    pub answer: PageAnswer,
}

/// Some checks on one pod, round by round.
#[derive(Debug)]
pub struct Watch {
    watched: Vec<Watched>,
    rounds: u8,
}

#[derive(Debug)]
struct Watched {
    check: Check,
    last: PageAnswer,
    /// How many answers in a row were of each kind. A 429 teaches nothing, and so ends neither of the other runs.
    sound: u8,
    failed: u8,
    rate_limited: u8,
}

impl Watched {
    fn is_sound(&self) -> bool {
        self.sound >= SOUND_AFTER
    }

    fn has_failed(&self) -> bool {
        self.failed >= FAILED_AFTER
    }

    fn is_rate_limited(&self) -> bool {
        self.rate_limited >= SOUND_AFTER
    }

    fn is_open(&self) -> bool {
        !self.is_sound() && !self.has_failed() && !self.is_rate_limited()
    }

    fn record(&mut self, answer: PageAnswer) {
        if matches!(answer, PageAnswer::Response(429, _)) {
            self.rate_limited += 1;
            return;
        }
        (self.sound, self.failed, self.rate_limited) = match answer {
            PageAnswer::Silence => (0, self.failed + SILENCE_COUNTS, 0),
            _ if self.check.is_failed_by(&answer) => (0, self.failed + 1, 0),
            _ => (self.sound + 1, 0, 0),
        };
        self.last = answer;
    }

    /// What a page is held to, given that this was its watch under the baseline. `None` if it can tell nothing.
    fn before(&self, site_is_up: bool) -> Option<Before> {
        match (&self.check.before, &self.last) {
            _ if !self.is_sound() && !self.has_failed() => None,
            (Before::Missing { .. }, _) => {
                (self.is_sound() || site_is_up).then_some(Before::Missing { was_down: self.has_failed() })
            }
            (Before::Sound(..), PageAnswer::Response(status @ ..400, broken)) => {
                Some(Before::Sound(*status, broken.clone()))
            }
            (Before::Sound(..), _) => None,
        }
    }
}

impl Watch {
    pub fn new(checks: Vec<Check>) -> Self {
        let watched = |check| Watched { check, last: PageAnswer::Silence, sound: 0, failed: 0, rate_limited: 0 };
        Self { watched: checks.into_iter().map(watched).collect(), rounds: 0 }
    }

    /// The watch under the baseline. It expects every page to be faultless, so that a fault is excused only if it lasts.
    pub fn of_baseline(plan: &TrialPlan) -> Self {
        let check = |path: &String, device| Check {
            view: View { path: path.clone(), device },
            before: match plan.added.contains(path) {
                true => Before::Missing { was_down: false },
                false => Before::Sound(200, BrokenSections::default()),
            },
        };
        Self::new(
            plan.paths.iter().flat_map(|path| [check(path, Device::Desktop), check(path, Device::Phone)]).collect(),
        )
    }

    /// The views to fetch next. There are none once every check has its verdict.
    pub fn open_views(&self) -> Vec<View> {
        let open = self.watched.iter().filter(|it| self.rounds < MOST_ROUNDS && it.is_open());
        open.map(|it| it.check.view.clone()).collect()
    }

    /// Takes the answers to [`Self::open_views`].
    pub fn record(&mut self, answers: Vec<PageAnswer>) {
        self.rounds += 1;
        self.watched.iter_mut().filter(|it| it.is_open()).zip(answers).for_each(|(it, answer)| it.record(answer));
    }

    /// Whether a check that is still open was not sound in the last round.
    pub fn is_in_doubt(&self) -> bool {
        self.watched.iter().any(|it| it.is_open() && (it.sound == 0 || it.rate_limited > 0))
    }

    /// For a watch [`Self::of_baseline`], the checks that new content must pass.
    pub fn checks(&self) -> Vec<Check> {
        let site_is_up = self.watched.iter().any(|it| matches!(it.before(false), Some(Before::Sound(..))));
        let check = |it: &Watched| Some(Check { view: it.check.view.clone(), before: it.before(site_is_up)? });
        self.watched.iter().filter_map(check).collect()
    }

    pub fn failures(&self) -> Vec<Failure> {
        let failed = self.watched.iter().filter(|it| it.has_failed());
        failed.map(|it| Failure { check: it.check.clone(), answer: it.last.clone() }).collect()
    }

    pub fn is_rate_limited(&self) -> bool {
        self.watched.iter().any(Watched::is_rate_limited)
    }

    pub fn is_sound(&self, view: &View) -> bool {
        self.watched.iter().any(|it| it.check.view == *view && it.is_sound())
    }

    /// How many pages were sound on some device.
    pub fn sound_pages(&self) -> usize {
        self.watched.iter().filter(|it| it.is_sound()).map(|it| &it.check.view.path).collect::<BTreeSet<_>>().len()
    }
}

impl Failure {
    /// Whether the page must be sound again under the baseline before the content is blamed.
    pub fn can_recover(&self) -> bool {
        self.check.before != Before::Missing { was_down: true }
    }
}

/// Says what the first of the `failures` is. It names the device only if the page has failed on no other.
pub fn describe(failures: &[Failure]) -> String {
    let Some(Failure { check: Check { view, before }, answer }) = failures.first() else { return String::new() };
    let device = match view.device {
        _ if failures.iter().filter(|it| it.check.view.path == view.path).count() > 1 => "",
        Device::Desktop => " on a desktop",
        Device::Phone => " on a phone",
    };
    let now = match answer {
        PageAnswer::Silence => "gives no answer".into(),
        PageAnswer::Loop => "redirects to itself".into(),
        PageAnswer::Response(status, _) => format!("answers {status}"),
    };
    match (before, answer) {
        (Before::Missing { .. }, _) => format!("the added page {}{device} {now}", view.path),
        (Before::Sound(_, before), PageAnswer::Response(..400, broken)) => {
            let new = broken.names.iter().find(|name| !before.names.contains(name)).or(broken.names.first());
            format!("the page {}{device} now has the broken section {}", view.path, new.map_or("", String::as_str))
        }
        (Before::Sound(status, _), _) => {
            format!("the page {}{device} answered {status} before, and now {now}", view.path)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A status, `0` for silence, `loop`, or the one-letter names of broken sections.
    fn answer(word: &str) -> PageAnswer {
        let names: Vec<String> = word.chars().map(String::from).collect();
        match (word, word.parse()) {
            ("0", _) => PageAnswer::Silence,
            ("loop", _) => PageAnswer::Loop,
            (_, Ok(status)) => PageAnswer::Response(status, BrokenSections::default()),
            _ => PageAnswer::Response(200, BrokenSections { count: names.len() as u32, names }),
        }
    }

    /// The page `/p` gives the `answers` over and over, and `/` is always sound.
    fn run(mut watch: Watch, answers: &str) -> Watch {
        for word in answers.split(' ').cycle() {
            let views = watch.open_views();
            if views.is_empty() {
                break;
            }
            watch.record(views.iter().map(|view| answer(if view.path == "/" { "200" } else { word })).collect());
        }
        watch
    }

    fn outcome(is_added: bool, before: &str, after: &str) -> String {
        let added = if is_added { vec!["/p".into()] } else { Vec::new() };
        let plan = TrialPlan { paths: vec!["/".into(), "/p".into()], added, ..TrialPlan::default() };
        let watch = run(Watch::new(run(Watch::of_baseline(&plan), before).checks()), after);
        match describe(&watch.failures()) {
            _ if watch.is_rate_limited() => "limited".into(),
            failure if failure.is_empty() => format!("{} sound", watch.sound_pages()),
            failure => failure,
        }
    }

    #[test]
    fn only_a_page_that_was_sound_and_keeps_failing_fails() {
        for (before, after, expected) in [
            ("200", "412", "the page /p answered 200 before, and now answers 412"),
            ("200", "404", "the page /p answered 200 before, and now answers 404"),
            ("302", "200 0 429 0 0", "the page /p answered 302 before, and now gives no answer"),
            ("200", "loop", "the page /p answered 200 before, and now redirects to itself"),
            ("a", "ab", "the page /p now has the broken section b"),
            // The fault before was the pod's last content, and did not last.
            ("500 500 500 200 200", "500", "the page /p answered 200 before, and now answers 500"),
            ("a a a 200 200", "a", "the page /p now has the broken section a"),
            ("200", "503 503 a 503 503 200 301", "2 sound"),
            ("a", "a", "2 sound"),
            ("ab", "c", "2 sound"),
            ("200", "200 500", "1 sound"),
            ("500", "500", "1 sound"),
            ("404", "500", "1 sound"),
            ("429", "500", "1 sound"),
            ("200", "429", "limited"),
        ] {
            assert_eq!(outcome(false, before, after), expected, "{before}, then {after}");
        }
    }

    #[test]
    fn an_added_page_fails_only_by_being_down() {
        for (before, after, expected) in [
            ("404", "500", "the added page /p answers 500"),
            ("500", "loop", "the added page /p redirects to itself"),
            ("200", "404", "2 sound"),
            ("404", "a", "2 sound"),
        ] {
            assert_eq!(outcome(true, before, after), expected, "{before}, then {after}");
        }
    }
}
