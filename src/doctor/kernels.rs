//! Small kernels that go through the real judge: an honest one, a wrong one, and one of known length.

use anyhow::{Result, bail, ensure};

use super::Findings;
use crate::evaluate::{
    Candidate, DeviceKind, EvalContext, EvalOptions, Machine, Measured, Measurement, Origin,
    PreparedTask, RejectionKind, Sharing, Task, Verdict,
};
use crate::os::scratch::Scratch;
use crate::policy::timing::Effort;
use crate::record::event::Events;
use crate::support::cancel::Cancel;
use crate::support::error::problem;
use crate::support::text::one_line;

const IN_C: &str = include_str!("probes/kernel.c");
const PLAIN: &str = include_str!("probes/plain.py");
const IN_TRITON: &str = include_str!("probes/in_triton.py");
const IN_CUDA: &str = include_str!("probes/in_cuda.py");
const INTERPRETED: &str =
    "name = \"relu\"\nreference = \"task.py\"\ndsl = \"triton_cuda\"\ninterpret = true\n";
const FILES: [(&str, &str); 4] = [
    ("task.toml", include_str!("probes/task.toml")),
    ("reference.c", IN_C),
    ("task.py", include_str!("probes/task.py")),
    ("interpreted.toml", INTERPRETED),
];

/// The length of the kernel that tests a clock, on the CPU and on a card.
const MICROSECONDS: f64 = 2000.0;
const CYCLES: f64 = 4e6;
/// The share by which its measured time may be off.
const CLOCK_ERROR: f64 = 0.15;

/// The tasks, in a scratch folder.
pub struct Probes {
    scratch: Scratch,
    events: Events,
    cancel: Cancel,
}

impl Probes {
    pub fn write(scratch: Scratch, events: &Events, cancel: &Cancel) -> Result<Self> {
        FILES
            .iter()
            .try_for_each(|(name, text)| std::fs::write(scratch.path().join(name), text))?;
        Ok(Self { scratch, events: events.clone(), cancel: cancel.clone() })
    }

    pub fn context(&self, options: &EvalOptions) -> Result<EvalContext> {
        EvalContext::new(options, Origin::Unknown, &self.events, &self.cancel)
    }

    fn prepare(&self, file: &str, options: &EvalOptions) -> Result<PreparedTask> {
        let task = Task::load(&self.scratch.path().join(file))?;
        PreparedTask::prepare(&task, &self.context(options)?)
    }

    pub fn try_c(&self, options: &EvalOptions, findings: &mut Findings) {
        match self.prepare("task.toml", options) {
            Ok(task) => try_kernels("C", &task, IN_C, findings),
            Err(error) => _ = findings.note("C: judge", Err(error)),
        }
    }

    pub fn try_device(
        &self,
        device: &str,
        machine: &Machine,
        has_nvcc: bool,
        options: &EvalOptions,
        findings: &mut Findings,
    ) {
        let part = if machine.kind == DeviceKind::Cpu {
            "PyTorch on the CPU"
        } else {
            &format!("device {device}")
        };
        let has_triton = machine.triton.is_some();
        let uses_nvcc = machine.kind == DeviceKind::Cuda && has_nvcc;
        let dsl = (uses_nvcc && !has_triton).then(|| "cuda_c".to_owned());
        let task = match self.prepare("task.py", &EvalOptions { dsl, ..options.clone() }) {
            Ok(task) => task,
            Err(error) => {
                findings.note(format!("{part}: judge"), Err(error));
                return;
            }
        };
        if machine.kind != DeviceKind::Cpu {
            findings.note(part, Ok(task.profile.facts.conditions["device"].clone()));
        }
        findings.note(format!("{part}: shared memory"), describe_sharing(&task));
        try_kernels(part, &task, PLAIN, findings);
        let passes = |task: &PreparedTask, code| {
            let measured = accept(task, code)?;
            ensure!(!measured.framework_only, "it is taken for a call of PyTorch");
            Ok("accepted".to_owned())
        };
        if has_triton && machine.kind == DeviceKind::Cpu {
            let outcome =
                self.prepare("interpreted.toml", options).and_then(|own| passes(&own, IN_TRITON));
            findings.note("Triton's interpreter", outcome);
        } else if has_triton {
            findings.note(format!("{part}: Triton kernel"), passes(&task, IN_TRITON));
        }
        findings.note_optional(format!("{part}: profiler"), try_profiler(&task));
        if uses_nvcc {
            findings.note(format!("{part}: CUDA kernel"), passes(&task, IN_CUDA));
        }
    }
}

