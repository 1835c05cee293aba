use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::flags::evaluation::{self, EvalFlags};
use super::flags::values;
use super::run::text;
use super::{Answer, Context};
use crate::evaluate::{
    EvalContext, EvalOptions, Origin, PreparedTask, RejectionKind, Task, Verdict,
};
use crate::memory::describe::headline;
use crate::memory::{Memory, View};
use crate::os::files::shown;
use crate::os::signals;
use crate::record::Record;
use crate::report::{lineage, records};
use crate::search::submission::{self, Description, Place, Submissions};
use crate::search::task_info::{Rules, TaskInfo};
use crate::support::error::{Exit, problem};
use crate::support::numbers;
use crate::support::text::shell_word;

/// Judge a kernel and record its verdict; exit 4 if it is rejected
///
/// It is kept if it beats its parent by more than chance. --precision, --backward, --dsl and
/// --allow-framework default to what the memory's kernels were judged with. After an error or
/// Ctrl-C, nothing is recorded.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The task, as `eval` takes it
    task: PathBuf,
    /// The candidate's source file
    #[arg(required_unless_present = "finals")]
    candidate: Option<PathBuf>,
    /// What was changed
    #[arg(short = 'm', long, required_unless_present = "finals", value_parser = values::text, allow_hyphen_values = true)]
    delta: Option<String>,
    /// The kind of change
    #[arg(short, long)]
    dimension: Option<String>,
    /// The record that this one changes [default: the best kernel so far]
    #[arg(long, value_name = "ID", value_parser = values::id, conflicts_with = "finish")]
    parent: Option<u64>,
    /// Close this record, which `select --start` opened, instead of adding one
    #[arg(long, value_name = "ID", value_parser = values::id)]
    finish: Option<u64>,
    /// Judge code even though it repeats an earlier record's
    #[arg(long)]
    again: bool,
    /// Measure the best kernels again instead, and write result.json and the winner's file
    #[arg(long, conflicts_with_all = ["candidate", "delta", "dimension", "parent", "finish", "again"])]
    finals: bool,
    /// Let a candidate that only calls PyTorch win
    #[arg(long)]
    allow_framework: bool,
    #[command(flatten)]
    flags: EvalFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let mut task = Task::load(&args.task)?;
    let store = &cx.store()?;
    let memory = submission::kernel_memory(store)?;
    let stored = TaskInfo::of(&memory);
    // A search may have given its task another name.
    if let Some(info) = stored.as_ref().filter(|info| info.path == task.path.canonicalize().ok()) {
        task.name.clone_from(&info.name);
    }
    let (options, rules) = args.options(cx, Rules::of(&memory).unwrap_or_default())?;
    // This spares the task's proof, and is checked again once the folder is locked.
    rules.ensure_fit(&memory)?;
    let origin = Origin::Model(None);
    evaluation::warn_unused(cx, &task, &options, &origin);
    let description = args.description();
    let candidate = match &args.candidate {
        Some(path) => {
            cx.warn_unused(&["torch_compile"], "except with --finals");
            description.check(memory)?;
            Some(task.read_candidate(path)?)
        }
        None => {
            ensure!(
                !memory.records.is_empty(),
                problem(
                    format!("{} holds no kernel yet", shown(store.folder())),
                    "submit one first, or name the memory's folder with --dir",
                )
            );
            None
        }
    };

    let cancel = &signals::cancel_on_signal()?;
    let context = EvalContext::new(&options, origin, &cx.events, cancel)?;
    let prepared = PreparedTask::prepare(&task, &context)?.emit_warnings();
    let submissions = Submissions::new(store, cancel, &task, &prepared, rules)?;
    let Some(candidate) = candidate else {
        let summary = submissions.finals(options.torch_compile, lineage::markdown)?;
        let memory = store.read()?;
        let answer =
            cx.answer(&summary, || text::result(&memory, &summary) + &cx.next("report"))?;
        return Ok(answer.exit_if(summary.best_implementations.is_empty(), Exit::NoCorrectKernel));
    };
    let (id, verdict) = submissions
        .submit(candidate, &description, args.again)
        .context("the candidate has no verdict, and was not recorded")?;
    let memory = store.read()?;
    args.answer(cx, &memory, memory.get(id)?, &verdict, &submissions.info)
}

