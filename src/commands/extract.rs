use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::flags::checked::{Count, Text};
use super::flags::evaluation::EvalFlags;
use super::flags::{values, whole_model};
use super::{Answer, Context};
use crate::evaluate::whole_model::{
    Extraction, ModuleTask, Selection, TaskFolder, WholeModel, list_modules, model_path,
};
use crate::evaluate::{EvalContext, EvalOptions, Origin, Precision};
use crate::os::files::shown;
use crate::os::signals;
use crate::support::error::problem;
use crate::support::numbers::{self, some_of};
use crate::support::table::table;
use crate::support::text::{one_line, shell_word};

const TOP: usize = 5;
const LEAST_SHARE: f64 = 0.02;
/// The flags that only concern kernels, of which this command runs none.
const FOR_KERNELS: [&str; 2] = ["readable", "no_sandbox"];

/// Run a whole model, and write a task for each of its slowest modules
///
/// Equal modules share a task, whose cases are the shapes that they really saw. `duse run` searches
/// the folder as a batch, and `duse apply` puts the winners back.
#[derive(Debug, clap::Args)]
#[command(mut_args(|flag| whole_model::hide_unused(flag, &FOR_KERNELS)))]
pub struct Args {
    /// A PyTorch file with Model, get_inputs and get_init_inputs; it may import your own code
    model: PathBuf,
    /// The folder for the tasks
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The most tasks to write [default: 5, or all that --modules names]
    #[arg(long, value_name = "N")]
    top: Option<Count>,
    /// The least share of the time that gets a task [default: 0.02, or 0 with --modules]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    min_share: Option<f64>,
    /// The modules to take, by dotted name or class, such as RMSNorm,layers.*.mlp [default: units that a fused kernel can win on]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    modules: Vec<Text>,
    #[command(flatten)]
    flags: EvalFlags,
}

fn share(text: &str) -> Result<f64, String> {
    let share = values::not_negative(text)?;
    (share <= 1.0).then_some(share).ok_or_else(|| "a share is from 0 to 1, such as 0.05".to_owned())
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let model = model_path(&args.model)?;
    let options = args.flags.resolve()?;
    whole_model::warn_unused(cx);
    cx.warn_unused(&FOR_KERNELS, "on extract, which runs only your own code");
    let folder = TaskFolder::new(&args.out, &model)?;
    let is_chosen = !args.modules.is_empty();
    let selection = Selection {
        top: args.top.map(|count| count.0).or((!is_chosen).then_some(TOP)),
        least_share: args.min_share.unwrap_or(if is_chosen { 0.0 } else { LEAST_SHARE }),
        modules: args.modules.into_iter().map(|pattern| pattern.0).collect(),
    };
    let cancel = &signals::cancel_on_signal()?;
    let context = EvalContext::new(&options, Origin::Unknown, &cx.events, cancel)?;
    let Extraction { tasks, skipped, notes } = WholeModel::extract(&model, &selection, &context)?;
    for own in &skipped {
        let reason = one_line(&own.reason, 500);
        cx.reporter.warn(format_args!("no task for {}: {reason}", list_modules(&own.modules)));
    }
    notes.iter().for_each(|note| cx.reporter.warn(format_args!("{note}")));
    if tasks.is_empty() {
        bail!(problem(
            format!(
                "no module with at least {} of the time can be made a task",
                percent(selection.least_share)
            ),
            "lower --min-share, or choose with --modules",
        ));
    }
    let written = folder.write(&tasks)?;
    let list = |paths: &[PathBuf]| some_of(&Vec::from_iter(paths.iter().map(|path| shown(path))));
    if !written.removed.is_empty() {
        cx.reporter.print(format_args!("removed the model's earlier {}", list(&written.removed)));
    }
    if !written.others.is_empty() {
        cx.reporter
            .warn(format_args!("a batch of this folder also runs {}", list(&written.others)));
    }

    let rows = || tasks.iter().zip(&written.paths);
    let most = |task: &ModuleTask| ModuleTask::most_speedup(std::slice::from_ref(task));
    let rest = (1.0 - tasks.iter().map(ModuleTask::share).sum::<f64>()).max(0.0);
    let entry = |(task, path): (&ModuleTask, &PathBuf)| {
        let ModuleTask { modules, cases, .. } = task;
        json!({"path": path, "modules": modules, "share": task.share(), "cases": cases, "max_speedup": most(task)})
    };
    let json = json!({
        "tasks": Vec::from_iter(rows().map(entry)),
        "other_share": rest,
        "max_speedup": ModuleTask::most_speedup(&tasks),
        "skipped": skipped,
    });
    cx.answer(&json, || {
        let cells = rows().map(|(task, path)| {
            let (modules, cases) = (list_modules(&task.modules), task.cases.to_string());
            [shown(path), percent(task.share()), numbers::speedup(most(task)), cases, modules]
        });
        let bound = ModuleTask::most_speedup(&tasks).map(|most| {
            format!(", so the whole model can gain at most {}", numbers::speedup(Some(most)))
        });
        format!(
            "{}{} of the time is in no task{}\nnext: duse run {}{} --agent AGENT\n",
            table(["task", ">share", ">at most", ">cases", "modules"], cells),
            percent(rest),
            bound.unwrap_or_default(),
            shell_word(&shown(&args.out)),
            repeated_flags(&options)
        )
    })
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The flags that the search needs too, if its kernels are to fit the model.
fn repeated_flags(options: &EvalOptions) -> String {
    let mut flags = String::new();
    flags.extend(options.backward.then_some(" --backward"));
    flags.extend(
        (options.precision != Precision::Fp32)
            .then(|| format!(" --precision {}", options.precision)),
    );
    flags.extend(options.dsl.as_ref().map(|dsl| format!(" --dsl {}", shell_word(dsl))));
    flags
}
