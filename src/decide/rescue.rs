//! Rescue entries that nobody has to write.

use anyhow::Result;

use crate::memory::Memory;
use crate::policy::lead;
use crate::record::curve::Curve;
use crate::record::{Record, RescueEntry, State};
use crate::support::text::one_line;

/// The least gain on one case that counts, beside the uncertainty of the two times.
const LEAST_CASE_GAIN: f64 = 0.05;

/// Adds an entry for a discarded run that showed promise.
pub fn add_if_promising(memory: &mut Memory, id: u64, curve: Option<&Curve>) -> Result<()> {
    let record = memory.get(id)?;
    let Some(dimension) = record.dimension.clone().filter(|_| record.is_within_noise()) else {
        return curve.map_or(Ok(()), |curve| add_if_it_led(memory, id, curve));
    };
    let mechanism = format!(
        "gained {}, within the noise of {}: {}",
        memory.metric.format_value(record.improvement),
        memory.metric.format_value(record.noise),
        one_line(&record.delta, 200),
    );
    let reuse_signal = "try it together with other small gains, whose sum may show".to_owned();
    memory.rescue.push(RescueEntry {
        from_experiment: id,
        dimension,
        mechanism,
        reuse_signal,
        ..RescueEntry::default()
    });
    Ok(())
}

/// Adds an entry for an overtaken win that gets no second run.
pub fn add_for_overtaken(memory: &mut Memory, id: u64) -> Result<()> {
    let record = memory.get(id)?;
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

/// Adds an entry for a discarded run that was ahead of its baseline for a while.
fn add_if_it_led(memory: &mut Memory, id: u64, curve: &Curve) -> Result<()> {
    let record = memory.get(id)?;
    let has_lost = matches!(record.state(), State::Discard | State::Aborted);
    let Some(dimension) = record.dimension.clone().filter(|_| has_lost) else {
        return Ok(());
    };
    let baseline = memory.baseline_of(record).and_then(|own| memory.curve_of(own).ok()?);
    let Some(lead) = baseline.and_then(|own| lead::find(curve, &own, memory.settings.budget()))
    else {
        return Ok(());
    };
    let reuse_signal = match (lead.from, lead.to) {
        (_, 0.9..) => {
            "it ended ahead on loss and still lost: pair it with something that helps it generalise or fit the limits"
        }
        (..0.15, _) => {
            "it learns faster at first: use it early in the run only, or with a longer or lower-ending cool-down"
        }
        _ => {
            "it gains in the middle of the run: use it there only, or tune the end of the schedule for it"
        }
    };
    let mechanism = format!(
        "led the baseline's {} loss by {:.1}% from {:.0}% to {:.0}% of the budget: {}",
        lead.kind.as_str(),
        100.0 * lead.mean,
        100.0 * lead.from,
        100.0 * lead.to,
        one_line(&record.delta, 200),
    );
    memory.rescue.push(RescueEntry {
        from_experiment: id,
        dimension,
        mechanism,
        reuse_signal: reuse_signal.to_owned(),
        ..RescueEntry::default()
    });
    Ok(())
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
