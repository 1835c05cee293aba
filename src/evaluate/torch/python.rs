//! The Python process that is started once, and the device and language that it found.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use super::language::{Language, TRITON_CUDA};
use super::messages::{self, DeviceKind, Environment, Fault, Look, Machine, Role};
use crate::evaluate::EvalOptions;
use crate::evaluate::devices::{CPU, gpu_variable, visible_in};
use crate::evaluate::evaluator::Resources;
use crate::os::files::shown;
use crate::os::process::fork_server::{Fork, ForkServer};
use crate::os::process::{describe_exit, keeper};
use crate::os::scratch::Scratch;
use crate::os::system;
use crate::support::error::problem;
use crate::support::sync::lock;

const PACKAGE: &str = "duse_harness";
const INTERPRET: &str = "TRITON_INTERPRET";

macro_rules! embed {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../harness/duse_harness/", $name)))),*]
    };
}

const HARNESS: &[(&str, &str)] = embed!(
    "__init__.py",
    "allowances.py",
    "builds.py",
    "cases.py",
    "channel.py",
    "cuda_memory.py",
    "definition.py",
    "definition_inputs.py",
    "devices.py",
    "dispute.py",
    "gradients.py",
    "guards.py",
    "inputs.py",
    "judge.py",
    "kernel_resources.py",
    "layout.py",
    "machine.py",
    "memory.py",
    "messages.py",
    "models.py",
    "modes.py",
    "orders.py",
    "patterns.py",
    "peaks.py",
    "precision.py",
    "precompile.py",
    "probes.py",
    "process.py",
    "reference.py",
    "regions.py",
    "runner.py",
    "server.py",
    "shipped/__init__.py",
    "shipped/attributes.py",
    "shipped/binding.py",
    "shipped/build_cache.py",
    "shipped/forms.py",
    "shipped/guard.py",
    "shipped/results.py",
    "shipped/sources.py",
    "shipped/watch.py",
    "shipped/winner.py",
    "shipped/verified.py",
    "side.py",
    "state.py",
    "steps.py",
    "survey.py",
    "timers.py",
    "tolerance.py",
    "trace.py",
    "trial.py",
    "triviality.py",
    "work.py",
    "whole_model/__init__.py",
    "whole_model/behaviour.py",
    "whole_model/calls.py",
    "whole_model/comparison.py",
    "whole_model/construction.py",
    "whole_model/corrections.py",
    "whole_model/cut.py",
    "whole_model/draws.py",
    "whole_model/expressions.py",
    "whole_model/extraction.py",
    "whole_model/fingerprint.py",
    "whole_model/library.py",
    "whole_model/messages.py",
    "whole_model/model_with_kernels.py",
    "whole_model/needs.py",
    "whole_model/placement.py",
    "whole_model/shares.py",
    "whole_model/signature.py",
    "whole_model/source.py",
    "whole_model/step.py",
    "whole_model/syntax.py",
    "whole_model/task_file.py",
    "whole_model/worker.py"
);

/// The language that is asked for, and whether Triton's interpreter may stand in for a card.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub dsl: Option<String>,
    pub interpret: bool,
}

/// The Python processes of one command, which its tasks share.
#[derive(Default)]
pub struct Pythons(Mutex<HashMap<Wanted, Arc<Python>>>);

impl Pythons {
    /// The Python for a language, which is started on first use. Fails if Python, torch, the device
    /// or a compiler is missing.
    pub fn get(
        &self,
        wanted: Wanted,
        options: &EvalOptions,
        with: &Resources,
    ) -> Result<Arc<Python>> {
        let mut started = lock(&self.0);
        if !started.contains_key(&wanted) {
            let python = Python::start(&wanted, options, with)?;
            python.prepare_language()?;
            started.insert(wanted.clone(), Arc::new(python));
        }
        Ok(Arc::clone(&started[&wanted]))
    }
}

pub struct Python {
    server: ForkServer,
    harness: TempDir,
    pub machine: Machine,
    pub language: Language,
    /// Whether Triton's interpreter runs the kernels.
    pub is_interpreted: bool,
    /// The devices that `--devices` names, by the names that select them.
    given: Vec<String>,
    /// The variable that selects a device.
    variable: &'static str,
    _scratch: Arc<Scratch>,
}

impl Python {
    pub fn start(wanted: &Wanted, options: &EvalOptions, resources: &Resources) -> Result<Self> {
        let (dsl, harness) = (wanted.dsl.as_deref(), resources.scratch.folder()?);
        let server = start_server(harness.path(), options, resources)?;
        let ascend = "ASCEND_RT_VISIBLE_DEVICES";
        let variable = if dsl == Some("triton_ascend") { ascend } else { gpu_variable() };
        let given = match visible_in(variable) {
            None => options.devices().to_vec(),
            Some(visible) => among_visible(options.devices(), &visible).ok_or_else(|| {
                problem(
                    format!("--devices names a card beyond {variable}={}", visible.join(",")),
                    "count the visible cards from 0",
                )
            })?,
        };
        let environment =
            given.iter().take(1).map(|name| (variable.into(), name.clone())).collect();
        let worker = server.fork(&messages::Fork { role: Role::Machine, environment })?;
        let mut watch = resources.watch(&[worker.supervisor], resources.limits);
        let Ok(Ok::<Machine, Fault>(machine)) = worker.channel.ask(&Look { dsl }, None, &mut watch)
        else {
            let exit = worker.end();
            let ending = describe_exit(exit.code);
            return Err(anyhow!(
                "cannot look for a device: Python {ending}\n{}",
                exit.output.trim()
            ));
        };
        let language = Language::choose(dsl, machine.kind)?;
        let is_asked_for = std::env::var(INTERPRET).is_ok_and(|value| value == "1");
        let stands_in = wanted.interpret && machine.kind == DeviceKind::Cpu;
        Ok(Self {
            server,
            harness,
            language,
            is_interpreted: language == TRITON_CUDA && (is_asked_for || stands_in),
            given,
            variable: if machine.kind == DeviceKind::Npu { ascend } else { variable },
            machine,
            _scratch: Arc::clone(&resources.scratch),
        })
    }

