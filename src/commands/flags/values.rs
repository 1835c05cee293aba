//! Flag values that are checked before anything runs.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value};
use strum::{EnumMessage, VariantArray};
use ureq::http::Uri;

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

/// A path made absolute, since a run may be resumed from any folder.
pub fn absolute(text: &str) -> Result<PathBuf, String> {
    std::path::absolute(text).map_err(|cause| cause.to_string())
}

/// A path, or a bare name that is looked up on the PATH.
pub fn program(text: &str) -> Result<PathBuf, String> {
    if text.contains('/') { absolute(text) } else { Ok(text.into()) }
}

/// A record's id: `#12`, as duse prints it, or `12`.
pub fn id(text: &str) -> Result<u64, String> {
    text.trim_start_matches('#')
        .parse()
        .map_err(|_| "expected a record's id, such as 12".to_owned())
}

/// A server's address. It is saved with the run, so it may not hold a secret.
pub fn url(text: &str) -> Result<String, String> {
    let is_plain = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.query().is_none()
            && uri.authority().is_some_and(|host| !host.as_str().ends_with(':'))
    };
    match text.parse().is_ok_and(is_plain) && !text.contains('@') {
        true => Ok(text.to_owned()),
        false => {
            Err("expected http:// or https://, a host and a path; a key goes in --api-key-env"
                .to_owned())
        }
    }
}

pub fn variable(text: &str) -> Result<String, String> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name
        .then(|| text.to_owned())
        .ok_or_else(|| "expected the name of an environment variable, not the key".to_owned())
}

pub fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|cause| format!("expected a JSON object: {cause}"))
}

/// One option for srun, which would take any other word for the program to run.
pub fn srun_option(text: &str) -> Result<String, String> {
    let name = text.split('=').next().unwrap_or_default();
    if ["--input", "--output", "--error"].contains(&name) {
        return Err("duse needs the job's input and output itself".to_owned());
    }
    let has_gap = name.contains(' ');
    (text.starts_with('-') && !has_gap)
        .then(|| text.to_owned())
        .ok_or_else(|| "expected one option, with `=` before its value, as in --time=10".to_owned())
}

pub fn whole(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "expected a whole number".to_owned())
}

/// The variants of one of the library's enums, each with its doc comment as its help.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + Into<&'static str> + Copy + Send + Sync,
{
    let offer = |variant: &T| {
        let value = PossibleValue::new(Into::<&str>::into(*variant));
        variant.get_documentation().into_iter().fold(value, PossibleValue::help)
    };
    PossibleValuesParser::new(T::VARIANTS.iter().map(offer)).try_map(|name| {
        let is_named = |variant: &T| name.eq_ignore_ascii_case((*variant).into());
        T::VARIANTS.iter().copied().find(is_named).ok_or("there is no such value")
    })
}
