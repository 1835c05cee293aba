//! Asks the gate about a run, with what a memory knows: the finished runs, and whether to act.

use std::collections::HashMap;

use crate::memory::Memory;
use crate::policy::gate::learned::{History, PastRun, Repeat};
use crate::policy::gate::{self, Align, Axis, Decision, Rule, Ruling};
use crate::record::curve::Curve;
use crate::record::{Record, State};

/// The most winners that the gate learns from, and the most losers. They are counted apart, so that
/// a streak of losers does not push a comeback out.
const MOST_PAST_RUNS: usize = 50;
/// The stops after which the next run that would be stopped finishes, to show its outcome.
const STOPS_BETWEEN_AUDITS: usize = 9;

/// How a run is to be judged.
pub struct GateOptions<'a> {
    /// The baseline's record, unless its curve is from elsewhere.
    pub keep: Option<&'a Record>,
    pub dimension: Option<String>,
    pub rule: Rule,
    pub align: Align,
    /// Whether the run is kept if it loses by no more than the noise.
    pub keep_if_equal: bool,
}

/// The gate for one run, with its baseline and the finished runs that it learns from.
pub struct Gate<'a> {
    baseline: Option<&'a Curve>,
    history: Option<History>,
    align: Align,
    budget_seconds: f64,
}

impl<'a> Gate<'a> {
    pub fn new(memory: &Memory, baseline: Option<&'a Curve>, options: GateOptions<'_>) -> Self {
        let (align, learns) = (options.align, options.rule == Rule::Learned && baseline.is_some());
        let history = learns.then(|| history(memory, options));
        Self { baseline, history, align, budget_seconds: memory.settings.budget() }
    }

    pub fn judge(&self, run: &Curve) -> Ruling {
        gate::judge(run, self.baseline, self.history.as_ref(), self.align, self.budget_seconds)
    }

    /// The ruling that is carried out. A run that is spared for trailing is still stopped if it
    /// diverges later.
    pub fn decide(&self, run: &Curve, mode: GateMode) -> Ruling {
        if mode != GateMode::Enforce && run.divergence.is_some() {
            return gate::judge(run, None, None, self.align, self.budget_seconds);
        }
        mode.apply(self.judge(run))
    }
}

fn history(memory: &Memory, options: GateOptions<'_>) -> History {
    let GateOptions { keep, dimension, align, keep_if_equal, .. } = options;
    let finished = |is_wanted: &'_ dyn Fn(&Record) -> bool| {
        let has_curve = |own: &&Record| own.measured().is_some() && own.training.curve.is_some();
        let all = memory.records.iter().rev().filter(has_curve).filter(|own| is_wanted(own));
        Vec::from_iter(all.take(MOST_PAST_RUNS))
    };
    let winners = finished(&Record::is_measured_keep);
    let losers = finished(&|own| !own.is_measured_keep() && !own.is_repeat() && !own.is_dropped());
    let repeats = finished(&|own| {
        own.is_repeat() && keep.is_none_or(|keep| keep.training.setup == own.training.setup)
    });
    let mut curves = Curves { memory, align, baselines: HashMap::new() };
    let past_run = |record: &Record| {
        let lost_by = -record.improvement? / record.baseline?.abs().max(f64::EPSILON);
        let (run, baseline, axis) = curves.of(record)?;
        PastRun::new(record.id, record.dimension.clone(), lost_by, &run, baseline, axis)
    };
    let past_runs = winners.into_iter().chain(losers).filter_map(past_run).collect();
    let repeat = |record: &Record| {
        let (run, baseline, axis) = curves.of(record)?;
        Some(Repeat::new(record.id, &run, baseline, axis))
    };
    let noise = |keep: &Record| {
        Some(memory.noise_around(keep)?.size / keep.value?.abs()).filter(|own| own.is_finite())
    };
    History {
        past_runs,
        repeats: repeats.into_iter().filter_map(repeat).collect(),
        dimension,
        tolerance: keep.filter(|_| keep_if_equal).and_then(noise).unwrap_or(0.0),
        higher_is_better: memory.metric.higher_is_better,
    }
}

/// Reads finished runs' curves. It holds those of the baselines, since many runs share one.
struct Curves<'a> {
    memory: &'a Memory,
    align: Align,
    baselines: HashMap<u64, Option<Curve>>,
}

impl Curves<'_> {
    /// A run's curve, its baseline's, and the axis that they are compared on.
    fn of(&mut self, record: &Record) -> Option<(Curve, &Curve, Axis)> {
        let (memory, keep) = (self.memory, self.memory.baseline_of(record)?);
        let read = || memory.curve_of(keep).ok()?;
        let baseline = self.baselines.entry(keep.id).or_insert_with(read).as_ref()?;
        let axis = Axis::new(self.align, memory.settings.budget(), Some(baseline));
        Some((memory.curve_of(record).ok()??, baseline, axis))
    }
}

/// The gap at which the gate stops a record's curve, for a run that its own driver has aborted.
pub fn gap_of(memory: &Memory, record: &Record, curve: &Curve) -> Option<f64> {
    let keep = memory.baseline_of(record);
    let baseline = memory.curve_of(keep?).ok()?;
    let (dimension, rule) = (record.dimension.clone(), memory.settings.gate_rule);
    let options = GateOptions { keep, dimension, rule, align: Align::Time, keep_if_equal: false };
    Gate::new(memory, baseline.as_ref(), options).judge(curve).gap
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
