//! The command line. Each subcommand is one file: its flags, and one function that answers.

mod amend;
mod apply;
mod brief;
mod completions;
mod context;
mod doctor;
mod drop;
mod eval;
mod example;
mod export;
mod extract;
mod flags;
mod gate;
mod import;
mod init;
mod internal;
mod list;
mod log;
mod r#loop;
mod metric;
mod note;
mod output;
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
mod status;
mod steer;
mod submit;
mod r#try;
mod ucb;
mod verify;
mod wait;

use std::process::ExitCode;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::{Answer, Context, GlobalFlags, next_round};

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
    Status(status::Args),
    Verify(verify::Args),
    Drop(drop::Args),
    Report(report::Args),
    Note(note::Args),
    Steer(steer::Args),
    Log(log::Args),
    Ucb(ucb::Args),
    Pass(pass::Args),
    Gate(gate::Args),
    Rescue(rescue::Args),
    Select(select::Args),
    List(list::Args),
    Show(show::Args),
    Amend(amend::Args),
    Metric(metric::Args),
    Remove(remove::Args),
    Import(import::Args),
    Export(export::Args),
    Reset(reset::Args),
    Run(Box<run::Args>),
    Eval(eval::Args),
    Submit(Box<submit::Args>),
    Extract(extract::Args),
    Apply(apply::Args),
    Doctor(doctor::Args),
    Example(example::Args),
    Completions(completions::Args),
    #[command(flatten)]
    Internal(internal::Command),
}

/// Runs the command line, and prints its answer or its error.
pub fn main() -> ExitCode {
    let (Cli { global, command }, given) =
        parse().unwrap_or_else(|error| output::exit_on_usage(error));
    let cx = &Context::new(global, given);
    output::print_outcome(cx, command.run(cx)).into()
}

/// The command line, and the names of the subcommand's flags that it has.
fn parse() -> Result<(Cli, Vec<String>), clap::Error> {
    let matches = Cli::command().try_get_matches()?;
    let given = matches.subcommand().into_iter().flat_map(|(_, flags)| {
        let names = flags.ids().map(ToString::to_string);
        names.filter(|name| flags.value_source(name) == Some(ValueSource::CommandLine))
    });
    Ok((Cli::from_arg_matches(&matches)?, given.collect()))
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
            Command::Status(args) => status::run(cx, args),
            Command::Verify(args) => verify::run(cx, args),
            Command::Drop(args) => drop::run(cx, args),
            Command::Report(args) => report::run(cx, args),
            Command::Note(args) => note::run(cx, args),
            Command::Steer(args) => steer::run(cx, args),
            Command::Log(args) => log::run(cx, args),
            Command::Ucb(args) => ucb::run(cx, args),
            Command::Pass(args) => pass::run(cx, args),
            Command::Gate(args) => gate::run(cx, args),
            Command::Rescue(args) => rescue::run(cx, args),
            Command::Select(args) => select::run(cx, args),
            Command::List(args) => list::run(cx, args),
            Command::Show(args) => show::run(cx, args),
            Command::Amend(args) => amend::run(cx, args),
            Command::Metric(args) => metric::run(cx, args),
            Command::Remove(args) => remove::run(cx, args),
            Command::Import(args) => import::run(cx, args),
            Command::Export(args) => export::run(cx, args),
            Command::Reset(args) => reset::run(cx, args),
            Command::Run(args) => run::run(cx, *args),
            Command::Eval(args) => eval::run(cx, args),
            Command::Submit(args) => submit::run(cx, *args),
            Command::Extract(args) => extract::run(cx, args),
            Command::Apply(args) => apply::run(cx, args),
            Command::Doctor(args) => doctor::run(cx, args),
            Command::Example(args) => example::run(cx, args),
            Command::Completions(args) => completions::run(cx, args),
            Command::Internal(command) => internal::run(cx, command),
        }
    }
}
