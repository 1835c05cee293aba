//! How much of a stretch of time this process lost to other programs.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct CpuUsage {
    processor_time: Duration,
    blocked: libc::c_long,
    preempted: libc::c_long,
}

impl CpuUsage {
    pub fn now() -> Self {
        // SAFETY: each call only fills in its zeroed struct.
        let (usage, clock) = unsafe {
            let (mut usage, mut clock): (libc::rusage, libc::timespec) = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut clock);
            (usage, clock)
        };
        let processor_time = Duration::new(clock.tv_sec as u64, clock.tv_nsec as u32);
        Self { processor_time, blocked: usage.ru_nvcsw, preempted: usage.ru_nivcsw }
    }

    /// The part of the time since this reading in which others had the core. A process that never
    /// blocked was off its core for no other reason. For one that did, it is not known, and so 0.
    pub fn preempted(self, elapsed: Duration) -> Duration {
        let now = Self::now();
        if now.blocked > self.blocked || now.preempted == self.preempted {
            return Duration::ZERO;
        }
        elapsed.saturating_sub(now.processor_time.saturating_sub(self.processor_time))
    }
}
