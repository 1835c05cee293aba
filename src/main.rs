use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use duse::commands::Cli;
use duse::support::error;

fn main() -> ExitCode {
    let answer = match Cli::from_command_line().run() {
        Ok(answer) => answer,
        Err(cause) => return error::report(&cause),
    };
    let mut stdout = std::io::stdout();
    let printed = stdout.write_all(answer.body.as_bytes());
    match printed.and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => error::report(
            &anyhow::Error::new(cause)
                .context("the command is done, but its answer was not printed"),
        ),
        _ => answer.exit.into(),
    }
}
