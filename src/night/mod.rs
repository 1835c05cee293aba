//! Experiments that duse supervises in a git repository, and the loop that runs a night of them.
//!
//! An edit passes three stages. `proposal` makes it, `experiment::run` trains it, and
//! `experiment::integrate` records the verdict and commits or undoes it. `try` calls the last two,
//! and the `coordinator` all three.

pub mod activity;
pub mod brief;
pub mod checkout;
pub mod coordinator;
pub mod drop;
pub mod experiment;
pub mod init;
pub mod notification;
pub mod proof;
pub mod proposal;
pub mod steering;
pub mod verify;

use self::checkout::Checkout;
use crate::memory::Store;
use crate::record::event::Event;
use crate::support::cancel::Cancel;

/// What every stage works with.
#[derive(Clone, Copy)]
pub struct NightContext<'a> {
    pub store: &'a Store,
    pub checkout: &'a Checkout,
    pub cancel: &'a Cancel,
}

impl NightContext<'_> {
    fn emit(&self, event: Event<'_>) {
        self.store.events.emit(event);
    }
}
