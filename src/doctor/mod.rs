//! Tries each part of this machine that judging needs, and says what works.

mod kernels;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;

use self::kernels::Probes;
use crate::evaluate::{self, DeviceKind, EvalOptions, Machine};
use crate::os::process::{self, keeper};
use crate::os::scratch::Scratch;
use crate::os::{machine, sandbox};
use crate::record::event::Events;
use crate::support::cancel::Cancel;
use crate::support::error::{hint_of, problem};
use crate::support::text::{excerpt, one_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Works,
    /// The machine does not offer the part, which only some tasks need.
    Absent,
    Fails,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub part: String,
    pub state: Condition,
    pub detail: String,
    pub cure: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// Notes how trying a part went. Says whether it works.
    fn note(&mut self, part: impl Into<String>, outcome: Result<String>) -> bool {
        let (state, detail, cure) = match outcome {
            Ok(detail) => (Condition::Works, detail, None),
            Err(error) => {
                let cure = hint_of(&error).unwrap_or("put this output in a bug report");
                (
                    Condition::Fails,
                    excerpt(format!("{error:#}").trim(), 1200),
                    Some(cure.to_owned()),
                )
            }
        };
        self.0.push(Finding { part: part.into(), state, detail, cure });
        state == Condition::Works
    }

    /// The same for a part that a machine may lack.
    fn note_optional(&mut self, part: impl Into<String>, outcome: Result<String>) -> bool {
        let works = self.note(part, outcome);
        if let Some(last) = self.0.last_mut().filter(|_| !works) {
            last.state = Condition::Absent;
        }
        works
    }
}

pub fn examine(options: &EvalOptions, events: &Events, cancel: &Cancel) -> Result<Vec<Finding>> {
    let (mut findings, mut options) = (Findings::default(), options.clone());
    let (version, memory) = (env!("CARGO_PKG_VERSION"), machine::memory_bytes() >> 30);
    findings.note("duse", Ok(format!("{version} on {}", machine::describe_system())));
    findings.note("processor", Ok(format!("{}, {memory} GiB of memory", machine::describe_cpu())));
    findings.note_optional("git", version_of("git", "install git, which `try` and `loop` need"));
    let prepared = Scratch::new().and_then(|scratch| {
        scratch.ensure_room()?;
        Ok((
            scratch.free_bytes()? as f64 / f64::from(1 << 30),
            Probes::write(scratch, events, cancel)?,
        ))
    });
    let probes = match prepared {
        Ok((free, probes)) => {
            findings.note("scratch folder", Ok(format!("{free:.1} GiB free")));
            probes
        }
        Err(error) => {
            findings.note("scratch folder", Err(error));
            return Ok(findings.0);
        }
    };
    let sandbox = sandbox::ensure_available().map_err(|cause| {
        problem(
            cause,
            "use Linux 6.2 or later with Landlock on, or add --no-sandbox to each command",
        )
    });
    let in_use =
        if options.no_sandbox { "offered, and turned off" } else { "Landlock and seccomp" };
    options.no_sandbox |= !findings.note_optional("sandbox", sandbox.map(|()| in_use.to_owned()));
    let compiler = version_of(&evaluate::c::compiler(), "install gcc or clang, or name one in CC");
    if findings.note_optional("C compiler", compiler) {
        probes.try_c(&options.on_devices(Vec::new()), &mut findings);
    }
    examine_python(&options, &probes, &mut findings);
    cancel.check()?;
    Ok(findings.0)
}

fn examine_python(options: &EvalOptions, probes: &Probes, findings: &mut Findings) {
    let found = probes.context(options).and_then(|own| own.look_at_python());
    let (machine, devices) = match found {
        Ok(found) => found,
        Err(error) if options.python.is_some() || !options.devices().is_empty() => {
            findings.note("PyTorch", Err(error));
            return;
        }
        Err(error) => {
            findings.note_optional("PyTorch", Err(error));
            return;
        }
    };
    findings.note("PyTorch", Ok(format!("{} on Python {}", machine.torch, machine.python)));
    let triton = machine.triton.clone();
    findings.note_optional(
        "Triton",
        triton.ok_or_else(|| problem("not installed", "pip install triton")),
    );
    let cure = "--dsl cuda_c needs nvcc, c++ and ninja: install them, or set CUDA_HOME";
    let has_nvcc = findings.note_optional("CUDA compiler", cuda_compiler(&machine, cure));
    if machine.kind == DeviceKind::Cpu {
        let cure = "for a card, check its driver and CUDA_VISIBLE_DEVICES, and that this build of PyTorch supports it";
        findings.note_optional("GPU", Err(problem("torch finds none", cure)));
    }
    for device in devices {
        let given = if machine.kind == DeviceKind::Cpu { Vec::new() } else { vec![device.clone()] };
        let options = options.on_devices(given);
        probes.try_device(&device, &machine, has_nvcc, &options, findings);
    }
}

fn cuda_compiler(machine: &Machine, cure: &str) -> Result<String> {
    let find = |name| {
        machine.find_program(name).ok_or_else(|| problem(format!("there is no {name}"), cure))
    };
    let nvcc = find("nvcc")?;
    find("c++").and(find("ninja"))?;
    let mut command = keeper::command(nvcc, None);
    command.arg("--version");
    let text = output_of(command)?;
    Ok(one_line(text.lines().find(|line| line.contains("release")).unwrap_or("nvcc"), 100))
}

/// The first line of what a command prints for `--version`.
fn version_of(command: &str, cure: &str) -> Result<String> {
    let mut words = command.split_whitespace();
    let mut command = keeper::command(words.next().unwrap_or_default(), None);
    command.args(words).arg("--version");
    let text = output_of(command).map_err(|cause| problem(cause, cure))?;
    Ok(one_line(text.lines().next().unwrap_or_default(), 100))
}

fn output_of(command: Command) -> Result<String> {
    let finished = process::run(command, Duration::from_secs(30).into(), &Cancel::default())?;
    if finished.succeeded() { Ok(finished.stdout) } else { Err(anyhow!(finished.account("it"))) }
}
