//! The losses of the runs that are going on, read from their logs, beside their baselines'.

use std::collections::HashMap;

use crate::memory::Memory;
use crate::policy::gate::interpolate;
use crate::record::Record;
use crate::record::curve::{Curve, Kind};
use crate::record::event::RunProgress;
use crate::trainlog::Follower;

/// The longest log that is read for a single look. Of a longer one, the supervisor's word is taken.
const LONGEST_FOR_ONE_LOOK: u64 = 16 << 20;

/// A run's losses and its baseline's on one axis.
#[derive(Clone, Debug)]
pub struct Losses {
    pub kind: Kind,
    /// Whether the axis is the share of the budget. Otherwise it is the step.
    pub is_by_time: bool,
    pub own: Vec<(f64, f64)>,
    pub baseline: Vec<(f64, f64)>,
}

impl Losses {
    /// The baseline's loss at the run's newest point, or its last if it did not come as far.
    pub fn baseline_now(&self) -> Option<f64> {
        interpolate(&self.baseline, self.own.last()?.0)
    }
}

/// Follows the logs, so that each look reads only what is new.
#[derive(Default)]
pub struct RunWatcher {
    /// By the record's id and timestamp, since `reset` gives an id out again.
    runs: HashMap<(u64, Option<String>), WatchedRun>,
    is_for_one_look: bool,
}

struct WatchedRun {
    follower: Option<Follower>,
    baseline: Curve,
    /// What its supervisor has said at each look, for a log whose losses only its clock can place.
    told: Vec<(f64, f64)>,
}

impl RunWatcher {
    pub fn for_one_look() -> Self {
        Self { is_for_one_look: true, ..Self::default() }
    }

    pub(super) fn forget_all_but(&mut self, running: &[&Record]) {
        self.runs.retain(|(id, _), _| running.iter().any(|record| record.id == *id));
    }

    pub(super) fn losses(
        &mut self,
        memory: &Memory,
        record: &Record,
        progress: &RunProgress,
    ) -> Option<Losses> {
        let longest = if self.is_for_one_look { LONGEST_FOR_ONE_LOOK } else { u64::MAX };
        let run = self.runs.entry((record.id, record.timestamp.clone())).or_insert_with(|| {
            let baseline = memory.baseline_of(record).and_then(|own| memory.curve_of(own).ok()?);
            WatchedRun { follower: None, baseline: baseline.unwrap_or_default(), told: Vec::new() }
        });
        if run.follower.is_none() {
            run.follower = follow(memory, record, &run.baseline, longest);
        }
        let told = progress.share.zip(progress.loss);
        run.told.extend(told.filter(|point| run.told.last() != Some(point)));
        let setup = record.training.setup.as_ref();
        run.losses(setup.map_or(memory.settings.budget(), |setup| setup.budget_seconds))
    }
}

/// A follower of a record's log and metrics file, once the log exists.
fn follow(memory: &Memory, record: &Record, baseline: &Curve, longest: u64) -> Option<Follower> {
    let log = memory.stored_file(record.training.log.as_ref()?)?;
    let metrics = log.with_extension("jsonl");
    let size: u64 =
        [&log, &metrics].iter().filter_map(|own| Some(own.metadata().ok()?.len())).sum();
    let reader = memory.log_reader().beside(Some(baseline).filter(|own| !own.is_empty()));
    (size <= longest).then(|| Follower::joining_late(&log, Some(&metrics), reader))
}

impl WatchedRun {
    fn losses(&mut self, budget_seconds: f64) -> Option<Losses> {
        let read = |follower: &mut Follower| follower.poll().ok().map(|_| follower.reading().curve);
        let curve = self.follower.as_mut().and_then(read).unwrap_or_default();
        let kinds = |curve: &Curve| {
            let all = [Kind::Training, Kind::Validation].into_iter();
            Vec::from_iter(all.filter(|kind| curve.of_kind(*kind).next().is_some()))
        };
        let series = |curve: &Curve, kind, is_by_time| match is_by_time {
            true => curve.over_time(kind, budget_seconds),
            false => curve.over_steps(kind),
        };
        let from_log = kinds(&curve).first().and_then(|&kind| {
            let on_axis = |is_by_time| Losses {
                kind,
                is_by_time,
                own: series(&curve, kind, is_by_time),
                baseline: series(&self.baseline, kind, is_by_time),
            };
            [true, false].into_iter().map(on_axis).find(|losses| !losses.own.is_empty())
        });
        from_log.or_else(|| {
            // The supervisor does not say which kind a loss is, so only a baseline of one kind fits.
            let kind = <[Kind; 1]>::try_from(kinds(&self.baseline)).ok().map(|[kind]| kind);
            (!self.told.is_empty()).then(|| Losses {
                kind: kind.unwrap_or(Kind::Training),
                is_by_time: true,
                own: self.told.clone(),
                baseline: kind.map(|kind| series(&self.baseline, kind, true)).unwrap_or_default(),
            })
        })
    }
}
