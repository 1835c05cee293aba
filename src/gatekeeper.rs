//! Puts a memory to the gate: the finished runs to learn from, and whether a stop is carried out.

use crate::curve::Curve;
use crate::memory::{Memory, Record};
use crate::policy::gate::{self, Align, Axis, Rule, Ruling};
use crate::policy::learned::{History, Precedent};

/// Of winners, and of losers, so that a streak of losers does not push a comeback out.
const MOST_PRECEDENTS: usize = 50;
/// After this many stops, the next run that would be stopped finishes, to show its outcome.
const STOPS_BETWEEN_AUDITS: usize = 9;

pub struct Gatekeeper<'a> {
    baseline: Option<&'a Curve>,
    history: History,
    align: Align,
    budget_seconds: f64,
}

impl<'a> Gatekeeper<'a> {
    pub fn new(
        memory: &Memory,
        baseline: Option<&'a Curve>,
        dimension: Option<String>,
        rule: Rule,
        align: Align,
    ) -> Self {
        let learns = rule == Rule::Learned && baseline.is_some();
        let can_teach =
            |record: &&Record| learns && record.measured().is_some() && record.curve.is_some();
        let finished = memory.records.iter().rev().filter(can_teach);
        let (winners, losers): (Vec<_>, Vec<_>) =
            finished.partition(|record| record.is_measured_keep());
        let latest =
            [winners, losers].into_iter().flat_map(|own| own.into_iter().take(MOST_PRECEDENTS));
        let precedents = latest.filter_map(|record| precedent(memory, record, align)).collect();
        Self {
            baseline,
            history: History { precedents, dimension },
            align,
            budget_seconds: memory.settings.budget(),
        }
    }

    pub fn judge(&self, run: &Curve) -> Ruling {
        gate::judge(run, self.baseline, &self.history, self.align, self.budget_seconds)
    }
}

fn precedent(memory: &Memory, record: &Record, align: Align) -> Option<Precedent> {
    let compared_with = record.baseline?;
    let is_baseline = |other: &&Record| {
        other.id < record.id && other.is_measured_keep() && other.value == record.baseline
    };
    let baseline = memory.curve_of(memory.records.iter().rev().find(is_baseline)?).ok()??;
    let lost_by = -record.improvement? / compared_with.abs().max(f64::EPSILON);
    let axis = Axis::new(align, memory.settings.budget(), Some(&baseline));
    Precedent::new(
        record.id,
        record.dimension.clone(),
        lost_by,
        &memory.curve_of(record).ok()??,
        &baseline,
        axis,
    )
}

/// Why the next run is to finish, whatever the gate says of it.
pub fn reason_to_spare(memory: &Memory) -> Option<&'static str> {
    let since_audit =
        memory.records.iter().rev().take_while(|record| record.would_stop_at.is_none());
    let is_due = since_audit.filter(|record| record.was_aborted()).count() >= STOPS_BETWEEN_AUDITS;
    if memory.settings.gate_shadow {
        Some("in shadow mode")
    } else {
        (is_due && memory.settings.gate_rule == Rule::Learned).then_some("as a check on the gate")
    }
}
