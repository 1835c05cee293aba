//! Flag values that are checked before anything runs.

use std::path::PathBuf;

use crate::memory::settings::LONGEST_SECONDS;

const MOST_SLOTS: usize = 4096;

fn within(text: &str, accepts: impl Fn(f64) -> bool, expected: &str) -> Result<f64, String> {
    let number =
        text.trim().parse().ok().filter(|number: &f64| number.is_finite() && accepts(*number));
    number.ok_or_else(|| format!("expected {expected}"))
}

pub fn finite(text: &str) -> Result<f64, String> {
    within(text, |_| true, "a finite number, such as 0.991")
}

pub fn positive(text: &str) -> Result<f64, String> {
    within(text, |number| number > 0.0, "a finite number above 0")
}

pub fn not_negative(text: &str) -> Result<f64, String> {
    within(text, |number| (0.0..=1e12).contains(&number), "a number from 0 to 1e12")
}

pub fn seconds(text: &str) -> Result<f64, String> {
    within(
        text,
        |number| number > 0.0 && number <= LONGEST_SECONDS,
        "seconds above 0, and at most a year",
    )
}

pub fn count(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| "expected a whole number above 0".to_owned())
}

pub fn slots(text: &str) -> Result<usize, String> {
    count(text)
        .ok()
        .filter(|count| *count <= MOST_SLOTS)
        .ok_or_else(|| format!("expected a whole number from 1 to {MOST_SLOTS}"))
}

pub fn text(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| "expected some text".to_owned())
}

/// A run is resumed from any folder, so it saves whole paths.
pub fn absolute(text: &str) -> Result<PathBuf, String> {
    std::path::absolute(text).map_err(|cause| cause.to_string())
}

/// A bare name is looked up on the PATH.
pub fn program(text: &str) -> Result<PathBuf, String> {
    if text.contains('/') { absolute(text) } else { Ok(text.into()) }
}

/// It becomes part of file names.
pub fn task_name(text: &str) -> Result<String, String> {
    let fits =
        (1..=100).contains(&text.len()) && !text.contains(|c: char| c == '/' || c.is_control());
    fits.then(|| text.to_owned())
        .ok_or_else(|| "a task's name needs 1 to 100 bytes, and no `/`".to_owned())
}

/// `#12`, as duse prints it, or `12`.
pub fn id(text: &str) -> Result<u64, String> {
    text.trim_start_matches('#')
        .parse()
        .map_err(|_| "expected a record's id, such as 12".to_owned())
}
