//! While an agent thinks, its experiment has no running record yet. A claim stands in for one, so
//! that the loops of several worktrees spread over the dimensions.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::decide;
use crate::decide::dimension::DimensionChoice;
use crate::memory::{Memory, Private, Store};
use crate::os::files::shown;
use crate::os::lock::Lock;
use crate::policy::dimension::Rule;

/// A dimension that counts as tried for other loops, until this is dropped.
pub struct Claim {
    file: PathBuf,
    _held: Lock,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

/// Chooses a dimension that the night allows, and claims it.
pub fn choose_dimension(store: &Store, night: u64) -> Result<(Memory, DimensionChoice, Claim)> {
    let folder = store.path(Private::Claims);
    let unwritable = || format!("cannot write in {}", shown(&folder));
    fs::create_dir_all(&folder).with_context(unwritable)?;
    let _turn = Lock::acquire(&folder.with_extension("lock"), Duration::from_secs(120))?;
    let memory = store.read()?;
    let mut claimed = Vec::new();
    for entry in fs::read_dir(&folder)?.flatten() {
        if Lock::try_acquire(&entry.path())?.is_some() {
            let _ = fs::remove_file(entry.path());
        } else {
            claimed.extend(fs::read_to_string(entry.path()));
        }
    }
    let choice =
        decide::dimension::choose_in(&memory, Rule::default(), memory.night(night), &claimed);
    let file = folder.join(format!("{:016x}", rand::random::<u64>()));
    fs::write(&file, choice.selected()).with_context(unwritable)?;
    let held = Lock::acquire(&file, Duration::ZERO)?;
    Ok((memory, choice, Claim { file, _held: held }))
}
