//! The gauges by which alerts name a site in trouble. An outage can touch every site, so their number is bounded.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::domain::{event::reason::Reason, target::Target};

/// How many sites are named. The first in alphabetical order are taken, so that every worker names the same ones.
const MOST_SITES: usize = 100;

/// How many open dead letters each site has, by reason.
pub type LetterCounts = BTreeMap<Target, BTreeMap<&'static str, u64>>;

#[derive(Clone, Debug, Default)]
pub struct LettersBySite(Arc<Mutex<LetterCounts>>);

impl LettersBySite {
    pub fn set(&self, letters: &[(Target, Reason, u64)]) {
        let mut counts = LetterCounts::new();
        for (target, reason, count) in letters {
            *counts.entry(target.clone()).or_default().entry(reason.as_str()).or_default() += count;
        }
        *self.0.lock() = counts;
    }
}

impl Collector for LettersBySite {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (counts, mut series) = (self.0.lock(), BTreeMap::new());
        for ([namespace, decofile], by_reason) in labelled(&counts) {
            for (reason, count) in by_reason {
                *series.entry([namespace, decofile, ("reason", reason)]).or_default() += count;
            }
        }
        encode("decocast_site_dead_letters", "A site's open dead letters in this cluster.", series, &mut encoder)
    }
}

pub fn encode_stale_pods(counts: &BTreeMap<Target, u64>, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let mut series = BTreeMap::new();
    for (labels, count) in labelled(counts) {
        *series.entry(labels).or_default() += count;
    }
    encode("decocast_site_stale_pods", "A site's pods that serve other content than is wanted.", series, encoder)
}

/// The sites past the bound all get empty labels.
fn labelled<T>(sites: &BTreeMap<Target, T>) -> impl Iterator<Item = ([(&str, &str); 2], &T)> {
    sites.iter().enumerate().map(|(index, (target, value))| {
        let (namespace, name) = if index < MOST_SITES { (target.namespace(), target.name()) } else { ("", "") };
        ([("namespace", namespace), ("decofile", name)], value)
    })
}

fn encode<const N: usize>(
    name: &str,
    help: &str,
    series: BTreeMap<[(&str, &str); N], u64>,
    encoder: &mut DescriptorEncoder<'_>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, count) in series {
        ConstGauge::new(i64::try_from(count).unwrap_or(i64::MAX)).encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}
