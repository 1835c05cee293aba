//! Builds a run's curve, of a bounded size, from its losses and the metric's values.

use crate::record::curve::{Curve, Divergence, Evaluation, Kind, Point, Position};

/// The points of a series after which only every second one is kept, then every fourth, and so on.
/// No point is dropped later, so a replay sees the same curve as the live run did.
const POINTS_PER_STRIDE: usize = 4000;

#[derive(Clone, Debug, Default)]
pub struct Recorder {
    pub curve: Curve,
    losses: [Thinning; 2],
    evaluations: Thinning,
}

#[derive(Clone, Copy, Debug, Default)]
struct Thinning {
    seen: usize,
    kept: usize,
}

impl Thinning {
    fn keeps_next(self) -> bool {
        self.seen.trailing_zeros() as usize >= self.kept / POINTS_PER_STRIDE
    }

    /// Counts a point, and says whether it is kept.
    fn admit(&mut self) -> bool {
        let is_kept = self.keeps_next();
        (self.seen, self.kept) = (self.seen + 1, self.kept + usize::from(is_kept));
        is_kept
    }
}

impl Recorder {
    pub fn add_loss(&mut self, at: Position, kind: Kind, loss: f64) {
        if self.losses[kind as usize].admit() {
            self.curve.points.push(Point { at, kind, loss });
        }
    }

    pub fn add_evaluation(&mut self, at: Position, value: f64) {
        if self.evaluations.admit() {
            let after_points = self.curve.points.len();
            self.curve.evaluations.push(Evaluation { at, value, after_points });
        }
    }

    /// Counts a training loss without reading it, if it would be dropped, and says whether it did.
    pub fn skip_training_loss(&mut self) -> bool {
        let thinning = &mut self.losses[Kind::Training as usize];
        !thinning.keeps_next() && !thinning.admit()
    }

    pub fn diverge(&mut self, at: Position) {
        let after_points = self.curve.points.len();
        self.curve.divergence.get_or_insert(Divergence { at, after_points });
    }

    /// Corrects every position so far, when the log turns out to have meant something else.
    pub fn correct(&mut self, correction: impl Fn(&mut Position)) {
        let points = self.curve.points.iter_mut().map(|point| &mut point.at);
        points.chain(self.curve.evaluations.iter_mut().map(|own| &mut own.at)).for_each(correction);
    }
}
