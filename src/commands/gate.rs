use std::path::PathBuf;

use anyhow::Result;

use super::flags::values;
use super::{Answer, Context};
use crate::decide::unsupervised::{self, Evidence, GateAnswer, GateQuery};
use crate::os::files::shown;
use crate::policy::gate::{Align, Decision, Rule, Ruling};
use crate::record::curve::Kind;
use crate::support::error::Exit;
use crate::support::text::shell_word;

/// Say whether a run is hopeless: abort (exit 3), continue, or wait
///
/// From 20% of the budget on, a run is aborted if it trails the last kept run by more than its noise
/// and a margin that the finished runs set. Until there are three, and for --loss, the margin is 5% at
/// 30% of the budget. A run that leads in the metric, or whose loss is on another scale, goes on. A
/// loss that is not finite aborts at once.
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
    let query = GateQuery {
        evidence: args.evidence(),
        baseline_log: args.baseline_log.clone(),
        dimension: memory.dimensions().resolve_given(args.dimension.as_deref())?,
        rule: args.rule,
        align: args.align,
    };
    match query.evidence {
        Evidence::TwoLosses { .. } => {
            cx.warn_unused(&["rule", "validation"], "with --baseline-loss")
        }
        Evidence::Loss { .. } => cx.warn_unused(&["rule"], "on a single loss"),
        Evidence::Log(_) | Evidence::GrowingLog { .. } => {}
    }
    let answer = unsupervised::ask(&memory, &query)?;
    let text = || args.describe(cx, query.dimension.as_deref(), &answer);
    Ok(cx
        .answer(&answer.ruling, text)?
        .exit_if(answer.ruling.verdict == Decision::Abort, Exit::Abort))
}

impl Args {
    fn evidence(&self) -> Evidence {
        let loss = self.loss.unwrap_or_default();
        let kind = if self.validation { Kind::Validation } else { Kind::Training };
        match (self.log.clone(), self.baseline_loss) {
            (Some(log), _) if self.follow => Evidence::GrowingLog { log, pid: self.pid },
            (Some(log), _) => Evidence::Log(log),
            (None, Some(baseline_loss)) => Evidence::TwoLosses { loss, baseline_loss },
            (None, None) => Evidence::Loss { loss, kind, seconds: self.at },
        }
    }

    fn describe(&self, cx: &Context, dimension: Option<&str>, answer: &GateAnswer) -> String {
        let Ruling { verdict, rule, reason, loss, .. } = &answer.ruling;
        let text = format!("{}: {reason}\nrule: {rule}\n", verdict.as_str());
        let aborts = *verdict == Decision::Abort;
        if !aborts && self.pid.is_none() {
            return text;
        }
        // A run that diverged is logged as the crash that it is, and one that finished by its result.
        let is_early_abort = aborts && loss.is_some() && !answer.has_result;
        let mut next =
            format!("log -d {} -m 'WHAT CHANGED'", shell_word(dimension.unwrap_or("DIMENSION")));
        next.extend(is_early_abort.then_some(" --early-abort"));
        match &self.log {
            Some(log) => next += &format!(" --from-log {}", shell_word(&shown(log))),
            None => next.extend((!is_early_abort).then_some(" --status crash")),
        }
        text + if aborts { "" } else { "the trainer has ended\n" } + &cx.next(&next)
    }
}
