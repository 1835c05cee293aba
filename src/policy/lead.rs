//! Where a run's loss was ahead of the baseline's.

use super::gate::interpolate;
use crate::record::curve::{Curve, Kind};

/// The shortest and the slightest lead that count. Anything less turns up in runs that differ by
/// their seed alone.
const SHORTEST: f64 = 0.1;
const SLIGHTEST: f64 = 0.002;
const STANDARD_ERRORS: f64 = 3.0;
/// The share of the budget over which losses are averaged, so that one noisy line ends no lead.
const BIN: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lead {
    pub kind: Kind,
    /// Where the lead begins and ends, as shares of the budget.
    pub from: f64,
    pub to: f64,
    /// The mean lead, relative to the baseline's loss.
    pub mean: f64,
}

/// The stretch with the largest lead in all, by validation loss where both runs have a curve of it.
pub fn find(run: &Curve, baseline: &Curve, budget_seconds: f64) -> Option<Lead> {
    let leads = |kind| -> Vec<(f64, f64)> {
        let theirs = baseline.over_time(kind, budget_seconds);
        let lead = |(share, loss): (f64, f64)| {
            let other = interpolate(&theirs, share).filter(|other| *other != 0.0 && share > 0.0)?;
            Some((share, (other - loss) / other.abs()))
        };
        run.over_time(kind, budget_seconds).into_iter().filter_map(lead).collect()
    };
    let (kind, leads) = [Kind::Validation, Kind::Training]
        .into_iter()
        .map(|kind| (kind, leads(kind)))
        .find(|(_, leads)| leads.len() >= 3)?;
    let bins: Vec<&[(f64, f64)]> =
        leads.chunk_by(|one, other| (one.0 / BIN).ceil() == (other.0 / BIN).ceil()).collect();
    let stretches = bins.split(|bin| mean(bin) <= 0.0).map(<[_]>::concat);
    let clear = stretches.filter(|stretch| stretch.len() >= 3).filter_map(|stretch| {
        let lead = Lead {
            kind,
            from: stretch[0].0,
            to: stretch[stretch.len() - 1].0,
            mean: mean(&stretch),
        };
        let is_clear = lead.mean >= SLIGHTEST.max(STANDARD_ERRORS * standard_error(&stretch));
        (is_clear && lead.to - lead.from >= SHORTEST).then_some(lead)
    });
    let area = |lead: &Lead| lead.mean * (lead.to - lead.from);
    clear.max_by(|one, other| area(one).total_cmp(&area(other)))
}

fn mean(points: &[(f64, f64)]) -> f64 {
    points.iter().map(|(_, lead)| lead).sum::<f64>() / points.len() as f64
}

/// The standard error of a mean, from successive differences (von Neumann, 1941), which a trend
/// does not inflate.
fn standard_error(points: &[(f64, f64)]) -> f64 {
    let squares: f64 = points.windows(2).map(|pair| (pair[1].1 - pair[0].1).powi(2)).sum();
    (squares / (2 * (points.len() - 1) * points.len()) as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::curve::{Point, Position};

    fn curve(scale: impl Fn(u32) -> f64) -> Curve {
        let point = |percent| {
            let at = Position { fraction: Some(f64::from(percent) / 100.0), ..Position::default() };
            Point { at, kind: Kind::Training, loss: 4.0 * scale(percent) }
        };
        Curve { points: (0..=100).map(point).collect(), ..Curve::default() }
    }

    #[test]
    fn an_early_lead_is_placed_and_sized() {
        let run = curve(|percent| if percent <= 40 { 0.97 } else { 1.01 });
        let lead = find(&run, &curve(|_| 1.0), 300.0).unwrap();
        assert_eq!((lead.from, lead.to), (0.01, 0.4));
        assert!((lead.mean - 0.03).abs() < 1e-9);
    }

    #[test]
    fn a_blip_a_hair_or_jitter_is_no_lead() {
        let blip = curve(|percent| if (11..=15).contains(&percent) { 0.9 } else { 1.01 });
        let jitter = curve(|percent| if percent % 2 == 0 { 0.9 } else { 1.09 });
        for run in [blip, curve(|_| 0.999), jitter] {
            assert_eq!(find(&run, &curve(|_| 1.0), 300.0), None);
        }
    }
}
