//! Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::support::cancel::Cancel;

/// Catches the signals from now on, and gives the token that they cancel.
pub fn cancel_on_signal() -> Result<Cancel> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in stopping_signals() {
        signal_hook::flag::register(signal, Arc::clone(&flag)).context("cannot catch signals")?;
    }
    Ok(Cancel::on(flag))
}

/// The signals that ask duse to stop. Under `nohup`, SIGHUP is none.
pub(super) fn stopping_signals() -> impl Iterator<Item = i32> {
    // SAFETY: with a null action, sigaction only fills in the zeroed struct.
    let hangup_is_ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    [SIGINT, SIGTERM].into_iter().chain((!hangup_is_ignored).then_some(SIGHUP))
}
