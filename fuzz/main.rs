//! libFuzzer's entry point. `PARSER` names the parser; `fuzz/run` sets it.

#![no_main]

#[path = "../tests/properties/invariants.rs"]
mod invariants;

use std::sync::LazyLock;

static INVARIANT: LazyLock<invariants::Invariant> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    invariants::ALL.iter().find(|(name, _)| *name == wanted).expect("the name of a parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| INVARIANT(&duse::os::files::decode_lossy(bytes).0));
