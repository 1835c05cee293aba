//! This processor's limits for each case of a task, which `peaks.c` measures.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::buffers::{Element, Role};
use super::side::set_environment;
use super::spec::{CTask, Case};
use crate::evaluate::evaluator::Resources;
use crate::os::machine;
use crate::os::process::{self, keeper};
use crate::policy::roofline::{Demand, Roofline};

pub const SOURCE: &str = include_str!("peaks.c");
const PROGRAM: &str = "peaks";
/// Larger buffers are measured at this size together. That is quicker, and the rate is no lower.
const MOST_BYTES: usize = 128 << 20;

/// What the compiler is given beside the source. Of the task's flags, only those count that choose
/// the instructions or turn threads off.
pub fn arguments(task: &CTask) -> Vec<OsString> {
    let mut words = task.language.flags();
    words.retain(|word| word != "-shared");
    let own = task.flags.written(task.language);
    words.extend(
        own.filter(|flag| flag.starts_with("-m") || *flag == "-fno-openmp").map(str::to_owned),
    );
    // A kernel may do all its arithmetic in the narrowest of its types.
    let floats = task.cases[0].buffers.iter().map(|own| own.element).filter(|own| own.is_float());
    let narrowest = floats.min_by_key(|own| own.size());
    // A processor may multiply 8 bits faster than any product that is measured here.
    let has_8_bits = task.cases[0].buffers.iter().any(|own| own.element.size() == 1);
    words.extend([
        format!("-DREAL={}", if narrowest == Some(Element::F64) { "double" } else { "float" }),
        format!("-DIS_HALF={}", u8::from(narrowest.is_some_and(Element::is_half))),
        format!("-DCOUNTS_FLOPS={}", u8::from(task.cases[0].flops.is_some() && !has_8_bits)),
    ]);
    words.extend(["-ffp-contract=fast", "-o", PROGRAM].map(str::to_owned));
    words.into_iter().map(OsString::from).collect()
}

/// The bytes that a call only reads, only writes, and updates.
fn footprint(case: &Case) -> [usize; 3] {
    [&[Role::Input, Role::Constant][..], &[Role::Output], &[Role::Inout]].map(|roles| {
        case.buffers.iter().filter(|own| roles.contains(&own.role)).map(|own| own.bytes()).sum()
    })
}

/// The bytes that a call must move.
pub fn traffic(case: &Case) -> usize {
    let [read, written, updated] = footprint(case);
    read + written + 2 * updated
}

/// The footprint as it is measured, after its sum.
fn measured_footprint(case: &Case) -> (usize, [usize; 3]) {
    let footprint = footprint(case);
    let sum = footprint.iter().sum::<usize>().max(MOST_BYTES);
    let scaled = footprint.map(|bytes| (bytes as f64 * MOST_BYTES as f64 / sum as f64) as usize);
    (scaled.iter().sum(), scaled)
}

/// Runs the program that has been built in `folder`. The caller holds the CPU. There are no
/// rooflines if the program fails.
pub fn measure(task: &CTask, folder: &Path, resources: &Resources) -> Result<Vec<Roofline>> {
    let mut footprints = Vec::from_iter(task.cases.iter().map(measured_footprint));
    footprints.sort_unstable();
    footprints.dedup();
    let mut command = keeper::command(folder.join(PROGRAM), None);
    set_environment(command.arg(machine::cores().to_string()));
    command.args(footprints.iter().flat_map(|(_, own)| own).map(usize::to_string));
    let finished = process::run(command, resources.limits.time.into(), &resources.cancel)?;
    let rate = |line: &str| line.parse().ok().filter(|rate: &f64| rate.is_normal());
    let mut rates = finished.stdout.lines().map(rate);
    let (peak, bandwidths) = (rates.next().flatten(), Vec::from_iter(rates));
    let roofline = |case: &Case| {
        // A case for which there was no time has the rate of the largest that was measured.
        let place = footprints.binary_search(&measured_footprint(case)).ok()?;
        let rate = (*bandwidths.get(place).or(bandwidths.last())?)?;
        Some(Roofline {
            memory: Demand { amount: traffic(case) as f64, rate },
            arithmetic: case.flops.zip(peak).map(|(own, rate)| Demand { amount: own as f64, rate }),
        })
    };
    let rooflines = task.cases.iter().map(roofline).collect::<Option<_>>();
    Ok(rooflines.filter(|_| finished.succeeded()).unwrap_or_default())
}
