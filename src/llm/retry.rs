//! How often, and after how long, a failed request is sent again.

use std::time::Duration;

use super::meter::Meter;
use crate::record::event::Event;
use crate::support::backoff::Backoff;
use crate::support::cancel::sleep_unless;

/// The most attempts at a request. With pauses that double up to a minute, they wait out about a
/// quarter of an hour.
const MOST_ATTEMPTS: u32 = 27;
/// The same before the first answer, since a server or an agent is then more likely misspelt than
/// down.
const MOST_FIRST_ATTEMPTS: u32 = 3;

/// The attempts at one request.
pub struct Attempts {
    /// The number of the current one, from 1.
    pub number: u32,
    backoff: Backoff,
}

impl Attempts {
    pub fn new() -> Self {
        let backoff = Backoff::with_jitter(Duration::from_millis(500), Duration::from_secs(60));
        Self { number: 1, backoff }
    }

    pub fn are_used_up(&self, has_answered: bool) -> bool {
        self.number >= if has_answered { MOST_ATTEMPTS } else { MOST_FIRST_ATTEMPTS }
    }

    /// Waits for the next attempt, at least as long as `named`. Says whether the run still goes on.
    pub fn pause(&mut self, cause: &str, named: Option<Duration>, meter: &Meter) -> bool {
        let pause = named.unwrap_or_default().max(self.backoff.next_pause());
        meter.events.emit(Event::RequestRetried { cause, pause });
        sleep_unless(pause, || meter.is_closed());
        self.number += 1;
        !meter.is_closed()
    }
}
