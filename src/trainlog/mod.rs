//! From a trainer's output to its loss curve and final metric.

mod columns;
mod counters;
mod ending;
mod field;
mod fields;
mod flood;
mod follower;
mod line;
mod metrics_file;
mod parser;
mod patterns;
mod progress;
mod quantity;
mod reader;
mod recorder;
mod result;
mod run;
mod summary;
mod tail;
#[cfg(test)]
mod trainer_tests;

pub use self::follower::Follower;
pub use self::metrics_file::METRICS_VARIABLE;
pub use self::patterns::Patterns;
pub use self::quantity::MetricUnit;
pub use self::reader::LogReader;
pub use self::run::Reading;
pub use self::tail::Tail;
