//! The devices of a night, what runs on each, and how long they have stood idle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::queue::Waiting;
use crate::night::checkout::Checkout;
use crate::night::checkout::device::Device;
use crate::record::Spending;

/// How often the time of an idle device is added to its night's.
const IDLE_COUNT: Duration = Duration::from_secs(10);

pub struct Slot {
    pub device: Arc<Device>,
    pub run: Option<Running>,
    /// The moment up to which its time is counted.
    counted_until: Instant,
}

pub struct Running {
    pub id: u64,
    pub began: Instant,
    /// None for a baseline or a repeat.
    pub waiting: Option<Waiting>,
    /// Whether the check still runs, after which the edit may go back to the agent.
    pub is_checking: bool,
}

pub struct Slots {
    /// The first device in the user's folder, where baselines and repeats run.
    pub home: Arc<Device>,
    pub all: Vec<Slot>,
    /// Whether there are several devices, which do not have their checkouts yet.
    pub need_checkouts: bool,
}

impl Slots {
    pub fn new(user: &Checkout, names: &[String]) -> Self {
        let device = |name: Option<&String>| Arc::new(Device::in_users_folder(user, name.cloned()));
        let slot = |device| Slot { device, run: None, counted_until: Instant::now() };
        let home = device(names.first());
        let others = names.iter().skip(1).map(|name| device(Some(name)));
        let all = Vec::from_iter([Arc::clone(&home)].into_iter().chain(others).map(slot));
        Self { home, need_checkouts: all.len() > 1, all }
    }

    /// Gives each slot a device with a checkout. The time that this took is no idle time.
    pub fn set_devices(&mut self, devices: Vec<Device>) {
        for (slot, device) in self.all.iter_mut().zip(devices) {
            (slot.device, slot.counted_until) = (Arc::new(device), Instant::now());
        }
        self.need_checkouts = false;
    }

    pub fn runs(&self) -> impl Iterator<Item = &Running> {
        self.all.iter().filter_map(|slot| slot.run.as_ref())
    }

    pub fn edits(&self) -> impl Iterator<Item = &Waiting> {
        self.runs().filter_map(|run| run.waiting.as_ref())
    }

    pub fn is_running(&self, id: u64) -> bool {
        self.runs().any(|run| run.id == id)
    }

    pub fn free(&self) -> Option<usize> {
        self.all.iter().position(|slot| slot.run.is_none())
    }

    /// Counts the time of the devices that have stood idle for long, so that the status shows it.
    pub fn count_idle_time(&mut self, spent: &mut Spending) {
        let is_due =
            |slot: &&mut Slot| slot.run.is_none() && slot.counted_until.elapsed() > IDLE_COUNT;
        self.all.iter_mut().filter(is_due).for_each(|slot| slot.count_time(0.0, spent));
    }

    /// Whether a baseline or a repeat runs.
    pub fn is_measuring(&self) -> bool {
        self.runs().any(|run| run.waiting.is_none())
    }

    /// Whether an edit is in the user's files.
    pub fn is_edit_placed(&self) -> bool {
        self.all.len() == 1 && self.edits().next().is_some()
    }
}

impl Slot {
    /// Counts the time since this was last called, of which a trainer ran for `busy_seconds`.
    pub fn count_time(&mut self, busy_seconds: f64, spent: &mut Spending) {
        let seconds = std::mem::replace(&mut self.counted_until, Instant::now()).elapsed();
        spent.device_seconds += seconds.as_secs_f64();
        spent.idle_seconds += (seconds.as_secs_f64() - busy_seconds).max(0.0);
    }
}