    fn prepare_language(&self) -> Result<()> {
        self.language.ensure_usable(&self.machine, self.is_interpreted)?;
        if self.language != TRITON_CUDA {
            return Ok(());
        }
        let environment = self.is_interpreted.then(|| (INTERPRET.to_owned(), "1".to_owned()));
        let environment = environment.into_iter().collect();
        self.server.tell(&messages::Fork { role: Role::Preload, environment })
    }

    /// The folder that holds the harness.
    pub fn folder(&self) -> &Path {
        self.harness.path()
    }

    /// The devices of `--devices`, else every one that is visible.
    pub fn usable_devices(&self) -> Result<Vec<String>> {
        match (self.machine.kind, self.given.first()) {
            (DeviceKind::Cpu, None) => Ok(vec![CPU.to_owned()]),
            (DeviceKind::Cpu, Some(name)) => Err(problem(
                format!("torch finds no device {name}"),
                "check the driver, or leave out --devices",
            )),
            (_, Some(_)) => Ok(self.given.clone()),
            (_, None) => {
                let visible = visible_in(self.variable).unwrap_or_default();
                let name = |index: usize| visible.get(index).cloned().unwrap_or(index.to_string());
                Ok((0..self.machine.count.max(1)).map(name).collect())
            }
        }
    }

    /// Starts a worker that sees only `device`.
    pub fn fork(&self, role: Role, device: &str, mut environment: Environment) -> Result<Fork> {
        let shown = if device == CPU { "" } else { device };
        environment.insert(self.variable.to_owned(), shown.to_owned());
        let mut path = std::env::var("PATH").unwrap_or_default();
        path.extend(self.machine.program_folders().map(|folder| format!(":{}", folder.display())));
        environment.insert("PATH".to_owned(), path);
        let capability = self.machine.capability.clone();
        environment.extend(capability.map(|own| ("TORCH_CUDA_ARCH_LIST".to_owned(), own)));
        self.server.fork(&messages::Fork { role, environment })
    }
}

fn start_server(folder: &Path, options: &EvalOptions, resources: &Resources) -> Result<ForkServer> {
    if !system::RUNS_PYTORCH_TASKS {
        return Err(problem(
            "a PyTorch task needs Linux",
            "run it there, or write a task with your own evaluator",
        ));
    }
    let package = folder.join(PACKAGE);
    for (name, text) in HARNESS {
        let file = package.join(name);
        std::fs::create_dir_all(file.parent().unwrap_or(&package))
            .and_then(|()| std::fs::write(&file, text))
            .context("cannot write to the scratch folder")?;
    }
    let program = options.python.clone().unwrap_or("python3".into());
    let mut command = keeper::command(&program, None);
    command.args(["-B", "-m", &format!("{PACKAGE}.server")]);
    resources.confinement.clean_environment(&mut command);
    // Python finds the packages that `pip install --user` put there.
    command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    // On a busy machine, threads that wait for each other take up to 500 times as long.
    command.env("OMP_NUM_THREADS", std::env::var_os("OMP_NUM_THREADS").unwrap_or("1".into()));
    // The first would overrule `--precision`, and the second would hide the harness.
    command.env_remove("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE").env_remove("PYTHONSAFEPATH");
    ForkServer::start(command, folder, &resources.cancel).map_err(|cause| {
        problem(
            format!("cannot use {} with PyTorch: {cause:#}", shown(&program)),
            "name a Python 3.10 or later that has torch with --python",
        )
    })
}

/// The cards that `wanted` names among the visible ones. A job that was given card 3 means that
/// card by device 0, as torch does, and not someone else's.
fn among_visible(wanted: &[String], visible: &[String]) -> Option<Vec<String>> {
    let by_index = |name: &String| visible.get(name.parse::<usize>().ok()?).cloned();
    let are_visible = wanted.iter().all(|name| visible.contains(name));
    if are_visible { Some(wanted.to_vec()) } else { wanted.iter().map(by_index).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_stay_among_the_visible_ones() {
        let list = |text: &str| Vec::from_iter(text.split_terminator(',').map(str::to_owned));
        let among = |wanted, visible| {
            among_visible(&list(wanted), &list(visible)).unwrap_or_default().join(",")
        };
        assert_eq!(
            [among("0,1", "2,3"), among("1,2", "1,2"), among("0", ""), among("0,1,2", "2,3")],
            ["2,3", "1,2", "", ""]
        );
    }

    #[test]
    fn every_module_of_the_harness_is_embedded() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("harness").join(PACKAGE);
        let files = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
        let modules = files.filter(|file| file.file_name().to_string_lossy().ends_with(".py"));
        assert_eq!(modules.count(), HARNESS.len());
    }
}
