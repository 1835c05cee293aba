//! Near-ties in a finer output of 16-bit inputs. Such inputs cannot be nudged by less than a step of
//! their own, which moves the output far even where it has no tie.

use serde::{Deserialize, Serialize};

use super::buffers::Element;
use crate::evaluate::plan::Plan;

/// The share of integers that may differ at ties. A 16-bit value often falls exactly on one.
const MOST_TIED: f64 = 0.1;

/// How such an output follows a nudge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    /// A float, which has jumped only if the opposite nudge does not mirror its move.
    Float,
    /// An integer that moves with its inputs, as a rounded value does.
    Rounding,
    /// An integer that moves to unrelated values, as an index does.
    Selection,
}

impl Response {
    /// From the reference's own values, and those for opposite nudges.
    pub fn learn(element: Element, own: &[f64], [up, down]: &[Vec<f64>; 2]) -> Self {
        if element.is_float() {
            return Self::Float;
        }
        let moves = own.iter().zip(up).zip(down).map(|((own, up), down)| [up - own, down - own]);
        let (mirrored, others): (Vec<_>, Vec<_>) =
            moves.filter(|moves| *moves != [0.0; 2]).partition(|moves| is_mirrored(*moves, 1.0));
        if others.len() > mirrored.len() { Self::Selection } else { Self::Rounding }
    }
}

/// Whether the moves under two opposite nudges mostly cancel, give or take a step of the output.
pub fn is_mirrored([up, down]: [f64; 2], step: f64) -> bool {
    (up - down).is_finite() && (up + down).abs() <= step + (up - down).abs() / 2.0
}

/// The most integers, of so many, that may differ with no other evidence than a coarse nudge.
pub fn most_tied(count: usize, plan: &Plan) -> usize {
    plan.spare_elements + (MOST_TIED * count as f64) as usize
}

/// The roundings of one output that have differed, over all calls, since a call may have only a few.
#[derive(Clone, Default)]
pub struct Roundings {
    differing: usize,
    count: usize,
}

impl Roundings {
    /// Takes the numbers of one call, and says so if too many have differed.
    pub fn add(
        &mut self,
        name: &str,
        differing: usize,
        count: usize,
        plan: &Plan,
    ) -> Option<String> {
        self.differing += differing;
        self.count += count;
        (self.differing > most_tied(self.count, plan)).then(|| {
            format!(
                "{} of {} values of `{name}` are wrong, which is too many for ties. Look for a wrong \
                 factor, or another rounding than the reference's",
                self.differing, self.count
            )
        })
    }
}
