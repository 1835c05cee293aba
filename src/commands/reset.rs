use anyhow::Result;
use serde_json::json;

use super::{Answer, Context};
use crate::night::experiment::RunLease;
use crate::os::files::shown;
use crate::support::error::problem;
use crate::support::text::shell_word;

/// Start an empty memory, and keep the old one in an archive that --dir opens
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &Context, _: Args) -> Result<Answer> {
    let store = cx.store()?;
    if let Some(lease) = RunLease::all(&store).into_iter().find(RunLease::is_alive) {
        return Err(problem(
            format!("experiment {} is still running", lease.id),
            format!("`duse wait {}` waits for it", lease.id),
        ));
    }
    let archive = shown(&store.reset()?);
    cx.answer(&json!({ "archive": archive }), || {
        format!(
            "the memory is empty; the old one is in {archive}\nnext: duse list --dir {}\n",
            shell_word(&archive)
        )
    })
}
