//! Which files are the code of an experiment. Notes and the trainer's outputs are not.

use std::path::Path;

use anyhow::Result;

use super::Checkout;
use super::file_kind::{self, CONFIG_EXTENSIONS, FileKind, PROGRAM_EXTENSIONS, is_document};
use crate::os::secrets::is_secret_file;

/// More untracked programs than this, in untracked folders, are an installed environment.
const MOST_NESTED_INPUTS: usize = 200;

/// A checkout with the command that trains in it.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub checkout: &'a Checkout,
    pub command: &'a str,
}

impl Code<'_> {
    /// The paths that are code. A document is, if the command or a program of `tree` names it.
    pub fn among(self, tree: &str, paths: Vec<String>) -> Result<Vec<String>> {
        let (mut documents, mut code): (Vec<_>, Vec<_>) =
            self.checkout.editable(paths).into_iter().partition(|path| is_document(path));
        // A package's settings name its README.
        documents.retain(|path| !file_name(path).to_lowercase().starts_with("readme"));
        code.retain(|path| !self.is_stray_secret(path));
        code.extend(self.named(tree, documents)?);
        code.sort();
        Ok(code)
    }

    /// Whether a file is a secret that no commit has, such as one that `git add -A` has swept in.
    pub fn is_stray_secret(self, path: &str) -> bool {
        let is_committed = || {
            self.checkout.repository.git.run(&["cat-file", "-e", &format!("HEAD:{path}")]).is_ok()
        };
        is_secret_file(path) && !FileKind::of(path).is_source() && !is_committed()
    }

    /// The code that differs between two trees.
    pub fn differences(self, from: &str, to: &str) -> Result<Vec<String>> {
        self.among(to, self.checkout.repository.changed(from, to)?)
    }

    /// The untracked or ignored programs and settings that the code names. `gone` are such files of
    /// an earlier time.
    pub fn untracked_inputs(self, tree: &str, gone: Vec<String>) -> Result<Vec<String>> {
        let repository = &self.checkout.repository;
        let mut paths = repository.git.paths(&["ls-files", "-z", "--others", "--directory"])?;
        paths.retain(|path| !path.ends_with('/') && FileKind::of(path).is_source());
        let mut nested = repository.untracked()?;
        nested.retain(|path| FileKind::of(path) == FileKind::Program);
        paths.extend(if nested.len() > MOST_NESTED_INPUTS { Vec::new() } else { nested });
        paths.extend(gone);
        paths.retain(|path| !is_secret_file(path) && !is_document(path));
        paths.sort();
        paths.dedup();
        self.named(tree, self.checkout.without_own(paths))
    }

    /// The paths that the command names, or a program or a settings file of `tree`.
    fn named(self, tree: &str, mut paths: Vec<String>) -> Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(paths);
        }
        let needles: String =
            paths.iter().flat_map(|path| needles(path)).map(|own| format!("{own}\n")).collect();
        let extensions = [PROGRAM_EXTENSIONS, CONFIG_EXTENSIONS].map(str::split_whitespace);
        let scripts = self.command.split_whitespace().map(file_name).filter(|own| is_plain(own));
        let searched = extensions.into_iter().flatten().map(|extension| format!("*.{extension}"));
        let searched = searched.chain(["*config*.json", "Makefile"].map(str::to_owned));
        let pathspecs = searched.chain(scripts.map(str::to_owned));
        let pathspecs = Vec::from_iter(pathspecs.map(|name| format!(":(glob)**/{name}")));
        let mut lines = self.checkout.repository.git.grep(tree, &needles, &pathspecs)?;
        lines.retain(|(file, _)| !self.checkout.is_own(file));
        lines.push((String::new(), self.command.to_owned()));
        let start = self.checkout.prefix();
        paths.retain(|path| {
            lines.iter().any(|(file, line)| {
                line_names(file, line, path) && reaches(file, line, path, &start)
            })
        });
        Ok(paths)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_plain(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric) && !name.contains(['*', '?', '[', '\\'])
}

/// The words by which code could refer to a file: its name, and its module or its folder.
fn needles(path: &str) -> impl Iterator<Item = &str> {
    let folder = Path::new(path).parent().and_then(|own| own.file_name()?.to_str());
    let other = match file_name(path) {
        "__init__.py" => folder,
        _ if is_document(path) => folder.filter(|own| !file_kind::is_document_folder(own)),
        name => name.strip_suffix(".py"),
    };
    [Some(file_name(path)), other].into_iter().flatten().filter(|own| !own.trim().is_empty())
}

/// Whether a line of `file` refers to `path`, outside a comment.
fn line_names(file: &str, line: &str, path: &str) -> bool {
    let line = line.trim_start();
    let is_comment =
        line.starts_with("//") || line.starts_with('#') && !line.starts_with("#include");
    let line = if is_comment { "" } else { line.split(" # ").next().unwrap_or(line) };
    let is_import =
        line.starts_with("import ") || line.starts_with("from ") || line.contains("-m ");
    // In Python, a file's name stands in a string. Without quotes it is a docstring's prose.
    let may_hold_name =
        !file.ends_with(".py") || line.contains(['"', '\'']) && !line.contains(r#"""""#);
    needles(path).any(|needle| {
        let is_module = path.ends_with(".py") && needle != file_name(path);
        has_word(line, needle) && if is_module { is_import } else { may_hold_name }
    })
}

/// Whether a line that has a file's name can mean the one in this folder. Trainers save copies of
/// their code beside their logs.
fn reaches(file: &str, line: &str, path: &str, start: &Path) -> bool {
    let folder = Path::new(path).parent();
    let name = folder.and_then(|own| own.file_name()?.to_str());
    is_document(path)
        || folder == Some(start)
        || folder == Path::new(file).parent()
        || name.is_none_or(|name| has_word(line, name))
}

fn has_word(line: &str, word: &str) -> bool {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    line.match_indices(word).any(|(at, _)| {
        !line[..at].ends_with(is_letter) && !line[at + word.len()..].starts_with(is_letter)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_names_a_file_in_a_string_an_import_or_a_shell_line() {
        for (file, line, path, expected) in [
            ("a.py", "text = open('prompt.md').read()", "prompt.md", true),
            ("a.py", "for f in Path('prompts').glob('*'):", "prompts/one.md", true),
            ("a.py", "from local import LR", "local.py", true),
            ("a.py", "import models.big", "models/__init__.py", true),
            ("a.sh", ". ./local.sh", "local.sh", true),
            ("", "python -m local", "local.py", true),
            ("a.py", "LR = 0.1  # see 'NOTES.md'", "NOTES.md", false),
            ("a.py", "    The sweep is in NOTES.md.", "NOTES.md", false),
            ("a.py", "docs = load('docs')", "docs/one.md", false),
            ("a.py", "local = rank('local')", "local.py", false),
            ("a.sh", ". ./nonlocal.sh", "local.sh", false),
        ] {
            assert_eq!(line_names(file, line, path), expected, "{line}");
        }
    }
}
