//! What each dimension has cost and gained.

use indexmap::IndexMap;
use serde::Serialize;

use crate::memory::Memory;
use crate::record::{Record, State};
use crate::support::table::table;
use crate::support::text::one_line;

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub dimension: Option<String>,
    pub tries: usize,
    pub kept: usize,
    pub discarded: usize,
    pub crashed: usize,
    /// The sum of the kept improvements.
    pub gain: f64,
}

/// The dimensions that have records, in the map's order. The tuner's trials are in none.
pub fn by_dimension(memory: &Memory, records: &[&Record]) -> Vec<Totals> {
    let dimensions = memory.dimensions();
    let mut groups: IndexMap<Option<&str>, Totals> = dimensions
        .iter()
        .map(|dimension| (Some(dimension.name.as_str()), Totals::default()))
        .collect();
    // An overtaken win counts by the run that repeats its change.
    let counts = |own: &&&Record| {
        own.state().is_try() && !own.is_repeat() && !own.is_trial() && !own.is_overtaken()
    };
    for record in records.iter().filter(counts) {
        let name = record.dimension.as_deref();
        let name = name
            .map(|name| dimensions.position(name).map_or(name, |index| &dimensions[index].name));
        let totals = groups.entry(name).or_default();
        totals.tries += 1;
        match record.state() {
            State::Keep => {
                totals.kept += 1;
                totals.gain += record.improvement.unwrap_or(0.0);
            }
            State::Discard | State::Aborted => totals.discarded += 1,
            State::Crash => totals.crashed += 1,
            State::Running | State::Unfinished => {}
        }
    }
    let tried = groups.into_iter().filter(|(_, totals)| totals.tries > 0);
    tried.map(|(name, totals)| Totals { dimension: name.map(str::to_owned), ..totals }).collect()
}

pub fn breakdown_table(memory: &Memory, totals: &[Totals]) -> String {
    let row = |totals: &Totals| {
        [
            one_line(totals.dimension.as_deref().unwrap_or("(none)"), 30),
            totals.tries.to_string(),
            totals.kept.to_string(),
            totals.discarded.to_string(),
            totals.crashed.to_string(),
            memory.metric.format_gain(Some(totals.gain).filter(|_| totals.gain != 0.0)),
        ]
    };
    table(
        ["dimension", ">tries", ">kept", ">discarded", ">crashed", ">kept gain"],
        totals.iter().map(row),
    )
}
