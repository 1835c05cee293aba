//! Which family gets the next trial.

/// The trials that every family gets, and that each gain earns it again.
pub const FIRST_TRIALS: usize = 3;
/// The trials without a gain after which even the leader is left alone.
const MOST_WITHOUT_GAIN: usize = 40;

/// How far a family's tuning has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Its best time.
    pub time: f64,
    pub trials: usize,
    pub trials_since_gain: usize,
}

impl Progress {
    /// The time that it may still reach. The hope shrinks with each trial that gains nothing.
    fn potential(&self) -> f64 {
        self.time / (1.0 + 3.0 / (2 + self.trials_since_gain) as f64)
    }

    /// Whether it is owed a trial, or may still pass the leader.
    fn is_due(&self, leading_time: f64) -> bool {
        self.trials_since_gain < FIRST_TRIALS
            || (self.trials_since_gain < MOST_WITHOUT_GAIN && self.potential() < leading_time)
    }
}

/// The indices of the families that are due a trial, most deserving first. New ones come before all
/// others, except in the last round, where only the chance of winning counts.
pub fn order(families: &[Progress], leading_time: f64, is_last_round: bool) -> Vec<usize> {
    let can_wait = |index: usize| is_last_round || families[index].trials >= FIRST_TRIALS;
    let mut due =
        Vec::from_iter((0..families.len()).filter(|own| families[*own].is_due(leading_time)));
    due.sort_by(|&one, &other| {
        let by_potential = families[one].potential().total_cmp(&families[other].potential());
        can_wait(one).cmp(&can_wait(other)).then(by_potential)
    });
    due
}

#[cfg(test)]
mod tests {
    use super::*;

    fn family(time: f64, trials: usize, trials_since_gain: usize) -> Progress {
        Progress { time, trials, trials_since_gain }
    }

    #[test]
    fn a_new_structure_goes_first_however_slow_but_not_in_the_last_round() {
        let families = [family(100.0, 20, 5), family(900.0, 0, 0), family(130.0, 4, 0)];
        assert_eq!(order(&families, 100.0, false), [1, 2, 0]);
        assert_eq!(order(&families, 100.0, true), [2, 0, 1]);
    }

    #[test]
    fn a_family_gets_more_trials_the_nearer_it_is_to_the_leader() {
        let is_over = |time, count| order(&[family(time, count, count)], 100.0, false).is_empty();
        let trials = |time| (0..100).find(|count| is_over(time, *count)).unwrap();
        assert_eq!([900.0, 140.0, 111.0, 100.0].map(trials), [3, 6, 26, 40]);
    }
}
