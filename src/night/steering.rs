//! The night whose pins and bans hold for a command.

use anyhow::Result;

use super::activity::Activity;
use super::checkout::{Checkout, short_name};
use crate::decide::dimension::{self, DimensionChoice};
use crate::memory::{Memory, Store};
use crate::policy::dimension::Rule;
use crate::record::Night;
use crate::support::error::problem;

/// The branch that a command works on, and the nights in which a loop is alive.
pub struct Steering {
    branch: Option<String>,
    live: Vec<u64>,
}

impl Steering {
    pub fn here(store: &Store) -> Self {
        let branch = Checkout::open(&store.location).ok().and_then(|own| own.repository.branch());
        Self {
            branch: branch.as_deref().map(|name| short_name(name).to_owned()),
            live: Activity::all(store).iter().map(|activity| activity.night).collect(),
        }
    }

    /// The night of the branch's loop, however long that has waited, or else the branch's open one.
    pub fn night<'a>(&self, memory: &'a Memory) -> Option<&'a Night> {
        let mut live = self.live.iter().filter_map(|id| memory.night(*id));
        live.rfind(|night| night.branch == self.branch)
            .or_else(|| memory.open_night(self.branch.as_deref()))
    }

    /// The id of that night, which is begun if there is none. Its rest starts anew, so that what is
    /// set now does not lapse a minute later.
    pub fn join(&self, memory: &mut Memory) -> u64 {
        match self.night(memory).map(|night| (night.id, night.last_active.is_some())) {
            Some((id, true)) => {
                memory.touch_night(id);
                id
            }
            Some((id, false)) => id,
            None => memory.join_night(self.branch.as_deref()),
        }
    }

    pub fn choose(&self, memory: &Memory, rule: Rule) -> DimensionChoice {
        dimension::choose_in(memory, rule, self.night(memory), &[])
    }

    pub fn ensure_not_banned(&self, memory: &Memory, dimension: &str) -> Result<()> {
        if self.night(memory).is_some_and(|night| night.bans(dimension)) {
            return Err(problem(
                format!("the user has banned `{dimension}` for this night"),
                "undo the edit, and make one in the dimension that `duse brief` selects. The user \
                 can lift the ban with `duse steer --clear`",
            ));
        }
        Ok(())
    }
}

/// A line for the user who steers while only the tuner is at work.
pub fn lack_of_agent(store: &Store) -> Option<String> {
    let loops = Activity::all(store);
    (!loops.is_empty() && loops.iter().all(|own| !own.has_agent)).then(|| {
        "the running loop has no agent, and the tuner follows no notes, pins or bans but that of \
         `tuning`. To steer it, stop it, commit other `tune:` lists, and start it again\n"
            .to_owned()
    })
}
