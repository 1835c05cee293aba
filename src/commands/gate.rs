use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::flags::values;
use super::{Answer, Context};
use crate::decide::gate::{Gate, GateMode};
use crate::memory::Memory;
use crate::os::files::shown;
use crate::os::process::tree::Process;
use crate::policy::gate::{self, Align, CHECKPOINT, Decision, Rule, Ruling};
use crate::record::curve::{Curve, Kind};
use crate::support::error::{Exit, problem};
use crate::support::text::shell_word;
use crate::trainlog::Follower;

const POLL: Duration = Duration::from_millis(200);

/// Say whether a run is hopeless: abort (exit 3), continue, or wait
///
/// From 20% of the budget on, a run is aborted if it trails the last kept run by more than its noise
/// and a margin that the finished runs set. Until there are three, and for --loss, the margin is 5% at
/// 30% of the budget. A loss that is not finite aborts at once.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["log", "loss"])))]
pub struct Args {
    /// The run's log, finished or still growing
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Compare with this log [default: the last keep's stored curve]
    #[arg(long, value_name = "FILE")]
    baseline_log: Option<PathBuf>,
    /// The run's dimension, for the learned rule
    #[arg(short, long)]
    dimension: Option<String>,
    /// The stopping rule [default: gate_rule in duse.toml, else learned]
    #[arg(long, value_parser = values::choice::<Rule>())]
    rule: Option<Rule>,
    /// Where the two runs are compared
    #[arg(long, value_parser = values::choice::<Align>(), default_value_t, conflicts_with = "loss")]
    align: Align,
    /// Watch the log until there is a verdict; with --pid, until the process ends
    #[arg(long, conflicts_with = "loss")]
    follow: bool,
    /// On abort, end this process and its descendants
    #[arg(long, requires = "follow")]
    pid: Option<u32>,
    /// Judge this loss instead of a log
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    loss: Option<f64>,
    /// Compare --loss with this
    #[arg(long, value_name = "Y", conflicts_with_all = ["log", "baseline_log", "at"], value_parser = values::finite, allow_hyphen_values = true)]
    baseline_loss: Option<f64>,
    /// The training time at which --loss was read [default: the checkpoint]
    #[arg(long, value_name = "SECONDS", conflicts_with = "log", value_parser = values::not_negative)]
    at: Option<f64>,
    /// --loss is a validation loss, not a training loss
    #[arg(long, conflicts_with = "log")]
    validation: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let memory = cx.store()?.read()?;
    let dimension = memory.dimensions().resolve_given(args.dimension.as_deref())?;
    let reader = memory.log_reader();
    let baseline = match (&args.baseline_log, memory.last_keep()) {
        (Some(log), _) => Some(reader.clone().read_file(log)?.curve),
        (None, Some(keep)) => memory.curve_of(keep)?,
        (None, None) => None,
    };
    let budget = memory.settings.budget();
    let rule = args.rule.unwrap_or(memory.settings.gate_rule);
    // It reads the finished runs' curves, which --loss has no use for.
    let gate = LazyCell::new(|| {
        Gate::new(&memory, baseline.as_ref(), dimension.clone(), rule, args.align)
    });
    let mode = GateMode::of(&memory);
    let judge = |run: &Curve| gate.decide(run, mode);
    let loss = args.loss.unwrap_or_default();
    let mut has_result = false;
    let ruling = match (&args.log, args.baseline_loss) {
        (Some(log), _) if args.follow => follow(log, &memory, args.pid, judge)?,
        (Some(log), _) => {
            let reading = reader.read_file(log)?;
            has_result = reading.metric.is_some();
            judge(&reading.curve)
        }
        (None, Some(baseline_loss)) => mode.apply(gate::compare(loss, baseline_loss, None)),
        (None, None) => {
            let kind = if args.validation { Kind::Validation } else { Kind::Training };
            let stated = memory
                .settings
                .budget_seconds
                .or(baseline.as_ref().and_then(|curve| curve.budget_seconds));
            let share = args.at.map_or(CHECKPOINT, |seconds| seconds / stated.unwrap_or(budget));
            mode.apply(gate::judge_loss(loss, share, kind, baseline.as_ref(), budget))
        }
    };

    let aborts = ruling.verdict == Decision::Abort;
    let answer = cx.answer(&ruling, || {
        let from_log =
            args.log.as_ref().map(|log| format!(" --from-log {}", shell_word(&shown(log))));
        let dimension = shell_word(dimension.as_deref().unwrap_or("DIMENSION"));
        // A run that diverged is logged as the crash that it is, and one that finished by its result.
        let flag =
            if aborts && ruling.loss.is_some() && !has_result { " --early-abort" } else { "" };
        let next = cx.next(&format!(
            "log -d {dimension} -m 'WHAT CHANGED'{flag}{}",
            from_log.unwrap_or(if flag.is_empty() {
                " --status crash".to_owned()
            } else {
                String::new()
            })
        ));
        let ended = if args.pid.is_some() && !aborts { "the trainer has ended\n" } else { "" };
        format!(
            "{}: {}\n{ended}{}",
            ruling.verdict.as_str(),
            ruling.reason,
            if aborts || args.pid.is_some() { &next } else { "" }
        )
    })?;
    Ok(answer.exit_if(aborts, Exit::Abort))
}

fn follow(
    log: &Path,
    memory: &Memory,
    pid: Option<u32>,
    judge: impl Fn(&Curve) -> Ruling,
) -> Result<Ruling> {
    let trainer = pid.and_then(Process::find);
    if let Some(pid) = pid.filter(|_| trainer.is_some_and(|trainer| !trainer.is_ours_to_end())) {
        return Err(problem(
            format!("process {pid} is not yours to end"),
            "give the trainer's process id, such as $!",
        ));
    }
    let settings = &memory.settings;
    let timeout = settings.timeout_seconds.unwrap_or(2.0 * settings.budget());
    let mut follower = Follower::new(log, memory.log_reader());
    let mut last_growth = Instant::now();
    loop {
        // Sleeping first gives the trainer's shell time to empty the previous run's log.
        std::thread::sleep(POLL);
        let trainer_is_gone = pid.is_some() && !trainer.is_some_and(Process::is_alive);
        if follower.poll()? || follower.job.is_queued() {
            last_growth = Instant::now();
        }
        let reading = if trainer_is_gone { follower.finish() } else { follower.reading() };
        let ruling = judge(&reading.curve);
        let fell_silent = last_growth.elapsed().as_secs_f64() > timeout;
        let is_over = if pid.is_some() {
            trainer_is_gone
        } else {
            reading.ended || ruling.verdict == Decision::Continue && ruling.is_last_look
        };
        if ruling.verdict == Decision::Abort {
            ensure!(
                trainer.is_none_or(Process::end_tree),
                "the run is to be aborted, but its process would not end"
            );
        } else if fell_silent && !is_over {
            return Err(problem(
                format!("{} has not grown for {timeout} s", shown(log)),
                "if the run hangs, end it and log it as a crash",
            ));
        } else if !is_over {
            continue;
        }
        ensure!(log.exists(), "{} never appeared", shown(log));
        return Ok(ruling);
    }
}