impl Args {
    /// The flags, with the memory's own rules where they say nothing.
    fn options(&self, cx: &Context, stored: Rules) -> Result<(EvalOptions, Rules)> {
        let mut options = self.flags.clone().resolve()?;
        options.dsl = options.dsl.or(stored.dsl);
        options.backward |= stored.backward;
        if !cx.given.iter().any(|name| name == "precision") {
            options.precision = stored.precision;
        }
        let rules = Rules::new(&options, self.allow_framework || stored.allow_framework);
        Ok((options, rules))
    }

    fn description(&self) -> Description {
        let place = self.finish.map(Place::Running).or(self.parent.map(Place::ChildOf));
        Description {
            delta: self.delta.clone().unwrap_or_default(),
            dimension: self.dimension.clone(),
            place: place.unwrap_or(Place::ChildOfBest),
        }
    }

    fn answer(
        &self,
        cx: &Context,
        memory: &Memory,
        record: &Record,
        verdict: &Verdict,
        info: &TaskInfo,
    ) -> Result<Answer> {
        let (cases, rejection) = match verdict {
            Verdict::Correct(measured) => (&measured.cases[..], None),
            Verdict::Rejected(rejection) => (&[][..], Some(rejection.kind)),
        };
        let best = info.leader(memory);
        let mut json = serde_json::to_value(View(memory, record))?;
        json["correct"] = json!(rejection.is_none());
        json["rejection"] = json!(rejection);
        json["cases"] = json!(cases);
        json["speedup_interval"] = json!(record.speedup_interval());
        json["best"] = json!(best.map(|best| View(memory, best)));
        let answer = cx.answer(&json, || {
            let mut text = match rejection {
                None => correct(memory, record, &info.rules),
                Some(kind) => rejected(record, kind),
            };
            text.extend(best.map(|best| best_line(memory, best)));
            text + &cx.next(&self.next_command(cx, memory, record, &info.rules))
        })?;
        Ok(answer.exit_if(rejection.is_some(), Exit::NoCorrectKernel))
    }

    /// A repair of a rejected candidate has the same parent and dimension. The flags that the memory
    /// does not remember are repeated.
    fn next_command(
        &self,
        cx: &Context,
        memory: &Memory,
        record: &Record,
        rules: &Rules,
    ) -> String {
        let word = |path: &PathBuf| shell_word(&shown(path)).into_owned();
        let (task, file) = (word(&self.task), self.candidate.as_ref().map(word));
        let mut submit = format!("submit {task} {} -m 'WHAT CHANGED'", file.unwrap_or_default());
        if record.failed() {
            submit.extend(record.parent.map(|parent| format!(" --parent {parent}")));
            submit.extend(record.dimension.iter().map(|name| format!(" -d {}", shell_word(name))));
        } else if self.finish.is_some() {
            return "select --start".to_owned();
        }
        if Rules::of(memory).is_none() {
            submit.extend(rules.flags().iter().map(|flag| format!(" {flag}")));
        }
        let is_given = cx.given.iter().any(|name| name == "python");
        let python = self.flags.python.as_ref().filter(|_| is_given);
        submit.extend(python.map(|python| format!(" --python {}", word(&python.0))));
        submit
    }
}

fn correct(memory: &Memory, record: &Record, rules: &Rules) -> String {
    let mut text = format!("#{} {}", record.id, headline(&memory.metric, record));
    text.extend(
        record.speedup_interval().map(|own| format!(" ({})", numbers::interval(Some(own)))),
    );
    text += "; times in us\n";
    text.extend(record.reason.iter().map(|reason| format!("reason: {reason}\n")));
    text.extend(record.kernel.cases.as_deref().map(records::cases));
    let cannot_win = !record.may_win(rules.allow_framework);
    let consequence = if cannot_win { ", so it ranks below every real kernel" } else { "" };
    text.extend(records::framework_mark(record).map(|mark| format!("note: {mark}{consequence}\n")));
    if record.kernel.busy == Some(true) {
        text += &format!("warning: {}\n", numbers::BUSY);
    }
    text
}

fn rejected(record: &Record, kind: RejectionKind) -> String {
    let reason = record.reason.as_deref().unwrap_or_default();
    let hint = if kind == RejectionKind::Unusable { "; --again judges it anyway" } else { "" };
    format!("#{} {}\nrejected: {reason}{hint}\n", record.id, record.label())
}

fn best_line(memory: &Memory, best: &Record) -> String {
    let source = best.kernel.source.as_ref().map(|path| shown(&memory.folder.join(path)));
    let source = source.map(|path| format!("  {path}")).unwrap_or_default();
    format!("best so far: #{} {}{source}\n", best.id, best.time_and_speedup())
}
