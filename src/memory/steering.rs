//! Pinning and banning dimensions for a night.

use anyhow::{Result, ensure};

use super::Memory;
use crate::record::{TUNING, same_name};
use crate::support::error::misuse;

impl Memory {
    /// Adds pins and bans to a night. A pin lifts that dimension's ban, and a ban its pin.
    pub fn steer(&mut self, night: u64, pins: &[String], bans: &[String]) -> Result<()> {
        let dimensions = self.dimensions();
        let resolve = |name: &String| match dimensions.resolve(name) {
            Err(_) if same_name(name, TUNING) => Ok(TUNING.to_owned()),
            resolved => resolved,
        };
        let pins = pins.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let bans = bans.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        if let Some(name) = pins.iter().find(|name| bans.contains(name)) {
            return Err(misuse(format!("`{name}` is both pinned and banned"), "choose one"));
        }
        ensure!(
            pins.iter().all(|name| dimensions.position(name).is_some()),
            misuse(
                format!("`{TUNING}` is the tuner's dimension, and can only be banned"),
                "for a night of the tuner alone, start `duse loop` without --agent. \
                 `duse steer --clear` lifts a ban",
            )
        );
        let mut steered = self.night_mut(night).clone();
        let is_unnamed = |own: &String| !pins.iter().chain(&bans).any(|name| same_name(name, own));
        for (list, added) in [(&mut steered.pinned, &pins), (&mut steered.banned, &bans)] {
            list.retain(is_unnamed);
            for name in added {
                if !list.contains(name) {
                    list.push(name.clone());
                }
            }
        }
        ensure!(
            dimensions.iter().any(|dimension| steered.allows(&dimension.name)),
            misuse(
                "that would leave no dimension to choose",
                "ban fewer, or start again with `duse steer --clear`",
            )
        );
        *self.night_mut(night) = steered;
        Ok(())
    }
}
