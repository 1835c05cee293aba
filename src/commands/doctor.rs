use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::doctor::{self, Condition, Finding};
use crate::evaluate::{EvalOptions, parse_device};
use crate::os::signals;
use crate::support::error::Exit;

/// Try each part of this machine that judging needs; exit 1 if one is there and fails
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A Python that has PyTorch [default: python3]
    #[arg(long, value_name = "PATH", env = "DUSE_PYTHON", hide_env_values = true, value_parser = values::program)]
    python: Option<PathBuf>,
    /// The devices to try, such as 0,1 [default: all]
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = parse_device)]
    devices: Vec<String>,
    /// Run the test kernels outside the sandbox
    #[arg(long)]
    no_sandbox: bool,
}

pub fn run(cx: &Context, Args { python, devices, no_sandbox }: Args) -> Result<Answer> {
    let cancel = &signals::cancel_on_signal()?;
    let options = EvalOptions { python, no_sandbox, ..EvalOptions::default() }.on_devices(devices);
    let findings = doctor::examine(&options, &cx.events, cancel)?;
    let has_failure = findings.iter().any(|finding| finding.state == Condition::Fails);
    let json = json!({"healthy": !has_failure, "parts": findings});
    let answer = cx.answer(&json, || findings.iter().map(describe).collect())?;
    Ok(answer.exit_if(has_failure, Exit::Error))
}

fn describe(Finding { part, state, detail, cure }: &Finding) -> String {
    let mark = match state {
        Condition::Works => "ok",
        Condition::Absent => "absent",
        Condition::Fails => "FAILS",
    };
    let cure = cure.as_ref().map(|cure| format!("\ncure: {cure}")).unwrap_or_default();
    format!("{mark:7} {part}: {}\n", format!("{detail}{cure}").replace('\n', "\n        "))
}
