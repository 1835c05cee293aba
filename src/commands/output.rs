//! What goes to stdout: a command's answer, or under `--json` its error.

use std::io::{self, Write};

use anyhow::Context as _;
use clap::error::{ContextKind, ErrorKind};
use serde::Serialize;

use super::{Answer, Context};
use crate::support::error::{Exit, exit_of, hint_of};
use crate::support::text::one_line;

/// An error as a JSON document.
#[derive(Serialize)]
struct ErrorDocument<'a> {
    /// The whole message, causes included.
    error: &'a str,
    /// The causes alone, the deepest last.
    causes: Vec<String>,
    hint: Option<&'a str>,
    exit_code: u8,
}

impl ErrorDocument<'_> {
    /// Prints the document. A failure to do so is not reported, since the error is on stderr too.
    fn print(&self) {
        if let Ok(json) = serde_json::to_string_pretty(self) {
            let _ = print(&(json + "\n"));
        }
    }
}

pub fn print_outcome(cx: &Context, outcome: anyhow::Result<Answer>) -> Exit {
    let printed = outcome.and_then(|answer| {
        print(&answer.body).context("the command is done, but its answer was not printed")?;
        Ok(answer.exit)
    });
    printed.unwrap_or_else(|error| {
        let (message, hint, exit) = (format!("{error:#}"), hint_of(&error), exit_of(&error));
        cx.reporter.print(format_args!("error: {message}"));
        if let Some(hint) = hint {
            cx.reporter.print(format_args!("hint: {hint}"));
        }
        if cx.json {
            let causes = error.chain().skip(1).map(ToString::to_string).collect();
            ErrorDocument { error: &message, causes, hint, exit_code: exit as u8 }.print();
        }
        exit
    })
}

/// Prints wrong usage, or the help that was asked for, and exits.
pub fn exit_on_usage(mut error: clap::Error) -> ! {
    let _ = error.print();
    // The flags did not parse, so the command line itself has to say whether JSON is wanted.
    let mut words = std::env::args_os().take_while(|word| word != "--");
    if error.use_stderr()
        && words.any(|word| word == "--json" || word.as_encoded_bytes().starts_with(b"--json="))
    {
        error.remove(ContextKind::Usage);
        let text = match error.kind() {
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
                "a subcommand is missing\n\nadd --help to list them".to_owned()
            }
            _ => error.render().to_string(),
        };
        let (message, hint) = text.trim().split_once("\n\n").unwrap_or((&text, ""));
        let (message, hint) = (one_line(message, usize::MAX), one_line(hint, usize::MAX));
        let (error, hint) = (message.trim_start_matches("error: "), Some(hint.as_str()));
        ErrorDocument { error, causes: Vec::new(), hint, exit_code: Exit::Usage as u8 }.print();
    }
    std::process::exit(error.exit_code())
}

/// Writes to stdout. A reader that has closed the pipe wants no more, which is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
