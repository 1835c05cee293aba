//! How long this process did not run, because it was stopped or its machine slept.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crate::support::sync::lock;

const BEAT: Duration = Duration::from_millis(500);
/// A longer gap between two beats is a suspension, and not a busy machine.
const LONGEST_GAP: Duration = Duration::from_millis(2500);

/// The time that has passed in suspensions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Suspended {
    pub total: Duration,
    /// The part that `Instant` has counted. That clock stands still while the machine sleeps.
    pub on_the_clock: Duration,
}

struct Beats {
    last: (Instant, SystemTime),
    suspended: Suspended,
}

impl Beats {
    fn beat(&mut self) -> Suspended {
        let (steady, wall) = (self.last.0.elapsed(), self.last.1.elapsed().unwrap_or_default());
        if steady.max(wall) > LONGEST_GAP {
            self.suspended.total += steady.max(wall);
            self.suspended.on_the_clock += steady;
        }
        self.last = (Instant::now(), SystemTime::now());
        self.suspended
    }
}

/// Notes the gaps in a heartbeat, which has a thread of its own so that slow work is no gap.
pub struct SuspensionWatch {
    beats: Arc<Mutex<Beats>>,
    _until_dropped: Sender<()>,
}

impl SuspensionWatch {
    pub fn start() -> Self {
        let last = (Instant::now(), SystemTime::now());
        let beats = Arc::new(Mutex::new(Beats { last, suspended: Suspended::default() }));
        let (shared, (sender, receiver)) = (Arc::clone(&beats), mpsc::channel());
        std::thread::spawn(move || {
            while receiver.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                lock(&shared).beat();
            }
        });
        Self { beats, _until_dropped: sender }
    }

    pub fn so_far(&self) -> Suspended {
        lock(&self.beats).beat()
    }
}
