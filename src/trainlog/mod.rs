//! From a trainer's output to its loss curve and final metric.

mod fields;
mod follower;
mod line;
mod patterns;
mod progress;
mod reader;
mod tail;

pub use self::follower::Follower;
pub use self::patterns::Patterns;
pub use self::reader::{LogReader, Reading};
pub use self::tail::Tail;
