//! The user's commands that hear of a keep, and of a night's end.

use std::time::Duration;

use super::NightContext;
use crate::os::process::{self, keeper};
use crate::record::Record;
use crate::record::event::Event;
use crate::support::cancel::Cancel;
use crate::support::text::{excerpt, printable};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs a shell command in the user's folder. The message is in a variable, where it stays text.
/// Ctrl-C does not stop it, and its failure is only a warning.
pub fn send(cx: NightContext<'_>, script: &str, message: &str, keep: Option<&Record>) {
    let mut command = keeper::shell(script, None);
    command
        .current_dir(&cx.checkout.work_folder)
        .env("DUSE_MESSAGE", printable(message))
        .env("DUSE_ID", keep.map(|own| own.id.to_string()).unwrap_or_default())
        .env("DUSE_COMMIT", keep.and_then(|own| own.training.commit.as_deref()).unwrap_or(""));
    let cause = match process::run(command, TIMEOUT.into(), &Cancel::default()) {
        Ok(finished) if finished.succeeded() => return,
        Ok(finished) => excerpt(&finished.account(&format!("`{script}`")), 600),
        Err(error) => format!("{error:#}"),
    };
    cx.emit(Event::NotificationFailed(&cause));
}
