//! What a file's name says about its part in an experiment.

use std::path::Path;

use crate::support::text::{is_among, words};

/// The folder in which Python keeps its compiled modules.
pub const BYTECODE: &str = "__pycache__";
pub const PROGRAM_EXTENSIONS: &str = "py pyx sh bash zsh sbatch slurm c cc cpp cxx cu cuh h hpp \
    hip metal cl rs go jl lua r js mjs ts java scala swift zig mojo rb pl f90 cmake mk";
pub const CONFIG_EXTENSIONS: &str = "yaml yml toml ini cfg conf gin jsonnet env";
const CONFIG_WORDS: &str = "config configs conf cfg settings params hparams hyperparams \
    hyperparameters parameters args options makefile";
const DOCUMENT_EXTENSIONS: &str =
    "md markdown mdc rst adoc org tex bib typ ipynb pdf docx odt pptx png jpg jpeg gif svg";
const DOCUMENT_WORDS: &str = "readme note notes todo ideas journal changelog license licence \
    authors contributing plan gitignore";
const DOCUMENT_FOLDERS: &str = "doc docs notes paper papers .github .vscode .idea .claude .codex \
    .gemini .cursor .agents";
const DATA_WORDS: &str = "data dataset datasets corpus input inputs train valid val test vocab merges \
    labels prompt prompts templates skills assets images examples requirements constraints cmakelists";
const WEIGHTS_EXTENSIONS: &str = "bin pkl pickle npy npz h5 keras onnx joblib msgpack";
const WEIGHTS_WORDS: &str = "model weights best last final adapter";
const OUTPUT_EXTENSIONS: &str = "log out err lock pt pth ckpt safetensors";
const OUTPUT_WORDS: &str = "out output outputs log logs result results metrics history progress \
    checkpoint checkpoints ckpt predictions scores artifacts runs wandb";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Program,
    Config,
    /// It is named as a trainer's logs, results and checkpoints are.
    Output,
    /// Data, which the trainer may read or write.
    Other,
}

/// A path in lower case, in its parts.
struct Name {
    folders: Vec<String>,
    stem: String,
    extension: String,
}

impl Name {
    fn of(path: &str) -> Self {
        let path = path.to_lowercase();
        let mut folders = Vec::from_iter(path.split('/').map(str::to_owned));
        let name = folders.pop().unwrap_or_default();
        let extension = Path::new(&name).extension().and_then(|own| own.to_str()).unwrap_or("");
        let stem = name[..name.len() - extension.len()].to_owned();
        Self { folders, stem, extension: extension.to_owned() }
    }

    fn has_word(&self, list: &str) -> bool {
        words(&self.stem).any(|word| is_among(list, &word))
    }
}

impl FileKind {
    pub fn of(path: &str) -> Self {
        let name = Name::of(path);
        let in_folder =
            |list| name.folders.iter().flat_map(|own| words(own)).any(|word| is_among(list, &word));
        let is_config = is_among(CONFIG_EXTENSIONS, &name.extension) || name.has_word(CONFIG_WORDS);
        let is_weights =
            is_among(WEIGHTS_EXTENSIONS, &name.extension) && name.has_word(WEIGHTS_WORDS);
        let is_output = is_weights || name.has_word(OUTPUT_WORDS) || in_folder(OUTPUT_WORDS);
        match (is_config || in_folder(CONFIG_WORDS), is_output) {
            _ if is_among(PROGRAM_EXTENSIONS, &name.extension) => Self::Program,
            _ if is_among(OUTPUT_EXTENSIONS, &name.extension) => Self::Output,
            (true, false) => Self::Config,
            (false, true) => Self::Output,
            _ => Self::Other,
        }
    }

    pub fn is_source(self) -> bool {
        matches!(self, Self::Program | Self::Config)
    }
}

/// Whether a file is named as something for people to read.
pub fn is_document(path: &str) -> bool {
    let name = Name::of(path);
    let is_plain_text = matches!(name.extension.as_str(), "" | "txt");
    let in_folder = name.folders.first().is_some_and(|top| is_document_folder(top));
    is_among(DOCUMENT_EXTENSIONS, &name.extension)
        || is_plain_text && name.has_word(DOCUMENT_WORDS)
        || name.extension == "txt"
            && name.folders.is_empty()
            && !name.has_word(DATA_WORDS)
            && FileKind::of(path) == FileKind::Other
        || in_folder && FileKind::of(path) != FileKind::Program
}

/// Whether a document's own name says that it is a note.
pub fn is_named_as_note(path: &str) -> bool {
    Name::of(path).has_word(DOCUMENT_WORDS)
}

/// Whether a file is a notebook, which holds both code and what running it has written.
pub fn is_notebook(path: &str) -> bool {
    path.ends_with(".ipynb")
}

/// Whether people edit a file of this name, even if a trainer also rewrites it.
pub fn may_hold_an_edit(path: &str) -> bool {
    is_notebook(path) || FileKind::of(path).is_source()
}

/// Whether a folder is named as one whose documents a trainer reads.
pub fn is_data_folder(name: &str) -> bool {
    words(name).any(|word| is_among(DATA_WORDS, &word))
}

/// Whether a folder is named as one for a trainer's logs, results and checkpoints.
pub fn is_output_folder(name: &str) -> bool {
    words(name).any(|word| is_among(OUTPUT_WORDS, &word))
}

pub fn is_build_folder(name: &str) -> bool {
    words(name).any(|word| word == "build") || name == "target"
}

/// Whether a folder is named as a build, a cache or an environment, which saves a later run time.
/// Bytecode is none: Python misses an edit of the same size within the same second.
pub fn is_reused_folder(name: &str) -> bool {
    is_build_folder(name) || words(name).any(|word| is_among("cache caches venv", &word))
}

/// Whether a file names a project's folders only to package them.
pub fn is_packaging(path: &str) -> bool {
    let names = ["pyproject.toml", "setup.cfg", "setup.py", "tox.ini"];
    names.iter().any(|name| Path::new(path).ends_with(name))
}

pub fn is_shell_script(path: &str) -> bool {
    is_among("sh bash zsh sbatch slurm", &Name::of(path).extension)
}

pub fn is_document_folder(name: &str) -> bool {
    is_among(DOCUMENT_FOLDERS, &name.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_known_by_its_name() {
        for (kind, paths) in [
            (FileKind::Program, "train.py results.py logs/plot.sh Kernel.CU"),
            (FileKind::Config, "a.yaml params.json Makefile configs/base.json"),
            (FileKind::Output, "model.bin run.log uv.lock results.txt lightning_logs/0/a.csv"),
            (FileKind::Other, "train.bin data/input.txt out/config.yaml metrics.yaml train"),
        ] {
            path_list(paths).for_each(|path| assert_eq!(FileKind::of(path), kind, "{path}"));
        }
        let documents =
            "README.md NOTES todo.txt idea.txt paper/fig.tikz plot.png .gitignore docs/a.txt";
        path_list(documents).for_each(|path| assert!(is_document(path), "{path}"));
        let others = "input.txt requirements.txt notes.json docs/conf.py";
        path_list(others).for_each(|path| assert!(!is_document(path), "{path}"));
    }

    fn path_list(paths: &str) -> impl Iterator<Item = &str> {
        paths.split(' ')
    }
}
