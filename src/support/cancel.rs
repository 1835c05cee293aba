//! The request to stop, which is passed to whatever waits or runs for long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How often a wait looks at its token or its deadline.
pub const TICK: Duration = Duration::from_millis(50);
/// The message of whatever was cancelled.
pub const INTERRUPTED: &str = "interrupted";

/// A cancellation token. Its clones share one flag, and a new one is never set by itself.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A token that is cancelled once `flag` is set.
    pub fn on(flag: Arc<AtomicBool>) -> Self {
        Self(flag)
    }

    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the token is cancelled.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled(), INTERRUPTED);
        Ok(())
    }

    /// Sleeps until the pause is over or the token is cancelled.
    pub fn sleep(&self, pause: Duration) {
        sleep_unless(pause, || self.is_cancelled());
    }
}

/// Sleeps until the pause is over or the condition holds.
pub fn sleep_unless(pause: Duration, is_over: impl Fn() -> bool) {
    let began = Instant::now();
    while began.elapsed() < pause && !is_over() {
        std::thread::sleep(TICK);
    }
}
