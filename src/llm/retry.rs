//! How often, and after how long, a failed request is sent again.

use std::time::Duration;

use super::meter::Meter;
use crate::record::event::Event;
use crate::support::cancel::sleep_unless;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// With pauses that double up to a minute, 22 attempts wait out about a quarter of an hour. Whoever
/// has never answered is more likely misspelt than down.
pub fn most_attempts(has_answered: bool) -> u32 {
    if has_answered { 22 } else { 3 }
}

/// Waits at least as long as `named`. Says whether the run still goes on.
pub fn pause(failure: &str, attempt: u32, named: Option<Duration>, meter: &Meter) -> bool {
    // The jitter keeps the slots from all coming back at once.
    let own = (Duration::from_millis(250) * (1 << attempt.min(10)))
        .min(LONGEST_PAUSE)
        .mul_f64(rand::random_range(0.75..1.0));
    let pause = named.unwrap_or_default().max(own);
    meter.events.emit(Event::RequestRetried { cause: failure, pause });
    sleep_unless(pause, || meter.is_closed());
    !meter.is_closed()
}
