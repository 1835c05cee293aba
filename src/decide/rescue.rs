//! Rescue entries that nobody has to write.

use anyhow::Result;

use super::rescue_advice;
use crate::memory::Memory;
use crate::policy::lead;
use crate::record::curve::Curve;
use crate::record::{Record, RescueEntry, State, TUNING};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// The least gain on one case that counts, beside the uncertainty of the two times.
const LEAST_CASE_GAIN: f64 = 0.05;
/// The most other small gains that an entry proposes to add to its own.
const PARTNERS: usize = 3;

/// Adds an entry for a discarded run that showed promise. The tuner needs none.
pub fn add_if_promising(memory: &mut Memory, id: u64, curve: Option<&Curve>) -> Result<()> {
    let record = memory.get(id)?;
    let has_lost =
        matches!(record.state(), State::Discard | State::Aborted) && !record.is_overtaken();
    let is_tuners = record.is_in(TUNING) && memory.dimensions().position(TUNING).is_none();
    let Some(dimension) = record.dimension.clone().filter(|_| has_lost && !is_tuners) else {
        return Ok(());
    };
    let promise = if record.is_within_noise() {
        Some(small_gain(memory, record))
    } else {
        curve.and_then(|curve| passing_lead(memory, record, curve))
    };
    let entry = promise.map(|(facts, reuse_signal)| RescueEntry {
        from_experiment: id,
        dimension,
        mechanism: format!("{}: {facts}", one_line(&record.delta, 80)),
        reuse_signal,
        ..RescueEntry::default()
    });
    memory.rescue.extend(entry);
    Ok(())
}

/// Adds an entry for an overtaken win that gets no second run.
pub fn add_for_overtaken(memory: &mut Memory, id: u64) -> Result<()> {
    let record = memory.get(id)?;
    if memory.rescue.iter().any(|entry| entry.from_experiment == id) {
        return Ok(());
    }
    let gain = memory.metric.format_value(record.improvement);
    memory.rescue.push(RescueEntry {
        from_experiment: id,
        dimension: record.dimension.clone().unwrap_or_default(),
        mechanism: format!("gained {gain} on older code: {}", one_line(&record.delta, 200)),
        reuse_signal: "make the same change to the code as it is now".to_owned(),
        ..RescueEntry::default()
    });
    Ok(())
}

/// The facts and the reuse signal of a gain within the noise.
fn small_gain(memory: &Memory, record: &Record) -> (String, String) {
    let value = |value| memory.metric.format_value(value);
    let facts = format!(
        "gained {}, within the noise of {}",
        value(record.improvement),
        value(record.noise)
    );
    let uses = memory.rescue_uses();
    let unused = memory.rescue.iter().rev().filter(|entry| uses.of(entry).is_empty());
    let others = unused.filter_map(|entry| memory.get(entry.from_experiment).ok());
    // Two changes in one dimension often set the same value, so they would not add up.
    let others = others.filter(|own| {
        own.is_within_noise()
            && own.dimension != record.dimension
            && own.training.setup == record.training.setup
    });
    let others = Vec::from_iter(others.take(PARTNERS));
    let change = one_line(&record.delta, 60);
    if others.is_empty() {
        let missing = value(record.noise.zip(record.improvement).map(|(noise, gain)| noise - gain));
        return (
            facts,
            format!(
                "it is {missing} short of a keep: go further than \"{change}\", or add the next small gain to it"
            ),
        );
    }
    let sum = others.iter().chain([&record]).filter_map(|own| own.improvement).sum();
    let ids = some_of(&Vec::from_iter(others.iter().map(|own| format!("#{}", own.id))));
    (
        facts,
        format!("try \"{change}\" together with {ids}: their gains add up to {}", value(Some(sum))),
    )
}

