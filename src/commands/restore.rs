use anyhow::Result;
use serde_json::json;

use super::{Answer, Context, values};
use crate::night::checkout::Workspace;
use crate::os::files::shown;
use crate::support::text::shell_word;

/// Put a discarded or crashed edit back in the work tree
///
/// It is merged into the files as they are now. On a conflict, nothing changes.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The record's id
    #[arg(value_parser = values::id)]
    id: u64,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let workspace = Workspace::open(cx.store()?)?;
    let _worktree = workspace.lock()?;
    let memory = workspace.store.read()?;
    let files: Vec<String> = workspace
        .restore(&memory, args.id)?
        .iter()
        .map(|path| shown(&workspace.root().join(path)))
        .collect();
    let dimension = memory.get(args.id)?.dimension.as_deref().unwrap_or("DIMENSION");
    cx.answer(&json!({ "id": args.id, "files": files }), || {
        let state = if files.is_empty() {
            "was in place already".to_owned()
        } else {
            format!("is back in {}", files.join(", "))
        };
        format!(
            "the edit of #{} {state}\n{}",
            args.id,
            cx.next(&format!("try -d {} -m 'WHAT CHANGED'", shell_word(dimension)))
        )
    })
}
