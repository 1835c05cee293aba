//! How long a search has gone without a gain.

/// The least share of the time that counts as a gain.
const LEAST_GAIN: f64 = 0.01;

/// A task that has its verdict.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// The best time that it has come to, if it has any.
    pub time: Option<f64>,
    /// That time's uncertainty, as a share of it.
    pub uncertainty: f64,
    /// Whether it lengthens a plateau if it gains nothing.
    pub counts: bool,
}

/// How many tasks that count have come since the last task that beat all before it. Small gains add up, since
/// each time is compared with that of the last such task.
pub fn length(attempts: impl IntoIterator<Item = Attempt>) -> usize {
    let (mut record, mut length) = (f64::INFINITY, 0);
    for Attempt { time, uncertainty, counts } in attempts {
        match time.filter(|time| time * (1.0 + uncertainty.max(LEAST_GAIN)) < record) {
            Some(time) => (record, length) = (time, 0),
            None => length += usize::from(counts),
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(times: &[f64], uncertainty: f64) -> usize {
        length(times.iter().enumerate().map(|(index, time)| Attempt {
            time: Some(*time).filter(|time| !time.is_nan()),
            uncertainty,
            counts: index > 1,
        }))
    }

    #[test]
    fn only_tasks_that_count_lengthen_it_and_only_a_clear_gain_ends_it() {
        assert_eq!(after(&[100.0, 200.0, f64::NAN, 99.5], 0.0), 2);
        assert_eq!(after(&[100.0, 200.0, 99.5, 98.9, 150.0], 0.0), 1);
        assert_eq!(after(&[100.0, 200.0, 99.5, 98.9, 150.0], 0.05), 3);
    }
}
