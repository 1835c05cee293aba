//! Where a trainer runs: on which card, and in the user's folder or in a checkout of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Checkout;
use crate::memory::Location;
use crate::os::process::keeper;

/// The variable that names a trainer's card.
const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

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
        let mut command = keeper::shell(script, None);
        command.current_dir(&self.folder).envs(self.name.as_ref().map(|name| (VARIABLE, name)));
        command
    }
}

/// A linked worktree that sees the user's data and environment. It is removed when it is dropped.
pub struct DeviceCheckout {
    pub checkout: Checkout,
}

impl DeviceCheckout {
    fn create(user: &Checkout, slot: usize) -> Result<Self> {
        let place = user.repository.git_dir.join("duse-devices").join(slot.to_string());
        let root = place.join(user.root().file_name().unwrap_or("work".as_ref()));
        let _ = fs::remove_dir_all(&place);
        let add = ["worktree", "add", "--quiet", "--force", "--detach", &root.to_string_lossy()];
        user.repository.git.run(&add)?;
        let checkout = Checkout::open(&Location::near(&root.join(user.prefix())))?;
        Ok(Self { checkout })
    }

    /// Makes the tracked files those of a commit, and takes out what an earlier run has left.
    pub fn reset(&self, commit: &str) -> Result<()> {
        let git = &self.checkout.repository.git;
        git.run(&["reset", "--quiet", "--hard", commit])?;
        git.run(&["clean", "-fdq"]).map(drop)
    }
}

impl Drop for DeviceCheckout {
    fn drop(&mut self) {
        let root = self.checkout.root().to_string_lossy();
        let _ = self.checkout.repository.git.run(&["worktree", "remove", "--force", &root]);
    }
}
