use anyhow::Result;

use super::flags::values;
use super::{Answer, Context};
use crate::memory::describe::STILL_COMMITTED;
use crate::memory::{Private, View};
use crate::os::files::{read_bytes, shown};
use crate::record::State;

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
        let record = memory.remove(id)?;
        let copy = store.save_dated(
            Private::Replaced,
            &format!("record-{id}.json"),
            &serde_json::to_vec_pretty(&View(memory, &record))?,
        )?;
        // The next record may take this id, and with it these files' names.
        for file in record.files().filter_map(|path| memory.stored_file(path)) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            store.save_dated(Private::Replaced, &name, &read_bytes(&file)?)?;
        }
        let artifacts = store.set_artifacts_aside(id)?;
        if record.state() == State::Keep && record.training.setup.is_some() {
            cx.reporter.warn(STILL_COMMITTED);
        }

        cx.answer(&View(memory, &record), || {
            let moved =
                artifacts.map(|path| format!(", and its artifacts are in {}", shown(&path)));
            format!("removed #{id}; a copy is in {}{}\n", shown(&copy), moved.unwrap_or_default())
        })
    })
}
