//! Fills in what version 0.1.0 stored only by implication.

use std::collections::HashMap;

use crate::record::Record;

/// How the reasons begin that 0.1.0 gave a supervised run with no verdict.
const NO_VERDICT: [&str; 10] = [
    "the trainer was interrupted",
    "duse ended before the run did",
    "the files changed while the job was in the queue",
    "the job was pre-empted",
    "the job's node was lost",
    "the job was cancelled",
    "Slurm's limit on submitted jobs is reached",
    "the partition takes no jobs for now",
    "Slurm refused the job",
    "Slurm's controller does not answer",
];

/// Whether a crash is a supervised run that 0.1.0 stored with no verdict, and so no `patch_id`.
pub fn looks_unfinished(record: &Record) -> bool {
    let says_so = |reason: &String| NO_VERDICT.iter().any(|start| reason.starts_with(start));
    let training = &record.training;
    training.setup.is_some()
        && training.patch_id.is_none()
        && record.reason.as_ref().is_some_and(says_so)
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
