//! The command line. Each subcommand is one file: its flags, and one function that answers.

mod amend;
mod brief;
mod completions;
mod context;
mod doctor;
mod eval;
pub mod example;
mod gate;
mod import;
mod init;
mod list;
mod log;
mod r#loop;
mod measurement;
mod pass;
mod remove;
mod report;
mod reporter;
mod rescue;
mod reset;
mod restore;
mod run;
mod select;
mod show;
mod r#try;
mod ucb;
pub mod values;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::{Answer, Context, GlobalFlags, next_round};
use crate::evaluate::c::{judge, runner};
use crate::evaluate::executor::slurm;
use crate::os::process::keeper;
use crate::support::error::{Exit, exit_of, hint_of};

/// An experiment memory and kernel search that spend an agent's GPU time well
#[derive(Debug, Parser)]
#[command(name = "duse", version)]
pub struct Cli {
    #[command(flatten)]
    global: GlobalFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Init(init::Args),
    Brief(brief::Args),
    Try(r#try::Args),
    Wait(wait::Args),
    Restore(restore::Args),
    Loop(r#loop::Args),
    Report(report::Args),
    Log(log::Args),
    Ucb(ucb::Args),
    Pass(pass::Args),
    Gate(gate::Args),
    Rescue(rescue::Args),
    Select(select::Args),
    List(list::Args),
    Show(show::Args),
    Amend(amend::Args),
    Remove(remove::Args),
    Import(import::Args),
    Reset(reset::Args),
    Run(Box<run::Args>),
    Eval(eval::Args),
    Doctor(doctor::Args),
    Example(example::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Keeper(keeper::Arguments),
    #[command(hide = true)]
    Evaluation,
    #[command(hide = true)]
    Judge,
    #[command(hide = true)]
    Runner(runner::Arguments),
}

/// Runs the command line, and prints its answer or its error.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::from_command_line();
    let cx = &Context::new(global);
    let printed = command.run(cx).and_then(|answer| {
        print(&answer.body).context("the command is done, but its answer was not printed")?;
        Ok(answer.exit)
    });
    printed.unwrap_or_else(|error| report_error(cx, &error)).into()
}

/// A reader that has closed the pipe wants no more, which is no error.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

fn report_error(cx: &Context, error: &anyhow::Error) -> Exit {
    cx.reporter.print(format_args!("error: {error:#}"));
    if let Some(hint) = hint_of(error) {
        cx.reporter.print(format_args!("hint: {hint}"));
    }
    exit_of(error)
}

impl Cli {
    /// Exits on wrong usage, or after printing the help.
    fn from_command_line() -> Self {
        let matches = Self::command().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let (Command::Run(args), Some((_, flags))) = (&mut cli.command, matches.subcommand()) {
            let is_given = |name: &String| {
                flags.value_source(name) == Some(clap::parser::ValueSource::CommandLine)
            };
            args.given = flags.ids().map(ToString::to_string).filter(is_given).collect();
        }
        cli
    }
}

impl Command {
    fn run(self, cx: &Context) -> Result<Answer> {
        match self {
            Command::Init(args) => init::run(cx, args),
            Command::Brief(args) => brief::run(cx, args),
            Command::Try(args) => r#try::run(cx, args),
            Command::Wait(args) => wait::run(cx, args),
            Command::Restore(args) => restore::run(cx, args),
            Command::Loop(args) => r#loop::run(cx, args),
            Command::Report(args) => report::run(cx, args),
            Command::Log(args) => log::run(cx, args),
            Command::Ucb(args) => ucb::run(cx, args),
            Command::Pass(args) => pass::run(cx, args),
            Command::Gate(args) => gate::run(cx, args),
            Command::Rescue(args) => rescue::run(cx, args),
            Command::Select(args) => select::run(cx, args),
            Command::List(args) => list::run(cx, args),
            Command::Show(args) => show::run(cx, args),
            Command::Amend(args) => amend::run(cx, args),
            Command::Remove(args) => remove::run(cx, args),
            Command::Import(args) => import::run(cx, args),
            Command::Reset(args) => reset::run(cx, args),
            Command::Run(args) => run::run(cx, *args),
            Command::Eval(args) => eval::run(cx, args),
            Command::Doctor(args) => doctor::run(cx, args),
            Command::Example(args) => example::run(cx, args),
            Command::Completions(args) => completions::run(cx, args),
            Command::Keeper(arguments) => {
                let code = keeper::supervise(&arguments).unwrap_or_else(|error| {
                    cx.reporter.print(format_args!("{error:#}"));
                    keeper::NOT_FOUND
                });
                std::process::exit(code)
            }
            Command::Evaluation => slurm::serve(&cx.events).map(Answer::plain),
            Command::Judge => judge::serve().map(Answer::plain),
            Command::Runner(arguments) => {
                runner::serve(&arguments).map(|()| Answer::plain(String::new()))
            }
        }
    }
}
