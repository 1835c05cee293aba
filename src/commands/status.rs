use anyhow::Result;

use super::{Answer, Context};
use crate::report::batch;
use crate::report::status::{RunWatcher, Status};
use crate::search::batch::StoredBatch;

/// Show what runs now: each device, the agent's turns, the queue, and the night so far
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &Context, _: Args) -> Result<Answer> {
    // Recovery would take the worktree's lock, which a starting run needs.
    let store = cx.store_as_it_is()?;
    if let Some(stored) = StoredBatch::read(&store)? {
        return cx.answer(&stored.batch, || batch::text(&stored.batch));
    }
    let memory = store.read()?;
    let status = Status::of(&store, &memory, &mut RunWatcher::for_one_look());
    cx.answer(&status, || status.text())
}
