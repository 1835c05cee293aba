//! The hidden subcommands, by which duse starts itself in another role.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::{Answer, Context};
use crate::evaluate::c::{judge, runner};
use crate::evaluate::executor::slurm;
use crate::os::process::keeper;
use crate::os::sandbox::Rules;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Runs a child, and ends all that the child started.
    #[command(hide = true)]
    Keeper {
        #[arg(long)]
        stdin: Option<PathBuf>,
        #[arg(long)]
        rules: Option<Rules>,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Evaluates one candidate inside a Slurm job.
    #[command(hide = true)]
    Evaluation,
    /// Checks and times a C kernel.
    #[command(hide = true)]
    Judge,
    /// Loads and calls a C kernel for the judge.
    #[command(hide = true)]
    Runner {
        library: PathBuf,
        offsets: Vec<usize>,
        /// Where the outputs begin.
        #[arg(long)]
        outputs: usize,
        #[arg(long)]
        rules: Option<Rules>,
    },
}

pub fn run(cx: &Context, command: Command) -> Result<Answer> {
    let output = match command {
        Command::Keeper { stdin, rules, command } => {
            let code =
                keeper::supervise(&command, stdin.as_deref(), rules).unwrap_or_else(|error| {
                    cx.reporter.print(format_args!("{error:#}"));
                    keeper::NOT_FOUND
                });
            std::process::exit(code)
        }
        Command::Evaluation => slurm::serve(&cx.events)?,
        Command::Judge => judge::serve()?,
        Command::Runner { library, offsets, outputs, rules } => {
            runner::serve(&library, &offsets, outputs, rules)?;
            String::new()
        }
    };
    Ok(Answer::plain(output))
}