/// The same of a run that was ahead of its baseline for a while.
fn passing_lead(memory: &Memory, record: &Record, curve: &Curve) -> Option<(String, String)> {
    let (baseline, budget) =
        (memory.curve_of(memory.baseline_of(record)?).ok()??, memory.settings.budget());
    let lead = lead::find(curve, &baseline, budget)?;
    let mut facts = format!(
        "led the baseline's {} loss by {:.1}% from {:.0}% to {:.0}% of the budget",
        lead.kind.as_str(),
        100.0 * lead.mean,
        100.0 * lead.from,
        100.0 * lead.to,
    );
    let steps =
        curve.steps_against(&baseline, budget).filter(|(own, theirs)| own.min(*theirs) > 0.0);
    facts.extend(steps.map(|(own, theirs)| format!(", made {own} steps to its {theirs}")));
    facts.extend(match (record.improvement, record.training.stopped_at) {
        (Some(gain), _) => {
            Some(format!(", and ended at {}", memory.metric.format_gain(Some(gain))))
        }
        (None, share) => share.map(|share| format!(", and was stopped at {:.0}%", 100.0 * share)),
    });
    let pace = steps.map(|(own, theirs)| own / theirs);
    Some((facts, rescue_advice::after_lead(record, &lead, pace)))
}

/// Adds an entry for a discarded kernel that clearly beat its parent on some case.
pub fn add_if_it_won_a_case(memory: &mut Memory, id: u64) -> Result<()> {
    let record = memory.get(id)?;
    let parent = record.parent.and_then(|parent| memory.get(parent).ok());
    let (State::Discard, Some(parent)) = (record.state(), parent) else { return Ok(()) };
    let (Some(dimension), Some(own), Some(parents)) =
        (record.dimension.clone(), &record.kernel.cases, &parent.kernel.cases)
    else {
        return Ok(());
    };
    // One case is less certain than the mean of all, whose uncertainty is stored.
    let uncertainty = |record: &Record| record.kernel.uncertainty.unwrap_or(0.0);
    let margin = (uncertainty(record) + uncertainty(parent)) * (own.len() as f64).sqrt();
    let wins = own.iter().zip(parents).zip(1..).filter_map(|((own, parents), number)| {
        let factor = parents.gen_time / own.gen_time;
        (own.inputs == parents.inputs && factor > 1.0 + LEAST_CASE_GAIN + margin)
            .then(|| format!("{factor:.2}x on case {number}"))
    });
    let wins = Vec::from_iter(wins).join(", ");
    if !wins.is_empty() {
        let (wins, delta) = (one_line(&wins, 200), one_line(&record.delta, 200));
        memory.rescue.push(RescueEntry {
            from_experiment: id,
            dimension,
            mechanism: format!("#{id} gained {wins} over #{}, but not overall: {delta}", parent.id),
            reuse_signal: "use it for those shapes only, and the parent's way for the others"
                .into(),
            ..RescueEntry::default()
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::memory::StoredForm;
    use crate::record::Metric;

    #[test]
    fn only_a_discard_that_clearly_won_a_case_is_rescued() {
        let mut memory = Memory::empty(".".as_ref(), Metric::gen_time(), Default::default());
        let kernel = |id: u64, status: &str, times: [f64; 2], uncertainty: f64| {
            json!({"id": id, "gen_time": (times[0] * times[1]).sqrt(), "status": status, "parent": 1,
                "dimension": "tiling", "delta": "small tiles", "uncertainty": uncertainty,
                "cases": times.map(|time| json!({"inputs": "", "gen_time": time}))})
        };
        let records = json!([
            kernel(1, "keep", [10.0, 10.0], 0.0),
            kernel(2, "discard", [40.0, 5.0], 0.0),
            kernel(3, "discard", [40.0, 9.7], 0.0),
            kernel(4, "discard", [40.0, 8.0], 0.2),
            kernel(5, "keep", [11.0, 5.0], 0.0),
        ]);
        memory.records = StoredForm::of(&memory.metric).parse(&records.to_string()).unwrap();
        (1..=5).for_each(|id| add_if_it_won_a_case(&mut memory, id).unwrap());
        let mechanisms = Vec::from_iter(memory.rescue.iter().map(|entry| &entry.mechanism));
        assert_eq!(mechanisms, ["#2 gained 2.00x on case 2 over #1, but not overall: small tiles"]);
    }
}
