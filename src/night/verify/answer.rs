//! The answer as it grows, round by round.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::codes::{Codes, Contrast};
use super::round::Round;
use crate::memory::Memory;
use crate::night::NightContext;
use crate::policy::paired;
use crate::record::{Comparison, KeepComparison, Metric, Setup, Verification};
use crate::support::text::now;

/// Starts an answer from the pairs that the same codes already have under the same conditions.
/// Otherwise a user could repeat `verify` until luck confirms a gain.
pub fn continue_earlier(answer: &mut Verification, memory: &Memory, setup: &Setup, codes: &Codes) {
    let trees = [codes.total.before, codes.total.after].map(|place| &codes.versions[place].tree);
    let seed = memory.settings.seed.as_ref().map(|own| (&own.file, own.pattern.as_str()));
    let facts = serde_json::json!([trees, setup, seed]).to_string();
    answer.fingerprint = format!("{:016x}", xxh3_64(facts.as_bytes()));
    answer.total = Comparison::default();
    let earlier = memory.night(answer.night).and_then(|night| night.verification.as_ref());
    if let Some(earlier) = earlier.filter(|own| own.fingerprint == answer.fingerprint) {
        (answer.total, answer.each) = (earlier.total.clone(), earlier.each.clone());
        answer.ignores_seed = earlier.ignores_seed;
    }
}

/// The seeds on which the best code has failed. They stay in the answer until they have run again.
pub fn failed_seeds(answer: &Verification) -> Vec<u64> {
    let failed = answer.total.pairs.iter().filter(|pair| pair.after.is_none());
    failed.map(|pair| pair.seed).collect()
}

pub fn add_round(answer: &mut Verification, metric: &Metric, codes: &Codes, round: &Round) {
    extend(&mut answer.total, metric, codes.total, round);
    for keep in &codes.each {
        let known = answer.each.iter().position(|own| own.id == keep.id);
        let place = known.unwrap_or_else(|| {
            let (id, against_parent) = (keep.id, keep.against_parent);
            answer.each.push(KeepComparison { id, against_parent, ..KeepComparison::default() });
            answer.each.len() - 1
        });
        extend(&mut answer.each[place].comparison, metric, keep.contrast, round);
    }
    answer.ignores_seed = paired::is_constant(&answer.total);
    answer.seed_may_be_fixed |= round.lacks_seed;
    for remark in &round.remarks {
        if !answer.remarks.contains(remark) {
            answer.remarks.push(remark.clone());
        }
    }
}

fn extend(comparison: &mut Comparison, metric: &Metric, contrast: Contrast, round: &Round) {
    if contrast.is_same_code() {
        *comparison = paired::same_code();
    } else if let Some(pair) = round.pair(contrast) {
        let mut pairs = std::mem::take(&mut comparison.pairs);
        pairs.retain(|own| own.seed != pair.seed);
        pairs.push(pair);
        *comparison = paired::compare(metric, pairs);
    }
}

/// Stores the answer with its night.
pub fn store(cx: NightContext<'_>, answer: &mut Verification) -> Result<()> {
    answer.timestamp = now();
    cx.store.update_with_retries(cx.cancel, |memory| {
        memory.night_mut(answer.night).verification = Some(answer.clone());
        Ok(())
    })
}
