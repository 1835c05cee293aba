//! Asks the gate about a run, with what a memory knows: the finished runs, and whether to act.

use std::collections::HashMap;

use crate::memory::Memory;
use crate::policy::gate::learned::{History, PastRun};
use crate::policy::gate::{self, Align, Axis, Decision, Rule, Ruling};
use crate::record::curve::Curve;
use crate::record::{Record, State};

/// The most winners that the gate learns from, and the most losers. They are counted apart, so that
/// a streak of losers does not push a comeback out.
const MOST_PAST_RUNS: usize = 50;
/// The stops after which the next run that would be stopped finishes, to show its outcome.
const STOPS_BETWEEN_AUDITS: usize = 9;

/// The gate for one run, with its baseline and the finished runs that it learns from.
pub struct Gate<'a> {
    baseline: Option<&'a Curve>,
    history: History,
    align: Align,
    budget_seconds: f64,
}

impl<'a> Gate<'a> {
    pub fn new(
        memory: &Memory,
        baseline: Option<&'a Curve>,
        dimension: Option<String>,
        rule: Rule,
        align: Align,
    ) -> Self {
        let learns = rule == Rule::Learned && baseline.is_some();
        let can_teach = |record: &&Record| {
            learns && record.measured().is_some() && record.training.curve.is_some()
        };
        let finished = memory.records.iter().rev().filter(can_teach);
        let (winners, losers): (Vec<_>, Vec<_>) =
            finished.partition(|record| record.is_measured_keep());
        let latest =
            [winners, losers].into_iter().flat_map(|own| own.into_iter().take(MOST_PAST_RUNS));
        let mut baselines = HashMap::new();
        let past_runs =
            latest.filter_map(|record| past_run(memory, record, align, &mut baselines)).collect();
        Self {
            baseline,
            history: History { past_runs, dimension },
            align,
            budget_seconds: memory.settings.budget(),
        }
    }

    pub fn judge(&self, run: &Curve) -> Ruling {
        gate::judge(run, self.baseline, &self.history, self.align, self.budget_seconds)
    }

    /// The ruling that is carried out. A run that is spared for trailing is still stopped if it
    /// diverges later.
    pub fn decide(&self, run: &Curve, mode: GateMode) -> Ruling {
        if mode != GateMode::Enforce && run.divergence.is_some() {
            return gate::judge(run, None, &self.history, self.align, self.budget_seconds);
        }
        mode.apply(self.judge(run))
    }
}

/// A finished run beside its baseline. `baselines` holds the curves read so far, since many runs
/// share one.
fn past_run(
    memory: &Memory,
    record: &Record,
    align: Align,
    baselines: &mut HashMap<u64, Option<Curve>>,
) -> Option<PastRun> {
    let keep = memory.baseline_of(record)?;
    let baseline =
        baselines.entry(keep.id).or_insert_with(|| memory.curve_of(keep).ok()?).as_ref()?;
    let lost_by = -record.improvement? / record.baseline?.abs().max(f64::EPSILON);
    let axis = Axis::new(align, memory.settings.budget(), Some(baseline));
    PastRun::new(
        record.id,
        record.dimension.clone(),
        lost_by,
        &memory.curve_of(record).ok()??,
        baseline,
        axis,
    )
}

/// Whether a run that trails is left to finish all the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GateMode {
    Enforce,
    Shadow,
    Audit,
}

impl GateMode {
    pub fn of(memory: &Memory) -> Self {
        if memory.settings.gate_shadow { Self::Shadow } else { Self::Enforce }
    }

    /// The mode for a run that duse supervises. Only such a run is audited, since its outcome has
    /// to be recorded.
    pub fn when_supervised(memory: &Memory) -> Self {
        let since_audit = memory
            .records
            .iter()
            .rev()
            .take_while(|record| record.training.would_stop_at.is_none());
        let is_due = since_audit.filter(|record| record.state() == State::Aborted).count()
            >= STOPS_BETWEEN_AUDITS;
        match Self::of(memory) {
            Self::Enforce if is_due && memory.settings.gate_rule == Rule::Learned => Self::Audit,
            usual => usual,
        }
    }

    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Enforce => None,
            Self::Shadow => Some("in shadow mode"),
            Self::Audit => Some("as a check on the gate"),
        }
    }

    /// Turns a stop into a `Continue`, unless the mode enforces it. A divergence, which has no
    /// loss, still aborts.
    pub fn apply(self, ruling: Ruling) -> Ruling {
        match self.reason().filter(|_| ruling.verdict == Decision::Abort && ruling.loss.is_some()) {
            Some(why) => {
                let reason =
                    format!("{why}; otherwise it would be aborted, because {}", ruling.reason);
                Ruling { verdict: Decision::Continue, reason, ..ruling }
            }
            None => ruling,
        }
    }
}
