//! The runs whose loss says nothing against them, however far it trails.

use super::axis::{Axis, LAST_USEFUL, SLACK, on_line};
use super::published::gap;
use super::ruling::{DecidedBy, Decision, Ruling};
use crate::record::curve::{Counting, Curve, Kind, Point, Position};

/// The share of the budget up to which a model counts as untrained, if it has made no second step.
const UNTRAINED: f64 = 0.02;
/// How far a first loss has to be above the baseline's to be on another scale: at least this, and
/// at most this in a noisy log. Doubling a vocabulary of 32,000 adds 6.7%.
const OTHER_SCALE: (f64, f64) = (0.03, 0.065);
/// The share of the budget up to which the gate waits for a run's first evaluation.
const LONGEST_WAIT: f64 = 0.35;
/// How far apart the two runs' first evaluations may be, and still be the same one.
const NEARNESS: f64 = 0.05;

/// The ruling on a run whose loss was markedly higher before any training, as with a larger
/// vocabulary or a further term in the loss.
pub fn other_scale(run: &[Point], baseline: &Curve, axis: Axis) -> Option<Ruling> {
    let higher_first_loss = |kind| {
        let [own, theirs] =
            [run, &baseline.points].map(|all| all.iter().find(|own| own.kind == kind));
        let (own, theirs) = own.zip(theirs)?;
        // A loss that is itself the metric can only be on the metric's scale.
        let is_metric = baseline.evaluations.first().is_some_and(|own| own.value == theirs.loss);
        let are_untrained = [own, theirs].iter().all(|own| is_untrained(&own.at, baseline, axis));
        let gap = gap(own.loss, theirs.loss).filter(|_| are_untrained && !is_metric)?;
        (gap > OTHER_SCALE.1 || gap > OTHER_SCALE.0 && gap > 3.0 * chance_gap(baseline, kind))
            .then_some((own.loss, theirs.loss))
    };
    let (loss, baseline_loss) =
        [Kind::Training, Kind::Validation].into_iter().find_map(higher_first_loss)?;
    let reason = format!(
        "the loss before training was {loss:.4} and the baseline's {baseline_loss:.4}, so the two \
         are on different scales and are not compared"
    );
    let (verdict, rule) = (Decision::Continue, DecidedBy::Scale);
    Some(Ruling { verdict, rule, is_last_look: true, ..Ruling::wait(reason) })
}

/// Whether a position in a log like this curve's is before a second step.
fn is_untrained(at: &Position, curve: &Curve, axis: Axis) -> bool {
    let is_first = at.step.map_or(at.fraction.is_some(), |step| step <= 1.0);
    let is_early = axis.place(at).is_some_and(|share| share <= UNTRAINED);
    is_first && is_early && curve.counting != Counting::Epochs
}

/// The standard deviation of the gap between two single losses, from how rough a curve is.
fn chance_gap(curve: &Curve, kind: Kind) -> f64 {
    let losses = Vec::from_iter(curve.of_kind(kind).map(|point| point.loss));
    let bend = |three: &[f64]| gap(three[0].midpoint(three[2]), three[1]).map(f64::abs);
    let mut bends = Vec::from_iter(losses.windows(3).filter_map(bend));
    bends.sort_by(f64::total_cmp);
    // For normal noise, the median bend is 0.6745 √1.5 standard deviations, and a gap has √2.
    bends.get(bends.len() / 2).map_or(0.0, |median| median * 1.712)
}

/// How a run stands in the metric, as far as it has been evaluated.
#[derive(Clone, Copy, Debug, Default)]
pub enum Standing {
    /// It trails, or the logs do not tell.
    #[default]
    NoLead,
    /// An evaluation that can be compared with the baseline's is still to come.
    Awaited,
    Leads {
        value: f64,
        baseline_value: f64,
        share: f64,
    },
}

impl Standing {
    /// Turns an abort into what this standing makes of it.
    pub fn apply(self, ruling: Ruling) -> Ruling {
        let (verdict, reason) = match self {
            _ if ruling.verdict != Decision::Abort => return ruling,
            Self::NoLead => return ruling,
            Self::Awaited => (
                Decision::Wait,
                "the loss trails, but an evaluation to compare is still to come".to_owned(),
            ),
            Self::Leads { value, baseline_value, share } => (
                Decision::Continue,
                format!(
                    "the loss trails, but the run was evaluated at {value:.4} at {:.1}% of the \
                     budget, and the baseline at {baseline_value:.4}",
                    100.0 * share
                ),
            ),
        };
        Ruling { verdict, rule: DecidedBy::Lead, reason, ..ruling }
    }
}

/// An evaluation of a trained model: how many points came before it, its share and its value.
type Evaluated = (usize, f64, f64);

/// A run's evaluations beside its baseline's: of the metric, else of the validation loss.
pub struct Standings {
    own: Vec<Evaluated>,
    theirs: Vec<Evaluated>,
    /// The factor that makes lower values the better ones.
    sign: f64,
    tolerance: f64,
}

impl Standings {
    pub fn new(
        run: &Curve,
        baseline: &Curve,
        axis: Axis,
        higher_is_better: bool,
        tolerance: f64,
    ) -> Self {
        let evaluations = |curve: &Curve, of_metric: bool| {
            let metric = curve.evaluations.iter().map(|own| (own.after_points, own.at, own.value));
            let losses =
                curve.points.iter().enumerate().filter(|(_, own)| own.kind == Kind::Validation);
            let all: Vec<_> = if of_metric {
                metric.collect()
            } else {
                losses.map(|(index, own)| (index, own.at, own.loss)).collect()
            };
            let trained = all.into_iter().filter(|(_, at, _)| !is_untrained(at, curve, axis));
            Vec::from_iter(
                trained.filter_map(|(index, at, own)| Some((index, axis.place(&at)?, own))),
            )
        };
        // A single value is the closing result, which every log has.
        let of_metric = evaluations(baseline, true).len() > 1;
        Self {
            own: evaluations(run, of_metric),
            theirs: evaluations(baseline, of_metric),
            sign: if of_metric && higher_is_better { -1.0 } else { 1.0 },
            tolerance,
        }
    }

    /// The standing when the run's point `index` is printed, at a share of the budget.
    pub fn at(&self, index: usize, now: f64) -> Standing {
        let Some(&(_, first, _)) = self.theirs.first() else {
            return Standing::NoLead;
        };
        let known = self.own.partition_point(|(after_points, ..)| *after_points <= index);
        let Some(&(_, share, value)) = self.own[..known].last() else {
            let is_due = first <= LONGEST_WAIT + SLACK && now <= first + NEARNESS;
            return if is_due { Standing::Awaited } else { Standing::NoLead };
        };
        if share < first - NEARNESS && first <= LAST_USEFUL {
            return Standing::Awaited;
        }
        let baseline_value = self.baseline_at(share);
        if self.sign * (value - baseline_value) < (self.tolerance - SLACK) * baseline_value.abs() {
            Standing::Leads { value, baseline_value, share }
        } else {
            Standing::NoLead
        }
    }

    /// The baseline's value on the line through its two nearest evaluations. After the last, that
    /// one holds.
    fn baseline_at(&self, share: f64) -> f64 {
        let next = self.theirs.iter().position(|(_, at, _)| *at >= share);
        match next.and_then(|next| self.theirs.get(next.max(1) - 1..=next.max(1))) {
            Some(&[(_, before, first), (_, after, second)]) if after > before => {
                on_line((before, first), (after, second), share)
            }
            _ => self.theirs[next.unwrap_or(self.theirs.len() - 1)].2,
        }
    }
}
