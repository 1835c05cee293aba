use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::flags::evaluation::{self, EvalFlags};
use super::{Answer, Context};
use crate::evaluate::{
    Baseline, EvalContext, Measured, Measurement, Origin, PreparedTask, Task, Verdict,
};
use crate::os::signals;
use crate::policy::timing::Effort;
use crate::record::{Diagnosis, Launch};
use crate::report::records;
use crate::support::error::Exit;
use crate::support::numbers;
use crate::support::text::{excerpt, one_line};

/// Check and time one candidate; exit 4 if it is rejected
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A PyTorch file, or a folder with a task.toml or a definition.json
    task: PathBuf,
    /// The candidate's source file
    candidate: PathBuf,
    #[command(flatten)]
    flags: EvalFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let task = Task::load(&args.task)?;
    let candidate = task.read_candidate(&args.candidate)?;
    let options = args.flags.resolve()?;
    evaluation::warn_unused(cx, &task, &options, &Origin::Unknown);
    let cancel = &signals::cancel_on_signal()?;
    let context = EvalContext::new(&options, Origin::Unknown, &cx.events, cancel)?;
    let prepared = PreparedTask::prepare(&task, &context)?.emit_warnings();
    let measurement = Measurement { diagnoses: true, ..Measurement::new(Effort::Quick) };
    let (measured, rejection) = match prepared.measure(&candidate, measurement)? {
        Verdict::Correct(measured) => (Some(measured), None),
        Verdict::Rejected(rejection) => (None, Some(rejection)),
    };
    let compares = measured.is_some() && options.torch_compile;
    let over_compiled =
        if compares { prepared.speedup_over(Baseline::Compiled, &candidate) } else { None };
    cancel.check()?;
    let (measured, reason) =
        (measured.as_ref(), rejection.as_ref().map(|own| excerpt(&own.message, 4000)));
    let timing = measured.map(|measured| measured.timing);
    let tolerance = prepared.profile.facts.conditions.get("tolerance");
    let json = json!({
        "correct": measured.is_some(),
        "reason": reason,
        "rejection": rejection.map(|rejection| rejection.kind),
        "gen_time": timing.map(|timing| timing.gen_time),
        "base_time": timing.and_then(|timing| timing.base_time),
        "host_time": timing.and_then(|timing| timing.host_time),
        "speedup": timing.and_then(|timing| timing.speedup()),
        "speedup_interval": timing.and_then(|timing| timing.speedup_interval(None)),
        "cases": measured.map_or(&[][..], |measured| &measured.cases),
        "tolerance": tolerance,
        "spread": timing.and_then(|timing| timing.spread),
        "uncertainty": timing.and_then(|timing| timing.uncertainty),
        "busy": timing.is_some_and(|timing| timing.is_busy),
        "sm_clock_mhz": measured.and_then(|measured| measured.sm_clock_mhz),
        "framework_only": measured.is_some_and(|measured| measured.framework_only),
        "own_share": measured.and_then(|measured| measured.own_share),
        "launches": measured.map_or(&[][..], |measured| &measured.diagnosis.launches),
        "diagnosis": measured.map(|measured| &measured.diagnosis),
        "speedup_over_torch_compile": over_compiled,
    });
    let answer = cx.answer(&json, || match measured {
        Some(measured) => describe(measured, over_compiled, tolerance),
        None => format!("rejected: {}\n", reason.unwrap_or_default()),
    })?;
    Ok(answer.exit_if(measured.is_none(), Exit::NoCorrectKernel))
}

fn describe(measured: &Measured, over_compiled: Option<f64>, tolerance: Option<&String>) -> String {
    let (timing, time) = (measured.timing, numbers::microseconds);
    let mut text = format!("correct: {} us", time(timing.gen_time));
    text.extend(timing.spread.map(|_| format!(" (spread {})", numbers::spread(timing.spread))));
    text.extend(timing.base_time.map(|base| {
        format!(
            " against the reference's {} us, speedup {}",
            time(base),
            numbers::speedup(timing.speedup())
        )
    }));
    let interval = timing.speedup_interval(None);
    text.extend(interval.map(|_| format!(" ({})", numbers::interval(interval))));
    text.extend(over_compiled.map(|speedup| format!(", and {speedup:.2}x over torch.compile")));
    let share = |share: f64| {
        format!("{:.1}% of the time is its own, and the rest PyTorch's", 100.0 * share)
    };
    let remarks = [
        tolerance.map(|own| format!("within the task's own tolerance: {own}")),
        timing
            .host_time
            .map(|own| format!("by the host's clock, with the launch, {} us", time(own))),
        match (measured.framework_only, measured.own_share) {
            (true, Some(own)) if own > 0.0 => {
                Some(format!("its kernel is a token: {}", share(own)))
            }
            (true, _) => Some("it only calls PyTorch, and runs no kernel of its own".to_owned()),
            (false, own) => own.filter(|own| *own < 1.0).map(share),
        },
        timing.is_busy.then(|| format!("warning: {}", numbers::BUSY)),
    ];
    let lines = [text].into_iter().chain(remarks.into_iter().flatten()).map(|line| line + "\n");
    let cases = (measured.cases.len() > 1).then(|| records::cases(&measured.cases));
    lines.chain(cases).chain(describe_diagnosis(&measured.diagnosis)).collect()
}

fn describe_diagnosis(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let (Diagnosis { launches, compiler, evaluator, least_time }, time) =
        (diagnosis, numbers::microseconds);
    let launch = |own: &Launch| format!("{} ({} us)", one_line(&own.name, 60), time(own.time));
    let launches = Vec::from_iter(launches.iter().map(launch));
    let others = [
        (!launches.is_empty()).then(|| format!("one traced call: {}", numbers::some_of(&launches))),
        evaluator.as_ref().map(|text| format!("evaluator: {text}")),
        least_time
            .map(|own| format!("by the evaluator, no kernel takes less than {} us", time(own))),
    ];
    let compiler = compiler.iter().map(|sentence| format!("compiler: {sentence}"));
    compiler.chain(others.into_iter().flatten()).map(|line| line + "\n")
}
