//! The last day's publishes and their latency. The labels are HTML, so that they stay legible at any width.

use std::time::Duration;

use maud::{Markup, html};

use super::parts::{number, span};
use crate::{console::tallies::Tally, domain::time::Millis};

/// The height of a chart and the width of one period, in SVG units.
const HEIGHT: f64 = 100.0;
const STEP: usize = 10;
/// A bar is at least this high, so that one dead letter among thousands of publishes still shows.
const LOWEST_BAR: f64 = 3.0;

pub fn charts(periods: &[(Millis, Tally)]) -> Markup {
    let day = Tally::sum(periods.iter().map(|(_, tally)| tally));
    let latency = |share| day.latency(share).map_or("–".into(), span);
    html! {
        .charts {
            figure #publishes .card {
                figcaption {
                    h2 { "Publishes, last 24 hours" }
                    ul.legend {
                        li.delivered { strong { (number(day.delivered)) } " delivered" }
                        li.superseded { strong { (number(day.superseded)) } " superseded" }
                        li.dead { strong { (number(day.dead_lettered)) } " dead-lettered" }
                    }
                }
                (publishes(periods))
            }
            figure #latency .card {
                figcaption {
                    h2 { "From publish to delivered" }
                    ul.legend {
                        li.median { strong { (latency(0.5)) } " median" }
                        li.slowest { strong { (latency(0.99)) } " p99" }
                    }
                }
                (latencies(periods))
            }
        }
    }
}

fn publishes(periods: &[(Millis, Tally)]) -> Markup {
    let most = periods.iter().map(|(_, tally)| tally.total()).max().unwrap_or(0).max(1);
    let height = |count: u64| {
        if count == 0 { 0.0 } else { (count as f64 / most as f64 * (HEIGHT - 2.0 * LOWEST_BAR)).max(LOWEST_BAR) }
    };
    let bars = html! {
        pattern #hatched width="10" height="6" patternUnits="userSpaceOnUse" { rect.dead width="10" height="4" {} }
        @for (index, (start, tally)) in periods.iter().enumerate().filter(|(_, (_, tally))| tally.total() > 0) {
            @let [delivered, superseded, dead] = [tally.delivered, tally.superseded, tally.dead_lettered].map(height);
            g {
                title {
                    (clock(*start)) ": " (tally.delivered) " delivered, " (tally.superseded) " superseded, "
                        (tally.dead_lettered) " dead-lettered"
                }
                (bar("delivered", index, 0.0, delivered))
                (bar("superseded", index, delivered, superseded))
                (bar("hatched", index, delivered + superseded, dead))
            }
        }
    };
    plot("Publishes in each half hour", &format!("{} in a half hour", number(most)), periods, bars)
}

fn latencies(periods: &[(Millis, Tally)]) -> Markup {
    let most = periods.iter().filter_map(|(_, tally)| tally.latency(0.99)).max().unwrap_or(Duration::from_millis(10));
    // One slow publish would flatten the rest on a linear scale.
    let logarithm = |latency: Duration| (latency.as_secs_f64() * 1000.0 + 1.0).ln();
    let height = |latency: Duration| logarithm(latency) / logarithm(most) * (HEIGHT - LOWEST_BAR);
    let bars = html! {
        @for (index, (start, tally)) in periods.iter().enumerate() {
            @if let Some((median, slowest)) = tally.latency(0.5).zip(tally.latency(0.99)) {
                g {
                    title { (clock(*start)) ": median " (span(median)) ", p99 " (span(slowest)) }
                    (bar("slowest", index, 0.0, height(slowest)))
                    (bar("median", index, 0.0, height(median)))
                }
            }
        }
    };
    plot("Latency in each half hour", &format!("{}, logarithmic", span(most)), periods, bars)
}

fn bar(class: &str, index: usize, bottom: f64, height: f64) -> Markup {
    html! {
        rect class=(class) x=(index * STEP + 1) y=(format!("{:.1}", HEIGHT - bottom - height)) width=(STEP - 2)
            height=(format!("{height:.1}")) {}
    }
}

fn plot(name: &str, top: &str, periods: &[(Millis, Tally)], bars: Markup) -> Markup {
    html! {
        .axis { span { (top) } }
        svg role="img" aria-label=(name) viewBox={ "0 0 " (periods.len() * STEP) " " (HEIGHT) }
        preserveAspectRatio="none" { (bars) }
        .axis { @for (start, _) in periods.iter().step_by(periods.len().div_ceil(2).max(1)) { span { (clock(*start)) } } span { "now" } }
    }
}

fn clock(time: Millis) -> String {
    jiff::Timestamp::from(time).strftime("%H:%M UTC").to_string()
}
