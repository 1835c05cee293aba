//! The seed of a run. A repeat with its baseline's seed would show only part of the noise.

use std::path::Path;

use anyhow::Result;
use regex::bytes::Captures;

use crate::memory::settings::Seed;
use crate::night::checkout::{Checkout, Edit, protection};
use crate::record::Setup;

/// The variable that tells a trainer its seed.
pub const VARIABLE: &str = "DUSE_SEED";
/// The seed of every baseline and experiment.
pub const USUAL: u64 = 42;

/// A seed that no other run of the memory has.
pub fn fresh(id: u64) -> u64 {
    1000 + id
}

/// The edit that writes a seed into the trainer. There is none if the setting finds no place for it
/// in a file that an edit may change.
pub fn edit(
    checkout: &Checkout,
    setup: &Setup,
    head: &str,
    place: &Seed,
    seed: u64,
) -> Result<Option<Edit>> {
    let repository = &checkout.repository;
    let file = Path::new(&place.file);
    let path = checkout.prefix().join(file.strip_prefix(".").unwrap_or(file)).display().to_string();
    if !repository.files_of(head)?.contains_key(&path)
        || protection::files(checkout, setup.protected.keys()).contains(&path)
    {
        return Ok(None);
    }
    let reseeded = |found: &Captures<'_>| {
        let (whole, old) = (found.get_match(), found.get(1).unwrap_or(found.get_match()));
        let (before, after) = (old.start() - whole.start(), old.end() - whole.start());
        [&whole.as_bytes()[..before], seed.to_string().as_bytes(), &whole.as_bytes()[after..]]
            .concat()
    };
    let tree = repository
        .rewritten(head, &path, |text| place.pattern.replace_all(text, reseeded).into_owned())?;
    let edit = Edit { paths: repository.changed(head, &tree)?, base: head.to_owned(), tree };
    Ok((!edit.is_empty() && edit.obstacles(checkout)?.is_empty()).then_some(edit))
}
