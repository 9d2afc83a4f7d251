//! An event's details, and the outline that the guard keeps with a head. Both are optional in a record.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::{
    is_default,
    rollout::StoredWaves,
    versions::{StoredAddress, StoredRollback},
};
use crate::domain::{
    event::Details,
    gate::{
        findings::Finding,
        outline::{BlockSums, Home, Outline, Routes, Sums},
        rollout::waves::WaveNumber,
    },
    time::Millis,
};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredDetails {
    #[serde(skip_serializing_if = "is_default")]
    author: String,
    #[serde(skip_serializing_if = "is_default")]
    note: String,
    #[serde(skip_serializing_if = "is_default")]
    guard: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    guard_paths: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    guard_host: String,
    #[serde(skip_serializing_if = "is_default")]
    for_commit: String,
    #[serde(skip_serializing_if = "is_default")]
    rollback: Option<StoredRollback>,
    #[serde(skip_serializing_if = "is_default")]
    built_on: String,
    #[serde(skip_serializing_if = "is_default")]
    restores: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    passes_hold: bool,
    #[serde(skip_serializing_if = "is_default")]
    forced: bool,
    /// The kind, the block and the message. A kind that this release does not know is left out.
    #[serde(skip_serializing_if = "is_default")]
    findings: Vec<(String, String, String)>,
    #[serde(skip_serializing_if = "is_default")]
    changed_blocks: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    remark: String,
    #[serde(skip_serializing_if = "is_default")]
    waves: Option<StoredWaves>,
    /// The number of this cluster's wave, and how many waves there are.
    #[serde(skip_serializing_if = "is_default")]
    wave: Option<(u32, u32)>,
    #[serde(skip_serializing_if = "is_default")]
    baseline: Option<StoredAddress>,
    #[serde(skip_serializing_if = "is_default")]
    resumed_at: Option<i64>,
}

/// The checksums are big-endian and in base64, since each write of the record carries them.
#[derive(Serialize, Deserialize)]
pub struct StoredOutline {
    block_count: usize,
    blocks: String,
    faults: String,
    site_app: bool,
    pages: StoredPages,
}

#[derive(Serialize, Deserialize)]
struct StoredPages {
    apps: u32,
    routes: u32,
    paths: String,
    /// The checksums of the home page's block id and of its path.
    home: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "is_default")]
    home_loops: bool,
}

impl From<&Details> for StoredDetails {
    fn from(details: &Details) -> Self {
        let Details {
            author,
            note,
            guard,
            guard_paths,
            guard_host,
            for_commit,
            rollback,
            built_on,
            restores,
            passes_hold,
            is_forced,
            findings,
            changed_blocks,
            remark,
            waves,
            wave,
            baseline,
            resumed_at,
        } = details.clone();
        let findings = findings.into_iter().map(|it| (it.kind.to_string(), it.block, it.message)).collect();
        let guard = guard.map(|guard| guard.to_string());
        Self {
            author,
            note,
            guard,
            guard_paths,
            guard_host,
            for_commit,
            rollback: rollback.map(Into::into),
            built_on,
            restores,
            passes_hold,
            forced: is_forced,
            waves: waves.map(Into::into),
            wave: wave.map(|wave| (wave.number, wave.of)),
            baseline: baseline.map(Into::into),
            resumed_at: resumed_at.map(|at| at.0),
            findings,
            changed_blocks,
            remark,
        }
    }
}

impl From<StoredDetails> for Arc<Details> {
    fn from(stored: StoredDetails) -> Self {
        let StoredDetails {
            author,
            note,
            guard,
            guard_paths,
            guard_host,
            for_commit,
            rollback,
            built_on,
            restores,
            passes_hold,
            forced,
            findings,
            changed_blocks,
            remark,
            waves,
            wave,
            baseline,
            resumed_at,
        } = stored;
        let finding = |(kind, block, message): (String, String, String)| {
            Some(Finding { kind: kind.parse().ok()?, block, message })
        };
        let (guard, findings) =
            (guard.and_then(|it| it.parse().ok()), findings.into_iter().filter_map(finding).collect());
        Self::new(Details {
            author,
            note,
            guard,
            guard_paths,
            guard_host,
            for_commit,
            rollback: rollback.map(Into::into),
            built_on,
            restores,
            passes_hold,
            is_forced: forced,
            waves: waves.map(Into::into),
            wave: wave.map(|(number, of)| WaveNumber { number, of }),
            baseline: baseline.map(Into::into),
            resumed_at: resumed_at.map(Millis),
            findings,
            changed_blocks,
            remark,
        })
    }
}

fn pack(sums: impl Iterator<Item = u32>) -> String {
    STANDARD.encode(sums.flat_map(u32::to_be_bytes).collect::<Vec<_>>())
}

fn unpack(text: &str) -> Option<Vec<u32>> {
    Some(STANDARD.decode(text).ok()?.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect())
}

impl From<&Outline> for StoredOutline {
    fn from(outline: &Outline) -> Self {
        Self {
            block_count: outline.block_count,
            blocks: pack(outline.blocks.iter().flat_map(|block| [block.id, block.text])),
            faults: pack(outline.faults.0.iter().copied()),
            site_app: outline.has_site_app,
            pages: StoredPages {
                apps: outline.apps,
                routes: outline.routes.0,
                paths: pack(outline.paths.0.iter().copied()),
                home: outline.home.map(|home| (home.block, home.path)),
                home_loops: outline.home_redirects_to_itself,
            },
        }
    }
}

impl StoredOutline {
    /// A damaged outline counts as absent, and is then made again from the content.
    pub fn read(self) -> Option<Arc<Outline>> {
        let blocks = unpack(&self.blocks)?.as_chunks().0.iter().map(|&[id, text]| BlockSums { id, text }).collect();
        let pages = self.pages;
        Some(Arc::new(Outline {
            block_count: self.block_count,
            blocks,
            faults: Sums(unpack(&self.faults)?),
            has_site_app: self.site_app,
            apps: pages.apps,
            routes: Routes(pages.routes),
            paths: Sums(unpack(&pages.paths)?),
            home: pages.home.map(|(block, path)| Home { block, path }),
            home_redirects_to_itself: pages.home_loops,
        }))
    }
}
