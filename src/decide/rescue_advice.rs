//! What the facts of a lost run say about how to use its change again.

use crate::policy::lead::Lead;
use crate::record::curve::Kind;
use crate::record::{Record, State};
use crate::support::text::one_line;

/// The share by which the steps have to differ from the baseline's to explain anything.
const OTHER_PACE: f64 = 0.05;
/// A lead that lasts to this share of the budget has lasted to the end.
const END: f64 = 0.9;
/// A lead that begins before this share was there from the start.
const START: f64 = 0.15;
/// A smaller lead than this also turns up between runs of the same code.
const SLIGHT: f64 = 0.004;
/// A final loss of less than this share of the value is a near miss.
const NEAR_MISS: f64 = 0.001;

/// The reuse signal for a run that led for a while. `pace` is its steps over the baseline's.
pub fn after_lead(record: &Record, lead: &Lead, pace: Option<f64>) -> String {
    let change = format!("\"{}\"", one_line(&record.delta, 60));
    let [from, to] = [lead.from, lead.to].map(|share| format!("{:.0}%", 100.0 * share));
    let more_steps = pace.map_or(0.0, |pace| pace - 1.0);
    let steps = format!("{:.0}%", 100.0 * more_steps.abs());
    let lost = record.improvement.zip(record.baseline).map(|(gain, value)| -gain / value.abs());
    let is_near = lost.is_some_and(|lost| lost < NEAR_MISS)
        || record.improvement.zip(record.noise).is_some_and(|(gain, noise)| -gain <= noise);
    let is_among = |dimensions: &[&str]| dimensions.iter().any(|name| record.is_in(name));
    if lost.is_some_and(|lost| lost < 0.0) {
        format!("it won and was not kept: try {change} again with whatever ruled it out put right")
    } else if more_steps < -OTHER_PACE {
        format!("it led with {steps} fewer steps: try {change} again once a step is cheaper")
    } else if lead.to >= END && record.state() != State::Aborted && lead.kind == Kind::Training {
        format!(
            "it fits the training data better and generalises no better: \
             pair {change} with more regularisation"
        )
    } else if is_near {
        format!("it ended about level: retry {change} after the next keep, or go half as far")
    } else if lead.mean < SLIGHT && more_steps <= OTHER_PACE {
        let cost = lost.map(|lost| format!(", and it lost by {:.2}%", 100.0 * lost));
        format!(
            "a lead of {:.2}% up to {to} may be chance{}: \
             add {change} only to another idea for that stretch",
            100.0 * lead.mean,
            cost.unwrap_or_default()
        )
    } else if lead.to >= END {
        format!("it lost its lead only after {to}: pair {change} with a longer cool-down")
    } else if lead.from >= START {
        format!(
            "it pays only in mid-run: switch to {change} at {from} of the budget, and back at {to}"
        )
    } else if more_steps > OTHER_PACE && !is_among(&["batching"]) {
        format!(
            "its lead came with {steps} more steps, and was gone at {to}: \
             spend the time that {change} saves on a larger model"
        )
    } else if is_among(&["schedule"]) {
        format!(
            "keep the schedule of {change} up to {to} of the budget, and the old one after that"
        )
    } else if is_among(&["batching", "optimizer", "regularization"]) {
        format!("start with {change}, and move back to the old setting by {to} of the budget")
    } else {
        format!(
            "its head start was gone at {to}: pair {change} with a shorter warm-up, or go half as far"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signal_follows_from_the_lead_the_steps_and_the_result() {
        let signal = |(from, to, mean): (f64, f64, f64), pace: f64, gain: f64| {
            let mut record = Record::new(2);
            (record.dimension, record.delta) = (Some("architecture".into()), "wider".into());
            (record.baseline, record.improvement) = (Some(1.0), Some(gain));
            after_lead(&record, &Lead { kind: Kind::Training, from, to, mean }, Some(pace))
        };
        let early = (0.0, 0.4, 0.02);
        for (signal, expected) in [
            (signal(early, 1.0, 0.01), "it won and was not kept"),
            (signal(early, 0.8, -0.01), "20% fewer steps"),
            (signal(early, 1.3, -0.01), "30% more steps, and was gone at 40%"),
            (signal(early, 1.0, -0.0005), "about level"),
            (signal(early, 1.0, -0.01), "head start was gone at 40%"),
            (signal((0.0, 0.4, 0.003), 1.0, -0.01), "0.30% up to 40% may be chance"),
            (signal((0.5, 0.7, 0.02), 1.0, -0.01), "at 50% of the budget, and back at 70%"),
            (signal((0.0, 1.0, 0.02), 1.0, -0.01), "more regularisation"),
        ] {
            assert!(signal.contains(expected) && signal.contains("\"wider\""), "{signal}");
        }
    }
}
