//! The pauses between the attempts at something that fails for a while.

use std::time::{Duration, Instant};

use backon::{
    BackoffBuilder, BlockingRetryable, ConstantBuilder, ExponentialBackoff, ExponentialBuilder,
};

/// Pauses that double up to a limit. The caller decides when to give up, and how to wait.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self(doubling(first, longest).build())
    }

    /// Each pause is drawn from the upper half of its length, so that many callers spread out.
    pub fn with_jitter(first: Duration, longest: Duration) -> Self {
        Self(doubling(first / 2, longest / 2).with_jitter().build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next().expect("the pauses never run out")
    }
}

fn doubling(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}

/// Repeats an attempt at a steady pause while its error `may_pass`, for `limit` after the first.
pub fn retry<T, E>(
    pause: Duration,
    limit: Duration,
    attempt: impl FnMut() -> Result<T, E>,
    mut may_pass: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    let mut first_failure = None;
    let is_worth_another = |error: &E| {
        first_failure.get_or_insert_with(Instant::now).elapsed() < limit && may_pass(error)
    };
    let pauses = ConstantBuilder::new().with_delay(pause).without_max_times();
    attempt.retry(pauses).when(is_worth_another).call()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_jitter_only_shortens_them() {
        let [first, longest] = [1, 5].map(Duration::from_secs);
        let (mut plain, mut spread) =
            (Backoff::new(first, longest), Backoff::with_jitter(first, longest));
        for expected in [1, 2, 4, 5, 5].map(Duration::from_secs) {
            assert_eq!(plain.next_pause(), expected);
            assert!((expected / 2..=expected).contains(&spread.next_pause()));
        }
    }

    #[test]
    fn a_retry_ends_at_a_lasting_error_or_at_the_limit() {
        let last_error = |limit| {
            let mut errors = 1..;
            let attempt = || Err::<(), _>(errors.next().unwrap());
            retry(Duration::ZERO, limit, attempt, |error| *error < 3).unwrap_err()
        };
        assert_eq!((last_error(Duration::MAX), last_error(Duration::ZERO)), (3, 1));
    }
}
