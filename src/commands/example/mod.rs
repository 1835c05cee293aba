use std::path::PathBuf;

pub mod built_in;

use anyhow::Result;
use serde_json::json;

use self::built_in::Example;
use super::{Answer, Context};
use crate::os::files::shown;
use crate::support::text::shell_word;

/// Write a built-in example to a folder, as the start of your own
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Which one
    #[arg(ignore_case = true)]
    name: Example,
    /// Where to write it [default: a folder of its name]
    folder: Option<PathBuf>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let folder = args.folder.unwrap_or_else(|| args.name.name().into());
    args.name.write(&folder)?;
    let folder = shown(&folder);
    cx.answer(&json!({ "folder": folder }), || {
        let next = match args.name {
            Example::TinyLm => format!(
                "cd {} && git init && git add -A && git commit -m start && duse init",
                shell_word(&folder)
            ),
            _ => format!("duse run {}", shell_word(&folder)),
        };
        format!("wrote the example to {folder}\nnext: {next}\n")
    })
}
