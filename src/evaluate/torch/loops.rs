//! The compiler's report on the C or C++ that a candidate for the CPU builds as it loads.

use std::path::Path;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;

use crate::evaluate::c::Reporter;
use crate::evaluate::evaluator::Resources;
use crate::os::process::fork_server::Fork;

/// The copy of the source in the candidate's scratch folder.
const COPY: &str = "duse-report.c";
/// The runner gives its compiler far less, so that only a runner which hangs reaches this.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Has a runner that is built write the report. That needs no turn on the device.
pub fn request(runner: &Fork, resources: &Resources) {
    let flags = Reporter::ALL.map(|reporter| reporter.flags(0));
    let order = json!(["report_loops", {"file": COPY, "flags": flags}]);
    let mut watch = resources.watch(&[runner.supervisor], LONGEST_WAIT.into());
    // A runner that does not answer is found out by its judge.
    let _ = runner.channel.ask::<IgnoredAny>(&order, None, &mut watch);
}

/// The report's sentences, or none if there is no report.
pub fn read(scratch: &Path) -> Vec<String> {
    let read = |reporter: Reporter| reporter.read(&scratch.join(COPY), 0);
    Reporter::ALL.into_iter().find_map(read).unwrap_or_default()
}
