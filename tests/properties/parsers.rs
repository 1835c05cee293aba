use std::fs;
use std::path::Path;

use duse::os::files::read_text;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::invariants::ALL;
use crate::seeded;

/// Pieces that mean something to one parser or another.
const PIECES: [&str; 20] = [
    "\n",
    "\t",
    ",",
    "\"",
    "-",
    "1e999",
    "nan",
    "0",
    "/",
    "%",
    "é",
    "\u{1b}[31m",
    "```",
    "=1+1",
    "<script>",
    "|",
    " tune: ",
    "null",
    "{",
    "]",
];

/// The fuzzer starts from these, and each of its findings is added to them.
fn samples(parser: &str) -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/samples").join(parser);
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.iter().map(|file| read_text(file).unwrap()).collect()
}

#[test]
fn every_sample_holds() {
    for (parser, invariant) in ALL {
        samples(parser).iter().for_each(|sample| invariant(sample));
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_damaged_sample_holds(
        which: Index,
        slips in prop::collection::vec((any::<Index>(), 0..3_usize, select(&PIECES[..])), 1..4),
    ) {
        for (parser, invariant) in ALL {
            let mut text: Vec<char> = which.get(&samples(parser)).chars().collect();
            for (place, length, piece) in &slips {
                let start = place.index(text.len());
                text.splice(start..text.len().min(start + length), piece.chars());
            }
            invariant(&String::from_iter(text));
        }
    }
}
