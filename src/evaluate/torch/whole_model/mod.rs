//! A whole PyTorch model: its slowest modules become tasks, and their winners go back into it.

mod choice;
mod messages;
mod model_file;
mod names;
mod needs;
mod paths;
mod seal;
mod task_folder;
mod trial;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

pub use self::choice::{Application, Winner};
use self::messages::Request;
pub use self::messages::{Extraction, ModuleTask, Selection};
pub use self::model_file::ModelFile;
pub use self::names::list_modules;
pub use self::task_folder::TaskFolder;
use self::worker::Worker;
use super::messages::{Setting, Sharing};
use super::python::{Python, Wanted};
use super::workers::Workers;
use crate::evaluate::EvalContext;
use crate::evaluate::confinement::Confinement;
use crate::evaluate::devices::Devices;
use crate::evaluate::evaluator::Resources;
use crate::os::files::{read_source, shown};
use crate::support::error::{misuse, problem};

/// A model's file, with the Python and the device that run it.
pub struct WholeModel {
    workers: Workers,
    device: Devices,
}

/// The absolute path of a model's file, which must exist.
pub fn model_path(path: &Path) -> Result<PathBuf> {
    ensure!(
        path.is_file() && path.extension().is_some_and(|own| own == "py"),
        problem(
            format!("{} is no Python file", shown(path)),
            "name a file that defines Model, get_inputs and get_init_inputs",
        )
    );
    Ok(std::path::absolute(path)?)
}

impl WholeModel {
    /// Starts Python. Only with `runs_kernels` are the sandbox and the compilers needed.
    fn open(path: &Path, context: &EvalContext, runs_kernels: bool) -> Result<Self> {
        let options = &context.options;
        ensure!(
            !options.is_on_cluster(),
            misuse(
                "a whole model runs on this machine, and not through --executor slurm",
                "put srun before the command",
            )
        );
        ensure!(
            options.devices().len() <= 1,
            misuse("a whole model runs on one device", "name one with --devices")
        );
        let mut confinement =
            Confinement::new(runs_kernels && !options.no_sandbox, &context.origin)?;
        confinement.readable.clone_from(&options.readable);
        let resources = Resources {
            confinement,
            limits: options.limits(true),
            scratch: Arc::clone(&context.scratch),
            events: context.events.clone(),
            cancel: context.cancel.clone(),
        };
        let wanted = Wanted { dsl: options.dsl.clone(), interpret: false };
        let python = match runs_kernels {
            true => context.pythons.get(wanted, options, &resources)?,
            false => Arc::new(Python::start(&wanted, options, &resources)?),
        };
        let device = Devices::new(&python.usable_devices()?[..1], &resources)?;
        let folder = resources.scratch.folder()?;
        let setting = Setting {
            kind: python.machine.kind,
            precision: options.precision,
            sharing: Sharing::Host,
            backward: options.backward,
            compiles_triton: false,
            folder: folder.path().to_owned(),
        };
        let workers = Workers {
            python,
            task: path.to_owned(),
            source: read_source(path)?,
            setting,
            definition: None,
            tolerance: None,
            plan: Mutex::default(),
            _folder: folder,
            resources,
        };
        Ok(Self { workers, device })
    }

    /// Runs a model, and gives a task for each of its slowest modules.
    pub fn extract(
        path: &Path,
        selection: &Selection,
        context: &EvalContext,
    ) -> Result<Extraction> {
        let model = Self::open(path, context, false)?;
        let turn = model.device.acquire()?;
        let extract =
            || Worker::trusted(&model.workers, turn.name())?.ask(&Request::Extract { selection });
        extract().map_err(worker::into_error)
    }

    /// Puts the winners that help into a model, and writes it as `file`.
    pub fn apply(
        file: &ModelFile,
        winners: Vec<Winner>,
        context: &EvalContext,
    ) -> Result<Application> {
        let model = Self::open(&file.model, context, true)?;
        let trials = trial::Trials::prepare(&model.workers, &model.device, file)?;
        choice::apply(&trials, winners)
    }
}
