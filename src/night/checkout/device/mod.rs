//! Where a trainer runs: on which card, and in the user's folder or in a checkout of its own.

mod evidence;
mod mirror;
pub mod python;
pub mod redirect;
pub mod references;
mod sharing;
mod tracked;
mod worktree;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

pub use self::worktree::{DeviceCheckout, remove_leftovers};
use super::Checkout;
use crate::memory::Store;
use crate::os::process::keeper;
use crate::os::{self, slurm};

/// The variable that names a trainer's card.
const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// Makes the named cards those that this process measures on. It fails unless they are alike.
pub fn use_cards(store: &Store, names: &[String]) -> Result<()> {
    let command = store.read()?.settings.command.unwrap_or_default();
    os::device::use_cards(names, slurm::is_job(&command))
}

pub struct Device {
    /// Its name in `CUDA_VISIBLE_DEVICES`. Without one, the trainer gets what duse was started with.
    pub name: Option<String>,
    /// Where the trainer starts.
    pub folder: PathBuf,
    /// None if it uses the user's folder.
    pub own: Option<DeviceCheckout>,
}

impl Device {
    pub fn in_users_folder(user: &Checkout, name: Option<String>) -> Self {
        Self { name, folder: user.work_folder.clone(), own: None }
    }

    /// A device with a checkout of HEAD. The caller holds the worktree's lock, and `slot` tells its
    /// checkouts apart.
    pub fn with_checkout(user: &Checkout, name: Option<String>, slot: usize) -> Result<Self> {
        let own = DeviceCheckout::create(user, slot)?;
        Ok(Self { name, folder: own.checkout.work_folder.clone(), own: Some(own) })
    }

    /// The files that the trainer runs in.
    pub fn checkout<'a>(&'a self, user: &'a Checkout) -> &'a Checkout {
        self.own.as_ref().map_or(user, |own| &own.checkout)
    }

    /// A shell command that runs on this device.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = match &self.own {
            Some(own) => own.shell(script),
            None => keeper::shell(script, None),
        };
        command.current_dir(&self.folder).envs(self.name.as_ref().map(|name| (VARIABLE, name)));
        command
    }
}
