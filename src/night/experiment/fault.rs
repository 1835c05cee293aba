//! The faults of a machine that end a trainer, and say nothing of its edit.

use std::path::Path;

/// The free bytes below which a disk counts as full.
const LEAST_ROOM: u64 = 256 << 10;
/// The lines at a log's end in which a fault is looked for.
pub const LAST_LINES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum MachineFault {
    #[strum(to_string = "the disk is full")]
    DiskFull,
    #[strum(to_string = "the trainer's node or its storage was lost")]
    NodeLost,
    #[strum(to_string = "the GPU has failed")]
    DeviceLost,
}

impl MachineFault {
    /// The fault that the end of a failed trainer's log names. A worker that merely misses its
    /// peers is none, since the edit may have crashed those.
    pub fn in_log(last_lines: &[String]) -> Option<Self> {
        const SIGNS: [(MachineFault, &[&str]); 3] = [
            (MachineFault::DiskFull, &["No space left on device", "Disk quota exceeded"]),
            (
                MachineFault::NodeLost,
                &[
                    "ssh: connect to host",
                    "closed by remote host",
                    "client_loop: send disconnect",
                    "No route to host",
                    "Stale file handle",
                    "Transport endpoint is not connected",
                ],
            ),
            (
                MachineFault::DeviceLost,
                &["GPU is lost", "fallen off the bus", "uncorrectable ECC error"],
            ),
        ];
        let is_there = |sign: &&str| last_lines.iter().any(|line| line.contains(sign));
        SIGNS.iter().find(|(_, signs)| signs.iter().any(is_there)).map(|(fault, _)| *fault)
    }
}

pub fn is_disk_full(path: &Path) -> bool {
    fs2::available_space(path).is_ok_and(|free| free < LEAST_ROOM)
}
