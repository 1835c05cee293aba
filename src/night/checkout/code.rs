//! Which files are the code of an experiment. Notes, secrets and the trainer's outputs are not.

use anyhow::Result;

use super::file_kind::{CONFIG_EXTENSIONS, FileKind, PROGRAM_EXTENSIONS, is_document};
use super::mention::{self, Access, CodeLine, file_name};
use super::{Checkout, Edit};
use crate::os::files::read_source;
use crate::os::secrets::{is_dotenv, is_surely_secret};

/// More files than this, in untracked folders, are data or an installed environment.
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
        code.retain(|path| !is_dotenv(path) && !self.is_stray_secret(path));
        code.extend(self.named(tree, documents)?);
        code.sort();
        Ok(code)
    }

    /// Whether a file is a secret that HEAD does not have, such as one that `git add -A` has swept in.
    pub fn is_stray_secret(self, path: &str) -> bool {
        let git = &self.checkout.repository.git;
        is_surely_secret(path)
            && !FileKind::of(path).is_source()
            && self.checkout.root().join(path).exists()
            && git.run(&["cat-file", "-e", &format!("HEAD:{path}")]).is_err()
    }

    /// The code that differs between two trees.
    pub fn differences(self, from: &str, to: &str) -> Result<Vec<String>> {
        self.among(to, self.checkout.repository.changed(from, to)?)
    }

    /// The files that the code names and no edit holds: programs and settings that are untracked or
    /// ignored, and `.env` files.
    pub fn outside_inputs(self, tree: &str) -> Result<Vec<String>> {
        let repository = &self.checkout.repository;
        let mut paths = repository.git.paths(&["ls-files", "-z", "--others", "--directory"])?;
        let folders = Vec::from_iter(paths.extract_if(.., |path| path.ends_with('/')));
        let is_input = |path: &String| FileKind::of(path).is_source() || is_dotenv(path);
        paths.retain(is_input);
        let mut nested = repository.untracked()?;
        for folder in folders.iter().filter(|own| !own.ends_with("__pycache__/")) {
            let entries =
                std::fs::read_dir(repository.root.join(folder)).into_iter().flatten().flatten();
            let entries = Vec::from_iter(entries.take(MOST_NESTED_INPUTS + 1));
            if entries.len() <= MOST_NESTED_INPUTS {
                let files = entries.iter().filter(|entry| entry.path().is_file());
                paths.extend(
                    files
                        .map(|entry| format!("{folder}{}", entry.file_name().display()))
                        .filter(is_input),
                );
            }
        }
        let tracked = repository.git.paths(&["ls-files", "-z", "--", "*.env*"])?;
        paths.extend(tracked.into_iter().filter(|path| is_dotenv(path)));
        nested.retain(is_input);
        paths.extend(if nested.len() > MOST_NESTED_INPUTS { Vec::new() } else { nested });
        paths.retain(|path| !is_document(path));
        paths.sort();
        paths.dedup();
        let mut others = self.checkout.without_own(paths);
        let (mut inputs, start) = (self.named(tree, others.clone())?, self.checkout.prefix());
        others.retain(|path| !inputs.contains(path));
        // An untracked script may name further files.
        let mut next = 0;
        while let Some(file) = inputs.get(next).filter(|_| !others.is_empty()).cloned() {
            let text = read_source(&repository.root.join(&file)).unwrap_or_default();
            for text in text.lines() {
                let line = CodeLine { file: file.clone(), text: text.to_owned() };
                inputs.extend(others.extract_if(.., |path| line.names(path, &start)));
            }
            next += 1;
        }
        Ok(inputs)
    }

    /// The paths that the code of `tree` names, and that of `base` does not.
    pub fn newly_named(self, base: &str, tree: &str, paths: Vec<String>) -> Result<Vec<String>> {
        let mut named = self.named(tree, paths)?;
        let before = self.named(base, named.clone())?;
        named.retain(|path| !before.contains(path));
        Ok(named)
    }

    /// The new untracked files that an edit has begun to read, and so should hold.
    pub fn forgotten_files(self, edit: &Edit) -> Result<Vec<String>> {
        let mut new = self.checkout.editable(self.checkout.new_untracked()?);
        new.retain(|path| FileKind::of(path) != FileKind::Output);
        let mut forgotten = Vec::new();
        for path in self.newly_named(&edit.base, &edit.tree, new)? {
            if matches!(self.access(&edit.tree, &path)?, Access::OnlyRead | Access::Unknown) {
                forgotten.push(path);
            }
        }
        Ok(forgotten)
    }

    /// How the code uses a file.
    pub fn access(self, tree: &str, path: &str) -> Result<Access> {
        let (lines, start) = (self.lines_about(tree, &[path.to_owned()])?, self.checkout.prefix());
        Ok(Access::of(path, lines.iter().filter(|line| line.names(path, &start))))
    }

    /// The paths that the command names, or a program or a settings file of `tree`.
    pub(super) fn named(self, tree: &str, mut paths: Vec<String>) -> Result<Vec<String>> {
        if !paths.is_empty() {
            let (lines, start) = (self.lines_about(tree, &paths)?, self.checkout.prefix());
            paths.retain(|path| lines.iter().any(|line| line.names(path, &start)));
        }
        Ok(paths)
    }

    /// The command, and the lines that may name one of the paths.
    fn lines_about(self, tree: &str, paths: &[String]) -> Result<Vec<CodeLine>> {
        let needles = paths.iter().flat_map(|path| mention::needles(path));
        let needles: String = needles.map(|word| format!("{word}\n")).collect();
        let is_plain = |name: &&str| {
            name.starts_with(char::is_alphanumeric) && !name.contains(['*', '?', '[', '\\'])
        };
        let scripts = self.command.split_whitespace().map(file_name).filter(is_plain);
        let extensions = [PROGRAM_EXTENSIONS, CONFIG_EXTENSIONS].map(str::split_whitespace);
        let by_extension =
            extensions.into_iter().flatten().map(|extension| format!("*.{extension}"));
        let searched =
            by_extension.chain(scripts.chain(["*config*.json", "Makefile"]).map(str::to_owned));
        let pathspecs = Vec::from_iter(searched.map(|name| format!(":(glob)**/{name}")));
        let mut lines = self.checkout.repository.git.grep(tree, &needles, &pathspecs)?;
        lines.retain(|(file, _)| !self.checkout.is_own(file));
        lines.push((String::new(), self.command.to_owned()));
        Ok(lines.into_iter().map(|(file, text)| CodeLine { file, text }).collect())
    }
}
