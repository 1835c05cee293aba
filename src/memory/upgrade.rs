//! Fills in what version 0.1.0 stored only by implication.

use std::collections::HashMap;

use crate::record::Record;

/// Whether a crash has the mark that 0.1.0 gave a supervised run with no verdict: no `patch_id`.
pub fn looks_unfinished(record: &Record) -> bool {
    let training = &record.training;
    training.setup.is_some() && record.dimension.is_some() && training.patch_id.is_none()
}

/// Gives each run with a curve the id of its baseline, of which 0.1.0 stored only the value.
pub fn link_baselines(records: &mut [Record]) {
    let lacks_link = |record: &Record| {
        record.compared_with.is_none()
            && record.baseline.is_some()
            && record.training.curve.is_some()
    };
    if !records.iter().any(lacks_link) {
        return;
    }
    let mut keeps: HashMap<u64, u64> = HashMap::new();
    for record in records {
        if lacks_link(record) {
            record.compared_with =
                record.baseline.and_then(|value| keeps.get(&value.to_bits())).copied();
        }
        if record.is_measured_keep() {
            keeps.extend(record.value.map(|value| (value.to_bits(), record.id)));
        }
    }
}
