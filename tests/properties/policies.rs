use std::collections::HashSet;

use duse::policy::dimension::{self, Reward, Try};
use duse::policy::gate::learned::{History, PastRun};
use duse::policy::gate::{self, Align, Axis, Decision};
use duse::policy::surrogate::Surrogate;
use duse::policy::{inspiration, noise, parent, suggestion};
use duse::record::curve::{Curve, Kind, Point, Position};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::seeded;

/// Each dimension's gains; none stands for a pass.
fn gains() -> impl Strategy<Value = Vec<Vec<Option<f64>>>> {
    vec(vec(option::weighted(0.9, -3.0..0.5), 0..12), 1..8)
}

fn tries(gains: &[Vec<Option<f64>>], unit: f64) -> Vec<Vec<Try>> {
    let attempt = |gain: &Option<f64>| {
        gain.map_or(Try::Pass, |gain| Try::Run { improvement: gain * unit, kept: gain > 0.0 })
    };
    gains.iter().map(|own| own.iter().map(attempt).collect()).collect()
}

/// For each line of a run, its share of the loss over the usual one.
fn gaps() -> impl Strategy<Value = Vec<f64>> {
    (-0.02..0.08, -0.1..0.1, vec(-0.004..0.004, 20..120)).prop_map(
        |(offset, drift, noise): (f64, f64, Vec<f64>)| {
            let lines = noise.len() as f64;
            noise
                .iter()
                .zip(0..)
                .map(|(noise, line)| offset + drift * f64::from(line) / lines + noise)
                .collect()
        },
    )
}

fn curve(gaps: &[f64]) -> Curve {
    let point = |(line, gap): (usize, &f64)| {
        let share = line as f64 / (gaps.len() - 1) as f64;
        let at = Position { fraction: Some(share), ..Position::default() };
        let gap = if line == 0 { 0.0 } else { *gap };
        Point { at, kind: Kind::Training, loss: (3.0 + 4.0 * (-4.0 * share).exp()) * (1.0 + gap) }
    };
    Curve { points: gaps.iter().enumerate().map(point).collect(), ..Curve::default() }
}

/// Where the gate stops the run, after these winners.
fn stop(run: &Curve, winners: &[Vec<f64>]) -> Option<f64> {
    let (baseline, axis) = (curve(&[0.0; 201]), Axis::Time { budget_seconds: 300.0 });
    let past_run = |gaps: &Vec<f64>| PastRun::new(1, None, 0.0, &curve(gaps), &baseline, axis);
    let history =
        History { past_runs: winners.iter().filter_map(past_run).collect(), ..History::default() };
    let ruling = gate::judge(run, Some(&baseline), Some(&history), Align::Time, 300.0);
    ruling.at_fraction.filter(|_| ruling.verdict == Decision::Abort)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_best_score_is_selected_under_either_reward(gains in gains(), is_raw: bool) {
        let rule = dimension::Rule::new(if is_raw { Reward::Raw } else { Reward::Scaled }, None);
        let scores = dimension::score(&tries(&gains, 1.0), rule);
        let best = scores.arms[scores.selected].score;
        prop_assert!(scores.arms.iter().all(|arm| arm.score.is_finite() && arm.score <= best));
        prop_assert!(is_raw || scores.arms.iter().all(|arm| (0.0..=1.0).contains(&arm.reward)));
    }

    #[test]
    fn the_default_reward_ignores_the_unit(gains in gains(), unit in 1e-6..1e6) {
        let selected = |unit| dimension::score(&tries(&gains, unit), dimension::Rule::default()).selected;
        prop_assert_eq!(selected(1.0), selected(unit));
    }

    #[test]
    fn no_parent_is_passed_over_for_a_worse_one_that_was_chosen_as_often(counts in vec(0..6_u64, 1..30)) {
        let pool: Vec<_> = counts.iter().map(|&count| parent::Member { id: 0, count }).collect();
        let rule = parent::Rule { random_factor: 0.0, ..parent::Rule::default() };
        let choice = parent::choose(&pool, rule, &mut StdRng::seed_from_u64(1));
        let chosen = choice.chosen.unwrap();
        prop_assert!(counts[..chosen].iter().all(|count| *count > counts[chosen]));
        prop_assert_eq!(choice.total_selections, counts.iter().sum::<u64>());
    }

    #[test]
    fn inspirations_and_suggestions_are_distinct_and_as_many_as_there_can_be(
        available in 0..40_usize, wanted in 0..8_usize, seed: u64,
    ) {
        let inspirations = inspiration::sample(available, wanted).into_iter().map(|(position, _)| position);
        let suggestions = suggestion::draw(available, wanted, 2.0, &mut StdRng::seed_from_u64(seed));
        for drawn in [inspirations.collect(), suggestions] {
            let distinct: HashSet<_> = drawn.iter().filter(|position| **position < available).collect();
            prop_assert_eq!((drawn.len(), distinct.len()), (available.min(wanted), available.min(wanted)));
        }
    }

    #[test]
    fn a_replay_stops_where_the_live_run_did(run in gaps(), winners in vec(gaps(), 0..5)) {
        let whole = curve(&run);
        let so_far = |lines| Curve { points: whole.points[..lines].to_vec(), ..Curve::default() };
        let live = (1..=run.len()).step_by(3).chain([run.len()]).find_map(|lines| stop(&so_far(lines), &winners));
        prop_assert_eq!(live, stop(&whole, &winners));
    }

    #[test]
    fn a_run_that_is_always_ahead_is_never_stopped(run in gaps(), winners in vec(gaps(), 0..5)) {
        let ahead: Vec<f64> = run.iter().map(|gap| -gap.abs()).collect();
        prop_assert_eq!(stop(&curve(&ahead), &winners), None);
    }

    #[test]
    fn more_history_never_stops_a_run_sooner(run in gaps(), winners in vec(gaps(), 4..7)) {
        let when = |winners| stop(&curve(&run), winners).unwrap_or(1.0);
        prop_assert!(when(&winners) >= when(&winners[..3]));
    }

    #[test]
    fn the_noise_follows_the_unit_and_not_the_level(runs in vec(0.1..1.0_f64, 2..9), level in -9.0..9.0) {
        let at_mean = |runs: Vec<f64>| noise::estimate(std::slice::from_ref(&runs), noise::mean(&runs)).unwrap();
        let moved = runs.iter().map(|value| 10.0 * value + level).collect();
        prop_assert!((at_mean(moved) - 10.0 * at_mean(runs)).abs() < 1e-6);
    }

    #[test]
    fn the_tuners_model_survives_equal_places_and_equal_times(
        timed in vec((vec(0..3_u8, 2), 1..4_u8), 1..40), failed in vec(vec(0..3_u8, 2), 0..20),
    ) {
        let place = |values: &Vec<u8>| values.iter().map(|value| f64::from(*value) / 2.0).collect();
        let timed = timed.iter().map(|(values, time)| (place(values), f64::from(*time))).collect();
        let expected_gain = Surrogate::fit(timed, failed.iter().map(place).collect(), vec![]).expected_gain(&vec![0.5, 1.0]);
        prop_assert!(expected_gain.is_finite() && expected_gain >= 0.0);
    }
}