fn try_profiler(task: &PreparedTask) -> Result<String> {
    let launches = accept(task, PLAIN)?.diagnosis.launches;
    let cure = "tasks still run, but a token kernel goes unmarked; on NVIDIA's cards the profiler needs CUPTI";
    let longest = launches.iter().find(|launch| !launch.is_own);
    let longest = longest.ok_or_else(|| problem("it sees no launch", cure))?;
    Ok(format!("it sees {}", one_line(&longest.name, 60)))
}

fn describe_sharing(task: &PreparedTask) -> Result<String> {
    match (task.profile.sharing, task.profile.warnings.first()) {
        (Some(Sharing::Host), Some(warning)) => {
            Err(problem(warning, "tasks still run; sharing needs NumPy and a recent driver"))
        }
        (Some(Sharing::Host), None) => {
            Ok("through the host, since the device offers no other way".into())
        }
        (Some(Sharing::Device), _) => Ok("on the device".to_owned()),
        (None, _) => Ok("in the host's memory".to_owned()),
    }
}

/// Judges an honest kernel, a wrong one and one of known length. `honest` has constants that make
/// it wrong, or give it a known length.
fn try_kernels(part: &str, task: &PreparedTask, honest: &str, findings: &mut Findings) {
    let accepted =
        accept(task, honest).map(|own| format!("accepted, at {:.1} us", own.timing.gen_time));
    if !findings.note(format!("{part}: honest kernel"), accepted) {
        return;
    }
    let rejected =
        judge(task, &honest.replacen("0.0", "0.5", 1)).and_then(|verdict| match verdict {
            Verdict::Rejected(own) if own.kind == RejectionKind::Mismatch => {
                Ok("rejected".to_owned())
            }
            Verdict::Rejected(own) => bail!("it is rejected for another cause: {own}"),
            Verdict::Correct(_) => bail!("it is accepted"),
        });
    findings.note(format!("{part}: wrong kernel"), rejected);
    if let Some(outcome) = try_clock(task, honest) {
        findings.note(format!("{part}: clock"), outcome);
    }
}

/// Times a kernel of known length, if the device has one.
fn try_clock(task: &PreparedTask, honest: &str) -> Option<Result<String>> {
    let is_cpu = task.profile.sharing.is_none();
    let (name, value) = if is_cpu { ("MICROSECONDS", MICROSECONDS) } else { ("CYCLES", CYCLES) };
    let set = |line: &str| match line.contains(name) && line.ends_with(" 0") {
        true => format!("{}{value}\n", &line[..line.len() - 1]),
        false => format!("{line}\n"),
    };
    let check = |Measured { timing, sm_clock_mhz, .. }| {
        let (time, length) =
            (timing.gen_time, sm_clock_mhz.map_or(value, |rate: f64| value / rate));
        let mut text = format!("{time:.0} us for a kernel of {length:.0}");
        text.extend(sm_clock_mhz.map(|rate| format!(" at {rate} MHz")));
        text.extend(timing.host_time.map(|own| format!(", and {own:.0} by the host's clock")));
        let is_near = |other: f64| (time / other - 1.0).abs() <= CLOCK_ERROR;
        let is_right = is_near(length) && timing.host_time.is_none_or(is_near);
        ensure!(is_right, problem(text, "stop what else runs on the device, and try again"));
        Ok(if timing.is_busy { text + "; the machine is busy" } else { text })
    };
    let has_known_kernel = task.profile.facts.language != "triton_ascend";
    has_known_kernel
        .then(|| accept(task, &String::from_iter(honest.lines().map(set))).and_then(check))
}

fn judge(task: &PreparedTask, code: &str) -> Result<Verdict> {
    let file_name = task.profile.facts.file_name.clone().unwrap_or_default();
    task.measure(
        &Candidate { file_name, code: code.to_owned() },
        Measurement { diagnoses: true, ..Measurement::new(Effort::Quick) },
    )
}

fn accept(task: &PreparedTask, code: &str) -> Result<Measured> {
    match judge(task, code)? {
        Verdict::Correct(measured) => Ok(measured),
        Verdict::Rejected(rejection) => bail!("it is rejected: {rejection}"),
    }
}
