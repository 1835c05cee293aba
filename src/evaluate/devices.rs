//! One candidate on a device at a time, across threads and across duse processes.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::evaluator::Resources;
use crate::os::device;
use crate::os::folders::user_lock_folder;
use crate::os::lock::Lock;
use crate::record::event::{Event, Events};
use crate::support::cancel::{Cancel, INTERRUPTED};
use crate::support::sync::lock;

pub const CPU: &str = "cpu";
/// The longest wait for a device that the user is not told of.
const QUIET_WAIT: Duration = Duration::from_millis(500);

/// Lends out a fixed set of items, first come, first served.
pub struct Pool<T> {
    state: Mutex<PoolState<T>>,
    changed: Condvar,
}

struct PoolState<T> {
    free: VecDeque<T>,
    tickets_given: u64,
    tickets_served: u64,
}

pub struct Loan<'a, T: Clone> {
    pool: &'a Pool<T>,
    item: T,
}

impl<T: Clone> Pool<T> {
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        let state =
            PoolState { free: items.into_iter().collect(), tickets_given: 0, tickets_served: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, PoolState<T>> {
        lock(&self.state)
    }

    pub fn borrow(&self) -> Loan<'_, T> {
        self.borrow_if(|_| true)
    }

    /// Waits for an item, and lends it out. The pool must have an item that is wanted.
    fn borrow_if(&self, is_wanted: impl Fn(&T) -> bool) -> Loan<'_, T> {
        let mut state = self.state();
        let ticket = state.tickets_given;
        state.tickets_given += 1;
        loop {
            if state.tickets_served == ticket
                && let Some(index) = state.free.iter().position(&is_wanted)
                && let Some(item) = state.free.remove(index)
            {
                state.tickets_served += 1;
                if !state.free.is_empty() {
                    self.changed.notify_all();
                }
                return Loan { pool: self, item };
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl<T: Clone> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        self.pool.state().free.push_back(self.item.clone());
        self.pool.changed.notify_all();
    }
}

/// Devices that are lent out one at a time, each with its name and the file that locks it.
pub struct Devices {
    pool: Pool<(String, PathBuf)>,
    /// Whether the user has been told of a wait.
    has_waited: AtomicBool,
    events: Events,
    cancel: Cancel,
}

/// A turn on a device.
pub struct Device<'a> {
    _lock: Lock,
    loan: Loan<'a, (String, PathBuf)>,
}

impl Device<'_> {
    pub fn name(&self) -> &str {
        &self.loan.item.0
    }
}

impl Devices {
    pub fn new(names: &[String], resources: &Resources) -> Result<Self> {
        Self::aliased(names.iter().map(|name| (name.clone(), name.clone())), resources)
    }

    /// Takes for each device the name to lend it under, and the name that selects its card.
    pub fn aliased(
        names: impl IntoIterator<Item = (String, String)>,
        resources: &Resources,
    ) -> Result<Self> {
        let folder = user_lock_folder()?;
        let with_lock = |(name, card): (String, String)| {
            let identity = if card == CPU { card } else { device::identity(&card) };
            (name, folder.join(format!("device-{identity}.lock")))
        };
        Ok(Self {
            pool: Pool::new(names.into_iter().map(with_lock)),
            has_waited: false.into(),
            events: resources.events.clone(),
            cancel: resources.cancel.clone(),
        })
    }

    /// Waits for a turn on any device, and fails if duse is interrupted first.
    pub fn acquire(&self) -> Result<Device<'_>> {
        self.acquire_if(|_| true)
    }

    /// The same for a device whose name is wanted, of which there must be one.
    pub fn acquire_if(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Device<'_>> {
        let (loan, began) = (self.pool.borrow_if(|(name, _)| is_wanted(name)), Instant::now());
        let (name, file) = &loan.item;
        let gives_up = || {
            if began.elapsed() > QUIET_WAIT && !self.has_waited.swap(true, Ordering::Relaxed) {
                self.events.emit(Event::WaitingForDevice(name));
            }
            self.cancel.is_cancelled()
        };
        let lock = Lock::acquire_unless(file, gives_up)?.filter(|_| !self.cancel.is_cancelled());
        Ok(Device { _lock: lock.context(INTERRUPTED)?, loan })
    }
}

/// The variable that selects a GPU. AMD's own overrules CUDA's, which ROCm reads too.
pub fn gpu_variable() -> &'static str {
    const AMD: &str = "HIP_VISIBLE_DEVICES";
    if std::env::var_os(AMD).is_some() { AMD } else { "CUDA_VISIBLE_DEVICES" }
}

/// The devices that a variable leaves visible, if it is set.
pub fn visible_in(variable: &str) -> Option<Vec<String>> {
    Some(std::env::var(variable).ok()?.split(',').map_while(|name| parse_name(name).ok()).collect())
}

pub fn parse_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c)) {
        return Err(
            "a device is a number, or a name of letters, digits, `-`, `_` and `:`".to_owned()
        );
    } else if name
        .split_once('-')
        .is_some_and(|(low, high)| [low, high].map(str::parse::<u32>).iter().all(Result::is_ok))
    {
        return Err("list the devices with commas, as in 0,1,2".to_owned());
    }
    Ok(name.to_owned())
}
