use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::flags::evaluation::EvalFlags;
use super::flags::whole_model;
use super::{Answer, Context};
use crate::evaluate::whole_model::{Application, ModelFile, WholeModel, list_modules, model_path};
use crate::evaluate::{EvalContext, EvalOptions, Origin};
use crate::os::files::shown;
use crate::os::signals;
use crate::search::finished::{Finished, Tools};
use crate::search::task_info::Rules;
use crate::support::error::misuse;
use crate::support::numbers;

/// Put a run's winners into the whole model, and keep those that are right and help there
///
/// The precision and --backward are the run's, as are --dsl and --python unless you give them. The
/// file defines ModelNew, and use_kernels(model) for a model that you have built already.
#[derive(Debug, clap::Args)]
#[command(mut_args(|flag| whole_model::hide_unused(flag, &[])))]
pub struct Args {
    /// The model's file, as `duse extract` got it
    model: PathBuf,
    /// The folder of a batch, or of one task's search
    run_dir: PathBuf,
    /// The Python file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    flags: EvalFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let file = ModelFile::new(&args.out, &model_path(&args.model)?)?;
    let Finished { winners, rules, tools } = Finished::read(&args.run_dir, &cx.events)?;
    let options = follow_run(cx, args.flags.resolve()?, rules, tools)?;
    whole_model::warn_unused(cx);
    if options.no_sandbox {
        cx.warn_unused(&["readable"], "outside the sandbox");
    }
    let cancel = &signals::cancel_on_signal()?;
    let context = EvalContext::new(&options, Origin::Unknown, &cx.events, cancel)?;
    let application = WholeModel::apply(&file, winners, &context)?;

    let Application { outcomes, timing, earlier } = &application;
    if let Some(earlier) = earlier {
        let (path, earlier) = (shown(&file.path), shown(earlier));
        cx.reporter
            .warn(format_args!("the earlier {path} has kernels, so it is kept as {earlier}"));
    }
    let used = outcomes.iter().filter(|outcome| outcome.left_out.is_none());
    let json = json!({
        // A file that fails its check is never written.
        "correct": true,
        "speedup": timing.and_then(|timing| timing.speedup()).unwrap_or(1.0),
        "speedup_interval": timing.and_then(|timing| timing.speedup_interval(None)),
        "replaced": Vec::from_iter(used.flat_map(|outcome| &outcome.modules)),
        "gen_time": timing.map(|timing| timing.gen_time),
        "base_time": timing.and_then(|timing| timing.base_time),
        "busy": timing.is_some_and(|timing| timing.is_busy),
        "kernels": outcomes,
        "path": file.path,
        "earlier": earlier,
    });
    cx.answer(&json, || describe(&application, &file))
}

/// The kernels hold only for the precision and the mode that they were verified in.
fn follow_run(
    cx: &Context,
    mut options: EvalOptions,
    run: Rules,
    tools: Tools,
) -> Result<EvalOptions> {
    let hint = "leave the flag out, or search again with it";
    ensure!(
        options.precision == run.precision || !cx.given.iter().any(|name| name == "precision"),
        misuse(format!("the run's kernels were verified with --precision {}", run.precision), hint)
    );
    ensure!(
        run.backward || !options.backward,
        misuse("the run's kernels were verified without --backward", hint)
    );
    options.readable.extend(tools.readable);
    Ok(EvalOptions {
        precision: run.precision,
        backward: run.backward,
        dsl: options.dsl.or(run.dsl),
        python: options.python.or(tools.python),
        ..options
    })
}

fn describe(Application { outcomes, timing, .. }: &Application, file: &ModelFile) -> String {
    let mut text = String::new();
    for outcome in outcomes {
        text += &match &outcome.left_out {
            Some(reason) => format!("{}: left out; {reason}\n", outcome.task),
            None => format!(
                "{}: {} ({}) alone, in {}\n",
                outcome.task,
                numbers::speedup(outcome.speedup),
                numbers::interval(outcome.speedup_interval),
                list_modules(&outcome.modules)
            ),
        };
    }
    let path = shown(&file.path);
    text += &match timing {
        Some(timing) => format!("correct: the whole model takes {}\n", ModelFile::describe(timing)),
        None => "no kernel helps, so the model is unchanged: speedup 1.00x\n".to_owned(),
    };
    text.extend(
        timing.filter(|timing| timing.is_busy).map(|_| format!("warning: {}\n", numbers::BUSY)),
    );
    text + &format!("wrote {path}, with ModelNew and use_kernels(model)\n")
}
