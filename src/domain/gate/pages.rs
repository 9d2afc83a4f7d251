//! Judging a pod by its pages, as a shopper would.
//!
//! One answer says little: a pod that has just been sent content may still serve the content before, and upstreams fail
//! now and then. So a page is fetched until it has been sound twice running, or has kept failing for much longer.

use std::{collections::BTreeSet, time::Duration};

use super::trial_plan::TrialPlan;

const SOUND_AFTER: u8 = 2;
/// A page has failed once its bad answers in a row weigh this much.
const FAILED_AT: u8 = 16;
/// The weight of an error status. An upstream that fails one request in five does so eight times running only once in
/// 400,000 tries.
const WEIGHT_OF_STATUS: u8 = 2;
/// The weight of a broken section. One section may ask its upstream several times, and so break on every other visit
/// through no fault of the content.
const WEIGHT_OF_FALLBACK: u8 = 1;
/// The weight of no answer. It is high because each such request takes seconds.
const WEIGHT_OF_SILENCE: u8 = 6;
/// After this many rounds a page is fetched no more and has not failed, unless it is failing just then.
const MOST_ROUNDS: u8 = 16;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
/// A page in doubt is fetched this many times in each `--canary-settle`, so a fault counts only once it has outlasted
/// that.
const ROUNDS_IN_SETTLE: u32 = 5;
const MOST_NAMES: usize = 6;
pub const MOST_PLACES: usize = 64;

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
    /// The first [`MOST_PLACES`] broken sections, each as its id in the page and its name. They show whether the same
    /// sections are broken in the next answer.
    pub places: Vec<(String, String)>,
}

impl BrokenSections {
    pub fn add(&mut self, id: String, name: String) {
        self.count = self.count.saturating_add(1);
        if self.names.len() < MOST_NAMES && !self.names.contains(&name) {
            self.names.push(name.clone());
        }
        if self.places.len() < MOST_PLACES {
            self.places.push((id, name));
        }
    }

    /// The sections that were broken in the `earlier` answer too. If too many are broken to tell apart, all count.
    fn also_in(&self, earlier: &Self) -> Self {
        if [self, earlier].iter().any(|it| it.places.len() < it.count as usize) {
            return self.clone();
        }
        let (mut both, mut unmatched) = (Self::default(), earlier.places.clone());
        for place in &self.places {
            if let Some(index) = unmatched.iter().position(|it| it == place) {
                let (id, name) = unmatched.swap_remove(index);
                both.add(id, name);
            }
        }
        both
    }
}

/// A view, and the earlier state that its answers are compared with.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub view: View,
    pub before: Before,
}

/// How a page was under the baseline.
#[derive(Clone, Debug, PartialEq)]
pub enum Before {
    /// The page worked, with this status and these broken sections. The status is a 4xx only if no page of the trial
    /// did better, and the page then fails only by being down.
    Sound(u16, BrokenSections),
    /// The baseline has no such page, and whatever else answers its path may be down.
    Missing { was_down: bool },
}

impl PageAnswer {
    /// Whether the answer is silence, a loop, a 5xx or a 412. The runtime answers 412 to every page when an app has
    /// failed to install.
    fn is_down(&self) -> bool {
        !matches!(self, Self::Response(status, _) if *status < 500 && *status != 412)
    }
}

