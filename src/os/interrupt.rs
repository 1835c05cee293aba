//! Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn listen() -> Result<()> {
    for signal in signals() {
        signal_hook::flag::register(signal, Arc::clone(&REQUESTED))
            .context("cannot catch signals")?;
    }
    Ok(())
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Leaves SIGHUP out under `nohup`.
pub(super) fn signals() -> impl Iterator<Item = i32> {
    // SAFETY: with a null action, sigaction only fills in the zeroed struct.
    let hangup_is_ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    [SIGINT, SIGTERM].into_iter().chain((!hangup_is_ignored).then_some(SIGHUP))
}
