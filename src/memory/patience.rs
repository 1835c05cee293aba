//! A full disk or a half-saved hand edit may pass, and a result waits until it has.

use std::time::{Duration, Instant};

use crate::record::event::{Event, Events};

const LONGEST: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Patience {
    first_failure: Option<Instant>,
}

impl Patience {
    /// Warns once and pauses, or says that it is time to give up.
    pub fn waits_after(&mut self, error: &anyhow::Error, events: &Events) -> bool {
        let began = self.first_failure.get_or_insert_with(|| {
            events.emit(Event::WriteDelayed { error, limit: LONGEST });
            Instant::now()
        });
        std::thread::sleep(PAUSE);
        began.elapsed() < LONGEST
    }
}
