//! A full disk or a half-saved hand edit may pass, and a result waits until it has.

use std::time::{Duration, Instant};

use crate::support::error::notice;

const LONGEST: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Patience {
    first_failure: Option<Instant>,
}

impl Patience {
    /// Warns once and pauses, or says that it is time to give up.
    pub fn waits_after(&mut self, error: &anyhow::Error) -> bool {
        let began = self.first_failure.get_or_insert_with(|| {
            notice(format_args!("warning: {error:#}; trying again for {} s", LONGEST.as_secs()));
            Instant::now()
        });
        std::thread::sleep(PAUSE);
        began.elapsed() < LONGEST
    }
}
