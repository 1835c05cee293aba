use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Answer, Context};
use crate::error::Exit;
use crate::evaluate::{Bench, INTERRUPTED, Judge, Options, Task, Verdict};
use crate::memory::Metric;
use crate::process::interrupt;
use crate::report::numbers;
use crate::text::{excerpt, read_text};

/// Check and time one candidate; exit 4 if it is rejected
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder with a task.toml
    task: PathBuf,
    /// The candidate's source file
    candidate: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let task = Task::load(&args.task)?;
    let source = read_text(&args.candidate)?;
    let file_name = args.candidate.file_name().unwrap_or_default().to_string_lossy();
    interrupt::listen()?;
    let verdict = Bench::prepare(&task, &file_name, &args.options)?.judge(source.as_bytes())?;
    ensure!(!interrupt::requested(), INTERRUPTED);
    let (timing, reason) = match verdict {
        Verdict::Correct(timing) => (Some(timing), None),
        Verdict::Rejected(reason) => (None, Some(excerpt(&reason, 4000))),
    };
    let (gen_time, base_time) =
        (timing.map(|timing| timing.gen_time), timing.and_then(|timing| timing.base_time));
    let speedup = timing.and_then(|timing| timing.speedup());
    let json = json!({ "correct": timing.is_some(), "reason": reason, "gen_time": gen_time, "base_time": base_time, "speedup": speedup });
    let time = |time| numbers::value(&Metric::gen_time(), time);
    let answer = cx.answer(&json, || match (&reason, base_time) {
        (Some(reason), _) => format!("rejected: {reason}\n"),
        (None, None) => format!("correct: {} us\n", time(gen_time)),
        (None, _) => format!(
            "correct: {} us against the reference's {} us, speedup {}\n",
            time(gen_time),
            time(base_time),
            numbers::speedup(speedup)
        ),
    })?;
    Ok(answer.exit_if(timing.is_none(), Exit::NoCorrectKernel))
}
