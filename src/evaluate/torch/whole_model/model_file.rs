//! The file that `apply` writes: the user's model, with the winners embedded.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;

use super::messages::Placement;
use super::names::list_modules;
use super::paths::{in_resolved_folder, relative_to, resolved};
use super::seal::{self, Found};
use crate::os::files::{claim_dated_path, read_source, replace_file, shown};
use crate::policy::timing::Timing;
use crate::support::error::{misuse, problem};
use crate::support::numbers;
use crate::support::python_source::string_literal;
use crate::support::text::one_line;

const COMMAND: &str = "apply";
const SHIPPED: &str =
    include_str!("../../../../harness/duse_harness/whole_model/model_with_kernels.py");
/// This takes the place of the line that imports it.
const FINGERPRINT: &str =
    include_str!("../../../../harness/duse_harness/whole_model/fingerprint.py");
const FINGERPRINT_IMPORT: &str = "from .fingerprint import fingerprint\n";
/// How the statement for a kernel begins.
const ADD_KERNEL: &str = "_add_kernel(\n";
const MODEL_NEW: &str = "class ModelNew(Model):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        use_kernels(self)
";

/// A winner, with the modules that it replaces.
pub struct Kernel {
    pub task: String,
    pub text: String,
    pub placement: Placement,
}

impl Kernel {
    /// Whether a module of one is a module of the other, or lies inside one.
    pub fn overlaps(&self, other: &Self) -> bool {
        let holds = |outer: &str, inner: &str| {
            outer.is_empty() || format!("{inner}.").starts_with(&format!("{outer}."))
        };
        let (own, others) = (&self.placement.modules, &other.placement.modules);
        own.keys().any(|one| others.keys().any(|other| holds(one, other) || holds(other, one)))
    }

    /// The statement that adds it. A text, a number or a map of them in JSON is the same in Python.
    fn statement(&self) -> String {
        let needs_dense_inputs = if self.placement.needs_dense_inputs { "True" } else { "False" };
        format!(
            "{ADD_KERNEL}    {},\n    {},\n    {},\n    {needs_dense_inputs},\n    {},\n)\n\n",
            json!(self.task),
            json!(self.placement.modules),
            json!(self.placement.constants),
            string_literal(&self.text)
        )
    }
}

pub struct ModelFile {
    /// Where it is written, with links resolved.
    pub path: PathBuf,
    pub(super) model: PathBuf,
}

impl ModelFile {
    /// Fails if something that duse did not write is in the way.
    pub fn new(path: &Path, model: &Path) -> Result<Self> {
        if path.extension().is_none_or(|extension| extension != "py") {
            bail!(misuse(format!("{} cannot be imported", shown(path)), "end its name in .py"));
        }
        let file = Self { path: resolved(path)?, model: in_resolved_folder(model)? };
        file.ensure_free().map(|()| file)
    }

    fn ensure_free(&self) -> Result<()> {
        let why = match seal::look_at(&self.path, COMMAND) {
            _ if self.path == self.model.canonicalize()? => "is the model's own file",
            Found::Nothing | Found::Intact(_) => return Ok(()),
            Found::Edited => "has been edited since duse wrote it",
            Found::Foreign => "exists, and duse did not write it",
        };
        Err(problem(format!("{} {why}", shown(&self.path)), "name another file with --out"))
    }

    /// All of the file but its receipt. It looks for the model from its own folder first, so that
    /// both can be moved together.
    pub(super) fn code(&self, kernels: &[&Kernel]) -> String {
        let near = relative_to(&self.model, self.path.parent().unwrap_or(&self.path));
        let [near, whole] = [&near, &self.model].map(|path| json!(path.to_string_lossy()));
        let statements: String = kernels.iter().map(|kernel| kernel.statement()).collect();
        let shipped = SHIPPED.replacen(FINGERPRINT_IMPORT, FINGERPRINT, 1);
        format!(
            "{shipped}\n\nModel = _import_model_file({near}, {whole}).Model\n\n{statements}\n{MODEL_NEW}"
        )
    }

    /// Gives the dated name of the earlier file, if that had kernels and other code.
    pub(super) fn write(
        &self,
        kernels: &[&Kernel],
        timing: Option<&Timing>,
        conditions: &[(&str, String)],
    ) -> Result<Option<PathBuf>> {
        let result = match timing {
            Some(timing) => format!("The whole model takes {}.", Self::describe(timing)),
            None => "No kernel helped, so this is the unchanged model.".to_owned(),
        };
        let used = kernels.iter().map(|Kernel { task, placement, .. }| {
            let modules = Vec::from_iter(placement.modules.keys().cloned());
            ("kernel", format!("{task}, in {}", list_modules(&modules)))
        });
        let facts = conditions.iter().cloned().chain(used);
        let facts: String =
            facts.map(|(name, value)| format!("#   {name}: {}\n", one_line(&value, 500))).collect();
        let code = self.code(kernels);
        let text = format!("# {result} It was verified with:\n{facts}{code}");
        self.ensure_free()?;
        let kept = self.keep_earlier(&code)?;
        replace_file(&self.path, seal::sealed(COMMAND, &text).as_bytes()).map(|()| kept)
    }

    fn keep_earlier(&self, code: &str) -> Result<Option<PathBuf>> {
        let earlier = self.path.exists().then(|| read_source(&self.path)).transpose()?;
        let would_be_lost =
            |text: &String| text.contains(&format!("\n{ADD_KERNEL}")) && !text.ends_with(code);
        let Some(earlier) = earlier.filter(would_be_lost) else { return Ok(None) };
        let stem = format!("{}-", self.path.file_stem().unwrap_or_default().display());
        let folder = self.path.parent().unwrap_or(&self.path);
        let reserve = |new: &Path| std::fs::File::create_new(new).map(drop);
        let kept = claim_dated_path(folder, &stem, ".py", reserve)?;
        replace_file(&kept, earlier.as_bytes()).map(|()| Some(kept))
    }

    /// The times and the speedup, for the receipt and for the user.
    pub fn describe(timing: &Timing) -> String {
        format!(
            "{} us against {} us unchanged, speedup {} ({})",
            numbers::microseconds(timing.gen_time),
            numbers::microseconds(timing.base_time.unwrap_or_default()),
            numbers::speedup(timing.speedup()),
            numbers::interval(timing.speedup_interval(None))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_overlap_where_a_module_of_one_holds_a_module_of_the_other() {
        let kernel = |name: &str| Kernel {
            task: String::new(),
            text: String::new(),
            placement: Placement {
                modules: [(name.to_owned(), 0)].into(),
                constants: Vec::new(),
                needs_dense_inputs: false,
            },
        };
        let overlaps = |name| kernel("h.1").overlaps(&kernel(name));
        assert_eq!(
            ["h.1", "h.1.mlp", "h", "", "h.10"].map(overlaps),
            [true, true, true, true, false]
        );
    }
}
