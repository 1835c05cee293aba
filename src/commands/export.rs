use std::path::PathBuf;

use anyhow::Result;

use super::{Answer, Context};
use crate::import::archive::{ExportOptions, export};
use crate::support::numbers::{counted, some_of};
use crate::support::text::shell_word;

/// Write the memory with its diffs and curves into one file, for `duse import` in another clone
///
/// The file is a tar archive, compressed with gzip. It holds no commit and no checkpoint.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write, such as night.tar.gz
    file: PathBuf,
    /// Add the trainers' logs
    #[arg(long)]
    logs: bool,
    /// Keep the changes to files that are named like secrets in the diffs
    #[arg(long)]
    secrets: bool,
}

pub fn run(cx: &Context, Args { file, logs, secrets }: Args) -> Result<Answer> {
    let exported = export(&cx.store()?.read()?, &file, ExportOptions { logs, secrets })?;
    cx.answer(&exported, || {
        let mut text = format!(
            "wrote {} and {} to {}\n",
            counted(exported.records, "record"),
            counted(exported.files, "stored file"),
            exported.path
        );
        for (ids, what) in [
            (&exported.running, "left out, since still running"),
            (&exported.without_secrets, "without the files that are named like secrets"),
        ] {
            let ids = Vec::from_iter(ids.iter().map(|id| format!("#{id}")));
            text.extend((!ids.is_empty()).then(|| format!("{what}: {}\n", some_of(&ids))));
        }
        text + &format!("next, in the other clone: duse import {}\n", shell_word(&exported.path))
    })
}
