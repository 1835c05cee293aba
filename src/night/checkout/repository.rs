//! Trees and commits. All of it goes through an index of duse's own, so that the user's index and
//! files change only where a function says so, and no hook can alter what was measured.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::answers::Answers;
use super::file_kind::BYTECODE;
use crate::os::files::shown;
use crate::os::git::Git;
use crate::support::error::problem;

const FROM_STDIN: [&str; 2] = ["--pathspec-from-file=-", "--pathspec-file-nul"];

/// The folder in `.git` that holds the indexes of duse's own.
const OWN_INDEXES: &str = "duse-indexes";

const ADD_ANY: [&str; 4] = ["-c", "core.sparseCheckout=false", "add", "--force"];

/// One worktree. Paths are relative to its root, and a tree may be named by a commit.
#[derive(Clone, Debug)]
pub struct Repository {
    pub root: PathBuf,
    /// This worktree's own part of `.git`.
    pub git_dir: PathBuf,
    pub git: Git,
    answers: Answers,
    /// Whether git knows who the user is.
    has_identity: OnceLock<bool>,
}

impl Repository {
    pub fn containing(folder: &Path) -> Result<Self> {
        let found = Git::at(folder).run(&["rev-parse", "--show-toplevel", "--absolute-git-dir"]);
        let found = found.map_err(|cause| {
            let is_none = cause.to_string().contains("not a git repository");
            problem(
                format!("cannot use {} as a git repository: {cause:#}", shown(folder)),
                if is_none {
                    "run `git init`, and commit the trainer"
                } else {
                    "see that `git status` works there"
                },
            )
        })?;
        let (root, git_dir) = found.split_once('\n').context("git named no work tree")?;
        Ok(Self {
            root: root.into(),
            git_dir: git_dir.into(),
            git: Git::at(Path::new(root)),
            answers: Answers::default(),
            has_identity: OnceLock::new(),
        })
    }

    /// The same objects with other files, and with duse's indexes in `git_dir`.
    pub fn seen_at(&self, root: PathBuf, git_dir: PathBuf, git: Git) -> Self {
        Self { root, git_dir, git, ..self.clone() }
    }

    pub fn head(&self) -> Result<String> {
        self.git
            .run(&["rev-parse", "--verify", "HEAD"])
            .map_err(|_| problem("the repository has no commit yet", "commit the trainer first"))
    }