impl Check {
    fn is_failed_by(&self, answer: &PageAnswer) -> bool {
        match (&self.before, answer) {
            (Before::Sound(..400, before), PageAnswer::Response(status, now)) => {
                *status >= 400 || now.count > before.count
            }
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

/// The progress of some checks on one pod, round by round.
#[derive(Debug)]
pub struct Watch {
    watched: Vec<Watched>,
    weight_of_fallback: u8,
}

#[derive(Debug)]
struct Watched {
    check: Check,
    rounds: u8,
    /// The last answer, and the last sound answer. Both list only the broken sections that have lasted.
    last: PageAnswer,
    last_sound: Option<PageAnswer>,
    /// The sections that must be broken in the next answer too, if they are to count.
    suspects: Option<BrokenSections>,
    /// The current runs of sound, failed and rate-limited answers: `failed` is a weight, and the others are lengths. A
    /// 429 says nothing about the page, and so ends neither of the other runs.
    sound: u8,
    failed: u8,
    rate_limited: u8,
}

impl Watched {
    fn is_sound(&self) -> bool {
        self.sound >= SOUND_AFTER
    }

    fn has_failed(&self) -> bool {
        self.failed >= FAILED_AT
    }

    fn is_rate_limited(&self) -> bool {
        self.rate_limited >= SOUND_AFTER
    }

    fn is_open(&self) -> bool {
        let has_verdict = self.is_sound() || self.has_failed() || self.is_rate_limited();
        !has_verdict && (self.rounds < MOST_ROUNDS || self.failed > 0)
    }

    /// Leaves out the broken sections that have not lasted. While an upstream fails now and then, a page with many
    /// sections is rarely whole, but other sections break each time.
    fn without_passing_faults(&mut self, answer: PageAnswer) -> PageAnswer {
        let PageAnswer::Response(status @ ..400, broken) = answer else { return answer };
        let lasting = self.suspects.take().map_or_else(|| broken.clone(), |suspects| broken.also_in(&suspects));
        let fails = |broken: &BrokenSections| self.check.is_failed_by(&PageAnswer::Response(status, broken.clone()));
        self.suspects = [lasting.clone(), broken].into_iter().find(fails);
        PageAnswer::Response(status, lasting)
    }

    fn record(&mut self, answer: PageAnswer, weight_of_fallback: u8) {
        self.rounds += 1;
        if matches!(answer, PageAnswer::Response(429, _)) {
            self.rate_limited += 1;
            return;
        }
        let answer = self.without_passing_faults(answer);
        (self.sound, self.failed, self.rate_limited) = match answer {
            _ if !self.check.is_failed_by(&answer) => (self.sound + 1, 0, 0),
            PageAnswer::Silence => (0, self.failed + WEIGHT_OF_SILENCE, 0),
            PageAnswer::Response(..400, _) => (0, self.failed + weight_of_fallback, 0),
            _ => (0, self.failed + WEIGHT_OF_STATUS, 0),
        };
        if self.sound > 0 {
            self.last_sound = Some(answer.clone());
        }
        self.last = answer;
    }

    /// What new content must match on this page, given these answers under the baseline. `None` if the page can tell
    /// nothing.
    fn before(&self, site_is_up: bool) -> Option<Before> {
        // A page that is sound only now and then can still expose content under which it is never sound.
        let answer = match self.has_failed() {
            true => &self.last,
            false => self.last_sound.as_ref().filter(|_| !self.is_rate_limited())?,
        };
        match (&self.check.before, answer) {
            (Before::Missing { .. }, _) => {
                (!self.has_failed() || site_is_up).then_some(Before::Missing { was_down: self.has_failed() })
            }
            (Before::Sound(..), PageAnswer::Response(status @ ..400, broken)) => {
                Some(Before::Sound(*status, BrokenSections { places: Vec::new(), ..broken.clone() }))
            }
            // A misspelt guard path must not let through content that takes the whole site down.
            (Before::Sound(..), PageAnswer::Response(status, _)) if !site_is_up && !answer.is_down() => {
                Some(Before::Sound(*status, BrokenSections::default()))
            }
            (Before::Sound(..), _) => None,
        }
    }
}

impl Watch {
    pub fn new(checks: Vec<Check>) -> Self {
        let watched = |check| Watched {
            check,
            rounds: 0,
            last: PageAnswer::Silence,
            last_sound: None,
            suspects: None,
            sound: 0,
            failed: 0,
            rate_limited: 0,
        };
        Self { watched: checks.into_iter().map(watched).collect(), weight_of_fallback: WEIGHT_OF_FALLBACK }
    }

    /// The watch under the baseline. It expects every page to be faultless, so that a fault is excused only if it
    /// lasts.
    pub fn of_baseline(plan: &TrialPlan) -> Self {
        let check = |path: &String, device| Check {
            view: View { path: path.clone(), device },
            before: match plan.added.contains(path) {
                true => Before::Missing { was_down: false },
                false => Before::Sound(200, BrokenSections::default()),
            },
        };
        let checks = plan.paths.iter().flat_map(|path| [check(path, Device::Desktop), check(path, Device::Phone)]);
        // Every trial waits for an old fault to be excused, and excusing one too soon raises no false alarm.
        Self { weight_of_fallback: WEIGHT_OF_STATUS, ..Self::new(checks.collect()) }
    }

    /// The views to fetch next. There are none once every check has its verdict.
    pub fn open_views(&self) -> Vec<View> {
        self.watched.iter().filter(|it| it.is_open()).map(|it| it.check.view.clone()).collect()
    }

    /// Takes the answers to [`Self::open_views`].
    pub fn record(&mut self, answers: Vec<PageAnswer>) {
        let open = self.watched.iter_mut().filter(|it| it.is_open());
        open.zip(answers).for_each(|(it, answer)| it.record(answer, self.weight_of_fallback));
    }

    /// How long to wait before the next round.
    pub fn pause(&self, settle: Duration) -> Duration {
        if self.is_in_doubt() { BETWEEN_ROUNDS.max(settle / ROUNDS_IN_SETTLE) } else { BETWEEN_ROUNDS }
    }

    /// Whether a check that is still open was not sound in the last round.
    pub fn is_in_doubt(&self) -> bool {
        self.watched.iter().any(|it| it.is_open() && (it.sound == 0 || it.rate_limited > 0))
    }

    /// For a watch [`Self::of_baseline`], the checks that new content must pass.
    pub fn checks(&self) -> Vec<Check> {
        let site_is_up = self.watched.iter().any(|it| matches!(it.before(true), Some(Before::Sound(..))));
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
        let is_page = |it: &&Watched| !matches!(it.check.before, Before::Sound(400.., _));
        self.watched
            .iter()
            .filter(is_page)
            .filter(|it| it.is_sound())
            .map(|it| &it.check.view.path)
            .collect::<BTreeSet<_>>()
            .len()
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
        let mut broken = BrokenSections::default();
        word.chars().for_each(|name| broken.add(String::new(), name.into()));
        match (word, word.parse()) {
            ("0", _) => PageAnswer::Silence,
            ("loop", _) => PageAnswer::Loop,
            (_, Ok(status)) => PageAnswer::Response(status, BrokenSections::default()),
            _ => PageAnswer::Response(200, broken),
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
            // The page is never whole, but no section stays broken.
            ("200", "ab bc cd ef gh", "2 sound"),
            ("ab ac ad", "ae af ag", "2 sound"),
            ("ab cd", "ex fx 503 gx", "the page /p now has the broken section x"),
            ("200", "200 x x x x x x x x x x x x x x x x", "the page /p now has the broken section x"),
            ("200 500", "412", "the page /p answered 200 before, and now answers 412"),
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
