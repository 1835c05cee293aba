use anyhow::Result;
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::night::checkout::Checkout;
use crate::night::checkout::restore::restore;
use crate::night::experiment::lock_worktree;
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
    let store = cx.store()?;
    let checkout = Checkout::open(&store.location)?;
    let _worktree = lock_worktree(&store, &checkout)?;
    let memory = store.read()?;
    let files: Vec<String> = restore(&checkout, &memory, args.id)?
        .iter()
        .map(|path| shown(&checkout.root().join(path)))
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