    /// The current branch, or none when HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        self.git.run(&["symbolic-ref", "--quiet", "HEAD"]).ok()
    }

    /// The current branch as people write it.
    pub fn branch_name(&self) -> Option<String> {
        self.branch().map(|branch| short_name(&branch).to_owned())
    }

    /// Whether any worktree has this branch checked out.
    pub fn is_checked_out(&self, branch: &str) -> Result<bool> {
        let worktrees = self.git.run(&["worktree", "list", "--porcelain"])?;
        Ok(worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(branch)))
    }

    pub fn tree_of(&self, commit: &str) -> Result<String> {
        let arguments = ["rev-parse", "--verify", &format!("{commit}^{{tree}}")];
        Ok(str::from_utf8(&self.answers.ask(&self.git, &arguments, &[commit])?)?.trim().to_owned())
    }

    /// A commit's parent, unless it has none or several.
    pub fn parent_of(&self, commit: &str) -> Option<String> {
        let parents = self.git.run(&["rev-parse", &format!("{commit}^@")]).ok()?;
        Some(parents).filter(|parents| parents.lines().count() == 1)
    }

    /// The size of each file in a tree.
    pub fn files_of(&self, tree: &str) -> Result<HashMap<String, u64>> {
        let entry = |line: &str| {
            let (facts, path) = line.split_once('\t')?;
            Some((path.to_owned(), facts.rsplit(' ').next()?.parse().unwrap_or(0)))
        };
        let listing =
            self.answers.ask(&self.git, &["ls-tree", "-r", "-z", "--long", tree], &[tree])?;
        Ok(String::from_utf8_lossy(&listing).split('\0').filter_map(entry).collect())
    }

    pub fn is_ancestor_of_head(&self, commit: &str) -> bool {
        self.git.run(&["merge-base", "--is-ancestor", commit, "HEAD"]).is_ok()
    }

    pub fn ensure_not_merging(&self) -> Result<()> {
        ensure!(
            !self.is_merging(),
            problem(
                "a merge or rebase is under way",
                "commit or abort it first; `git reset` ends a squash merge"
            )
        );
        Ok(())
    }

    fn is_merging(&self) -> bool {
        let unfinished =
            ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
        let is_squashing = || {
            self.git_dir.join("SQUASH_MSG").exists()
                && self.staged().is_ok_and(|paths| !paths.is_empty())
        };
        unfinished.iter().any(|name| self.git_dir.join(name).exists())
            || is_squashing()
            || self.git.run(&["ls-files", "--unmerged"]).is_ok_and(|paths| !paths.is_empty())
    }

    /// The paths at which the index differs from HEAD.
    pub fn staged(&self) -> Result<Vec<String>> {
        self.staged_against("HEAD")
    }

    pub fn staged_against(&self, tree: &str) -> Result<Vec<String>> {
        self.git.paths(&["diff-index", "--cached", "--name-only", "-z", tree, "--"])
    }

    /// The tracked files of submodules that have uncommitted changes.
    pub fn changed_in_submodules(&self) -> Result<Vec<String>> {
        if !self.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let mut changed = Vec::new();
        for entry in self.git.paths(&["ls-files", "-z", "--stage"])? {
            let folder =
                entry.strip_prefix("160000 ").and_then(|rest| Some(rest.split_once('\t')?.1));
            if let Some(folder) = folder.filter(|own| self.root.join(own).join(".git").exists()) {
                let inside = Git::at(&self.root.join(folder)).paths(&[
                    "diff",
                    "--name-only",
                    "-z",
                    "HEAD",
                    "--",
                ])?;
                changed.extend(inside.iter().map(|path| format!("{folder}/{path}")));
            }
        }
        Ok(changed)
    }

    pub fn untracked(&self) -> Result<Vec<String>> {
        let paths = self.git.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        // A path that ends in a slash is another repository.
        Ok(paths.into_iter().filter(|path| !path.ends_with('/')).collect())
    }

    /// The files that git was told not to look at, so that it could neither commit nor undo an edit.
    pub fn unwatched(&self) -> Result<Vec<String>> {
        let listing = self.git.paths(&["ls-files", "-z", "-v"])?;
        let marked = listing
            .iter()
            .filter(|line| line.starts_with(|tag: char| tag == 'S' || tag.is_lowercase()));
        Ok(marked
            .map(|line| line[2..].to_owned())
            .filter(|path| self.root.join(path).is_file())
            .collect())
    }

    /// Removes the indexes that a killed duse has left. It needs the worktree's lock.
    pub fn clear_own_indexes(&self) {
        let _ = fs::remove_dir_all(self.git_dir.join(OWN_INDEXES));
    }

    /// Git with an index of duse's own, which starts as a copy of the user's or empty. It needs the
    /// worktree's lock.
    fn own_index(&self, copied: bool) -> Result<OwnIndex> {
        let parent = self.git_dir.join(OWN_INDEXES);
        let folder = fs::create_dir_all(&parent)
            .and_then(|()| TempDir::new_in(&parent))
            .with_context(|| format!("cannot write in {}", shown(&parent)))?;
        let (theirs, own) = (self.git_dir.join("index"), folder.path().join("index"));
        if copied && let Ok(written) = fs::metadata(&theirs).and_then(|index| index.modified()) {
            // Git goes by the index's age to notice a file that changed within the same second.
            fs::copy(&theirs, &own)
                .and_then(|_| fs::File::options().write(true).open(&own)?.set_modified(written))
                .with_context(|| format!("cannot write {}", shown(&own)))?;
        }
        Ok(OwnIndex { git: self.git.with("GIT_INDEX_FILE", own), _folder: folder })
    }

    /// The tree of the tracked and staged files as they are now, with `also` and without `except`.
    pub fn snapshot(&self, also: &[String], except: &[String]) -> Result<String> {
        let git = self.own_index(true)?;
        let excluded: Vec<String> =
            except.iter().map(|path| format!(":(exclude,literal){path}")).collect();
        git.feed(
            &["add", "--update", FROM_STDIN[0], FROM_STDIN[1]],
            joined([":/".to_owned()].iter().chain(&excluded), "").as_bytes(),
        )?;
        let present: Vec<&String> =
            also.iter().filter(|path| fs::symlink_metadata(self.root.join(path)).is_ok()).collect();
        on_paths(&git, &ADD_ANY, present)?;
        git.run(&["write-tree"])
    }

    /// For each file that differs, `:MODE MODE OBJECT OBJECT STATUS` and its path, each ended by NUL.
    fn differences(&self, from: &str, to: &str) -> Result<Arc<[u8]>> {
        if from == to {
            return Ok(Arc::default());
        }
        self.answers.ask(
            &self.git,
            &["diff-tree", "-r", "-z", "--no-renames", from, to],
            &[from, to],
        )
    }

    pub fn changed(&self, from: &str, to: &str) -> Result<Vec<String>> {
        // The answer is the same both ways round, so one that is held serves for both.
        let differences = self.differences(from.min(to), from.max(to))?;
        let fields = str::from_utf8(&differences)
            .map_err(|_| problem("a changed file has a name that is not UTF-8", "rename it"))?;
        Ok(fields.split('\0').skip(1).step_by(2).map(str::to_owned).collect())
    }

    /// The tree `target`, with `paths` as they are in `source`.
    pub fn overlay(&self, target: &str, source: &str, paths: &[String]) -> Result<String> {
        if paths.is_empty() {
            return self.tree_of(target);
        }
        let wanted: HashSet<&Path> = paths.iter().map(Path::new).collect();
        let differences = self.differences(target, source)?;
        // The second mode and the second object are the source's.
        let fields = Vec::from_iter(differences.split(|&byte| byte == 0));
        let (mut entries, mut takes_all) = (Vec::new(), true);
        for [facts, path] in fields.as_chunks().0 {
            let is_wanted =
                Path::new(OsStr::from_bytes(path)).ancestors().any(|own| wanted.contains(own));
            takes_all &= is_wanted;
            if is_wanted
                && let [_, mode, _, object, _] =
                    Vec::from_iter(facts.split(|&byte| byte == b' '))[..]
            {
                entries.extend([mode, b" ", object, b"\t", path, b"\0"].concat());
            }
        }
        if takes_all {
            return self.tree_of(source);
        }
        let git = self.own_index(false)?;
        git.run(&["read-tree", target])?;
        git.feed(&["update-index", "-z", "--index-info"], &entries)?;
        git.run(&["write-tree"])
    }

    /// A file as a tree has it.
    pub fn content(&self, tree: &str, path: &str) -> Result<Vec<u8>> {
        self.git.feed(&["cat-file", "blob", &format!("{tree}:{path}")], b"")
    }

    /// Each file as each tree has it, tree by tree. One that git does not have is empty.
    pub fn contents(&self, trees: &[&str], paths: &[String]) -> Result<Vec<Vec<u8>>> {
        let names =
            trees.iter().flat_map(|tree| paths.iter().map(move |path| format!("{tree}:{path}\n")));
        let output = self
            .git
            .feed(&["cat-file", "--batch=%(objectsize)"], String::from_iter(names).as_bytes())?;
        let (mut rest, mut contents) = (&output[..], Vec::new());
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let size: Option<usize> = String::from_utf8_lossy(&rest[..end]).parse().ok();
            let (content, next) = (rest[end + 1..].split_at_checked(size.map_or(0, |own| own + 1)))
                .context("git's answer ends early")?;
            contents.push(content[..size.unwrap_or(0)].to_owned());
            rest = next;
        }
        ensure!(contents.len() == trees.len() * paths.len(), "a file's name has a line break");
        Ok(contents)
    }

    /// The tree with one file's content changed.
    pub fn rewritten(
        &self,
        tree: &str,
        path: &str,
        change: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Result<String> {
        let entry = self.git.run(&["--literal-pathspecs", "ls-tree", tree, "--", path])?;
        let mode = entry.split(' ').next().unwrap_or_default();
        let content = change(&self.content(tree, path)?);
        let blob = String::from_utf8(self.git.feed(&["hash-object", "-w", "--stdin"], &content)?)?;
        let git = self.own_index(false)?;
        git.run(&["read-tree", tree])?;
        git.run(&["update-index", "--cacheinfo", mode, blob.trim(), path])?;
        git.run(&["write-tree"])
    }

    pub fn patch(&self, from: &str, to: &str) -> Result<Vec<u8>> {
        let arguments = ["diff-tree", "-r", "--patch", "--binary", "--no-renames", from, to];
        Ok(self.answers.ask(&self.git, &arguments, &[from, to])?.to_vec())
    }

    pub fn patched(&self, tree: &str, patch: &[u8]) -> Result<String> {
        let git = self.own_index(false)?;
        git.run(&["read-tree", tree])?;
        // Before 2.32, git cannot merge into an index alone.
        let apply = |more: &[&str]| {
            git.feed(&[&["apply", "--cached", "--whitespace=nowarn"], more].concat(), patch)
        };
        if apply(&[]).is_err() {
            // To merge a file that the patch creates, git compares it with the one on disk.
            git.run(&["update-index", "-q", "--ignore-missing", "--refresh"])?;
            apply(&["--3way"])?;
        }
        git.run(&["write-tree"])
    }

    /// The tree that a patch turns into this one.
    pub fn unpatched(&self, tree: &str, patch: &[u8]) -> Result<String> {
        let git = self.own_index(false)?;
        git.run(&["read-tree", tree])?;
        git.feed(&["apply", "--cached", "--whitespace=nowarn", "--reverse"], patch)?;
        git.run(&["write-tree"])
    }

    /// The files that a patch changes.
    pub fn paths_of(&self, patch: &[u8]) -> Result<Vec<String>> {
        let listing = String::from_utf8(self.git.feed(&["apply", "--numstat", "-z"], patch)?)?;
        let path = |entry: &str| Some(entry.splitn(3, '\t').nth(2)?.to_owned());
        Ok(listing.split('\0').filter_map(path).collect())
    }

    /// Makes a commit on top of `parent`, and moves no branch.
    pub fn commit(&self, tree: &str, parent: &str, message: &str) -> Result<String> {
        let knows = |who| self.git.run(&["var", who]).is_ok();
        let has_identity = *self
            .has_identity
            .get_or_init(|| knows("GIT_COMMITTER_IDENT") && knows("GIT_AUTHOR_IDENT"));
        let git = if has_identity { self.git.clone() } else { self.git.as_duse() };
        let commit = git.feed(
            &["commit-tree", "--no-gpg-sign", "-p", parent, &format!("{tree}^{{tree}}")],
            message.replace('\0', "").as_bytes(),
        )?;
        Ok(String::from_utf8(commit)?.trim().to_owned())
    }

    /// Moves the current branch, or a detached HEAD, from `parent` on to its child `commit`. The
    /// files stay. The index goes first, so that a repeat after a kill finds the work unfinished.
    pub fn advance(&self, branch: Option<&str>, parent: &str, commit: &str) -> Result<()> {
        self.reset_index(commit, &self.changed(parent, commit)?)?;
        self.move_branch(branch.unwrap_or("HEAD"), parent, commit)
    }

    /// Moves a branch, and fails if it is not at `from`.
    pub fn move_branch(&self, branch: &str, from: &str, to: &str) -> Result<()> {
        self.git.run(&["update-ref", "--no-deref", "-m", "duse", branch, to, from]).map(drop)
    }

    /// Makes the user's index have `paths` as a commit has them.
    pub fn reset_index(&self, commit: &str, paths: &[String]) -> Result<()> {
        on_paths(&self.git, &["reset", "--quiet", commit], paths)
    }

    pub fn stage(&self, paths: &[String]) -> Result<()> {
        on_paths(&self.git, &ADD_ANY, paths)
    }

    /// Python takes a module for unchanged if it has the size and the second that its bytecode names,
    /// as two values of a knob may.
    fn remove_bytecode(&self, paths: &[String]) {
        for file in paths.iter().filter(|path| path.ends_with(".py")).map(|own| self.root.join(own))
        {
            let cached = fs::read_dir(file.with_file_name(BYTECODE)).into_iter().flatten();
            for entry in cached.flatten().map(|entry| entry.path()) {
                let module = entry.with_extension("").with_extension("py");
                if module.file_name() == file.file_name() {
                    let _ = fs::remove_file(entry);
                }
            }
        }
    }

    /// Overwrites or deletes files, which are as in the tree `now`, to make them as in `wanted`.
    pub fn check_out(&self, now: &str, wanted: &str) -> Result<()> {
        // The copy spares git from reading every file. Work inside a submodule is saved nowhere, so it stays.
        let (git, paths) = (self.own_index(true)?, self.changed(now, wanted)?);
        // What the user staged for these may no longer say how the files stand.
        git.feed(
            &["update-index", "--force-remove", "-z", "--stdin"],
            joined(&paths, "").as_bytes(),
        )?;
        git.run(&["read-tree", "--reset", "-i", "--no-recurse-submodules", now])?;
        git.run(&["update-index", "-q", "--ignore-submodules", "--ignore-missing", "--refresh"])?;
        self.remove_bytecode(&paths);
        git.run(&[
            "read-tree",
            "-m",
            "-u",
            "--no-recurse-submodules",
            "--no-sparse-checkout",
            now,
            wanted,
        ])
        .map(drop)
    }
}

/// A branch's name without `refs/heads/`.
pub fn short_name(branch: &str) -> &str {
    branch.trim_start_matches("refs/heads/")
}

/// Git with an index that no other thread uses. The file is removed when this is dropped.
struct OwnIndex {
    git: Git,
    _folder: TempDir,
}

impl Deref for OwnIndex {
    type Target = Git;

    fn deref(&self) -> &Git {
        &self.git
    }
}

/// Runs a git command on some paths. It does nothing for no paths, which git would take to mean all
/// of them.
fn on_paths<'a>(
    git: &Git,
    arguments: &[&str],
    paths: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let pathspecs = joined(paths, ":(literal)");
    if !pathspecs.is_empty() {
        git.feed(&[arguments, &FROM_STDIN, &["--"]].concat(), pathspecs.as_bytes())?;
    }
    Ok(())
}

fn joined<'a>(paths: impl IntoIterator<Item = &'a String>, magic: &str) -> String {
    paths.into_iter().map(|path| format!("{magic}{path}\0")).collect()
}
