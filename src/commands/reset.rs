use anyhow::Result;
use serde_json::json;

use super::{Answer, Context};
use crate::text::{shell_word, shown};

/// Start an empty memory, and keep the old one in an archive that --dir opens
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &Context, _: Args) -> Result<Answer> {
    let archive = shown(&cx.store()?.reset()?);
    cx.answer(&json!({ "archive": archive }), || {
        format!(
            "the memory is empty; the old one is in {archive}\nnext: duse list --dir {}\n",
            shell_word(&archive)
        )
    })
}
