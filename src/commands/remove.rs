use anyhow::Result;

use super::{Answer, Context, values};
use crate::error::problem;
use crate::memory::Status;
use crate::report::records::View;
use crate::text::shown;

/// Take a record out of the memory, such as one logged by mistake
///
/// A copy of it stays in .duse/replaced/. Later records keep the baselines that they had.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The record's id
    #[arg(value_parser = values::id)]
    id: u64,
}

pub fn run(cx: &Context, Args { id }: Args) -> Result<Answer> {
    let store = cx.store()?;
    store.read()?.get(id)?;
    store.update(|memory| {
        let record = memory.get(id)?.clone();
        if record.status == Status::Running {
            return Err(problem(
                format!("record {id} is still running"),
                format!("`duse wait {id}` or `duse log --finish {id}` ends it"),
            ));
        }
        let copy = store.keep_dated(
            "replaced",
            &format!("record-{id}.json"),
            &serde_json::to_vec_pretty(&View(memory, &record))?,
        )?;
        memory.records.retain(|record| record.id != id);
        cx.answer(&View(memory, &record), || {
            format!("removed #{id}; a copy is in {}\n", shown(&copy))
        })
    })
}
