//! A device's checkout: a linked worktree in the user's `.git`, which every node of a cluster sees.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::evidence::Evidence;
use super::mirror::{self, Mirror, Plan, Share};
use super::python::PythonHook;
use super::redirect::Redirect;
use super::sharing::{LEVELS_ABOVE, Sharing};
use super::tracked::{self, Tracked};
use crate::memory::{Location, Store, settings};
use crate::night::checkout::file_kind::{FileKind, is_data_folder, is_document, is_packaging};
use crate::night::checkout::{Checkout, PROGRAM, StateFile};
use crate::os::files::{read_bytes_if_present, shown};
use crate::os::git;
use crate::os::process::keeper;
use crate::os::secrets::is_dotenv;
use crate::record::event::Events;
use crate::support::sync::lock;

/// The folder in `.git` that holds the checkouts.
const FOLDER: &str = "duse-devices";
const MANIFESTS: [&str; 4] = ["uv.toml", "Cargo.toml", "rust-toolchain.toml", "package.json"];

/// A linked worktree that sees the user's data and environment. It is removed when it is dropped.
pub struct DeviceCheckout {
    pub checkout: Checkout,
    /// Whether a run here has been watched for reading the user's code.
    pub was_watched: AtomicBool,
    pub(super) user: Checkout,
    pub(super) redirect: Redirect,
    python: PythonHook,
    files: Mutex<Files>,
    slot: Slot,
}

/// The files that git does not bring into the checkout.
struct Files {
    sharing: Sharing,
    mirror: Mirror,
    plan: Plan,
    /// The tracked files that are marked `skip-worktree` in the checkout.
    unwatched: Vec<PathBuf>,
}

/// The folder of one checkout, which is removed when this is dropped.
struct Slot {
    git_dir: PathBuf,
    /// Its path in `git_dir`.
    path: String,
}

impl Slot {
    fn folder(&self) -> PathBuf {
        self.git_dir.join(&self.path)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        remove(&self.git_dir, &self.path);
    }
}

/// Removes the checkouts that a killed duse has left. It needs the worktree's lock.
pub fn remove_leftovers(user: &Checkout) {
    remove(&user.repository.git_dir, FOLDER);
}

/// Removes a folder of `git_dir`, and git's entries for the worktrees in it. `git worktree prune`
/// would also forget the user's own worktrees on a disk that is not mounted.
fn remove(git_dir: &Path, path: &str) {
    let common = fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
    let worktrees = git_dir.join(common.trim()).join("worktrees");
    // The repository may have been moved since, so only the path's end counts.
    let part = format!("/{}/{path}/", git_dir.file_name().unwrap_or_default().display());
    for entry in fs::read_dir(&worktrees).into_iter().flatten().flatten() {
        let target = fs::read_to_string(entry.path().join("gitdir")).unwrap_or_default();
        if target.contains(&part) || target.starts_with(&format!("../../{path}/")) {
            let _ = mirror::remove(&entry.path());
        }
    }
    let _ = mirror::remove(&git_dir.join(path));
    let _ = fs::remove_dir(git_dir.join(FOLDER));
}

impl DeviceCheckout {
    pub(super) fn create(user: &Checkout, slot: usize) -> Result<Self> {
        let (user, git_dir) = (Checkout::open(&user.location)?, &user.repository.git_dir);
        let slot = Slot { git_dir: git_dir.clone(), path: format!("{FOLDER}/{slot}") };
        remove(git_dir, &slot.path);
        // The folders above the checkout have the names of those above the user's.
        let names = Vec::from_iter(user.root().iter().skip(1));
        let top = slot.folder().join("files");
        let root = top.join(PathBuf::from_iter(&names[names.len().saturating_sub(LEVELS_ABOVE)..]));
        let (head, path) = (user.repository.head()?, root.to_string_lossy());
        let add =
            ["worktree", "add", "--quiet", "--force", "--detach", "--no-checkout", &path, &head];
        user.repository.git.run(&add)?;

        let work_folder = PathBuf::from_iter(root.join(user.prefix()).components());
        fs::create_dir_all(&work_folder)
            .with_context(|| format!("cannot create {}", shown(&work_folder)))?;
        let mut checkout = Checkout::open(&Location { work_folder, ..user.location.clone() })?;
        checkout.own_paths.clone_from(&user.own_paths);
        // Whatever a trainer does to the file `.git`, no reset reaches another worktree.
        let repository = &mut checkout.repository;
        repository.git =
            repository.git.with("GIT_DIR", &repository.git_dir).with("GIT_WORK_TREE", &root);

        let memory = Store::new(user.location.clone(), Events::default()).read()?;
        let (tracked, others) =
            (Tracked::of(&user.repository)?, tracked::others(&user.repository)?);
        let files = Files {
            sharing: Sharing::new(Evidence::gather(&memory, user.root(), &tracked, &others)),
            mirror: Mirror::new(&top, &root),
            plan: Plan::new(),
            unwatched: Vec::new(),
        };
        let own = Self {
            checkout,
            was_watched: AtomicBool::new(false),
            redirect: Redirect::new(&user, &root),
            python: PythonHook::install(slot.folder().join("python"), user.root(), &root)?,
            user,
            files: Mutex::new(files),
            slot,
        };
        own.reset(&head)?;
        Ok(own)
    }

    /// Makes the tracked files those of a commit, and the others those that the user has now. Of what
    /// an earlier run has left, only builds and caches stay.
    pub fn reset(&self, commit: &str) -> Result<()> {
        let (files, user, root) = (&mut *lock(&self.files), &self.user, self.checkout.root());
        let repository = &self.checkout.repository;
        self.mark("--no-skip-worktree", &std::mem::take(&mut files.unwatched))?;
        repository.git.run(&[
            "reset",
            "--quiet",
            "--hard",
            "--no-recurse-submodules",
            commit,
            "--",
        ])?;
        let (own, theirs) = (Tracked::of(repository)?, Tracked::of(&user.repository)?);

        let mut others = tracked::others(&user.repository)?;
        others.extend(theirs.submodules.into_iter().filter(|path| own.folders.contains(path)));
        let mut plan = files.sharing.plan(user, &others, root, &own);
        let prefix = user.prefix();
        plan.extend(prefix.ancestors().map(|folder| (root.join(folder), Share::Folder)));

        // The user's version of these counts, whatever the commit has.
        let is_in_both =
            |path: &PathBuf| own.files.contains(path) && user.root().join(path).is_file();
        let unwatched = Vec::from_iter(theirs.unwatched.into_iter().filter(is_in_both));
        let dotenvs = theirs.files.into_iter().filter(|path| is_dotenv(&path.to_string_lossy()));
        let settings = [settings::FILE, PROGRAM].map(|name| prefix.join(name));
        for path in dotenvs.filter(is_in_both).chain(settings).chain(unwatched.iter().cloned()) {
            plan.insert(root.join(&path), Share::Copy(user.root().join(path)));
        }
        files.mirror.apply(&plan, &own)?;
        self.mark("--skip-worktree", &unwatched)?;
        (files.plan, files.unwatched) = (plan, unwatched);

        if let Some(outputs) = read_bytes_if_present(&user.state.path(StateFile::Outputs))? {
            self.checkout.state.write_bytes(StateFile::Outputs, &outputs)?;
        }
        self.python.forget_reads();
        Ok(())
    }

    fn mark(&self, flag: &str, paths: &[PathBuf]) -> Result<()> {
        let listed = paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"]);
        if !paths.is_empty() {
            let arguments = ["update-index", flag, "-z", "--stdin"];
            self.checkout.repository.git.feed(&arguments, &Vec::from_iter(listed).concat())?;
        }
        Ok(())
    }

    /// A shell command whose paths, variables and Python all lead to this checkout.
    pub(super) fn shell(&self, script: &str) -> Command {
        let mut command = keeper::shell(&self.redirect.text(script), None);
        let mut python_path = self.python.folder.display().to_string();
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
            let redirected = self.redirect.variable(name, value);
            if name == "PYTHONPATH" && !value.is_empty() {
                python_path = format!("{python_path}:{redirected}");
            } else if redirected != value {
                command.env(name, redirected);
            }
        }
        git::clear_variables(&mut command);
        command.env("PYTHONPATH", python_path).env("PWD", &self.checkout.work_folder);
        // uv would install this checkout into the environment that all of them share.
        let mut folders =
            self.user.work_folder.ancestors().take(self.user.prefix().iter().count() + 1);
        if folders.any(|folder| folder.join(".venv").exists())
            || std::env::var_os("UV_PROJECT_ENVIRONMENT").is_some()
        {
            command.env("UV_NO_SYNC", "1");
        }
        let memory = &self.user.location.folder;
        if Location::near(&self.checkout.work_folder).folder != *memory
            || std::env::var_os("DUSE_DIR").is_some()
        {
            command.env("DUSE_DIR", memory);
        }
        command
    }

    /// The user's tracked code that Python has read from the user's folder since the last reset.
    pub fn foreign_code(&self) -> Vec<String> {
        let reads = self.python.foreign_reads();
        let mut code = if reads.is_empty() { Vec::new() } else { self.users_code() };
        code.retain(|path| reads.contains(Path::new(path)));
        code
    }

    /// The tracked files in the user's folder that an edit would change.
    pub fn users_code(&self) -> Vec<String> {
        let tracked = Tracked::of(&self.user.repository).unwrap_or_default();
        let paths = tracked.files.iter().filter(|path| !tracked.unwatched.contains(path));
        let mut paths = self.user.editable(paths.map(|path| path.display().to_string()).collect());
        let is_script = |path: &str| {
            let mode = self.user.root().join(path).metadata().map_or(0, |file| file.mode());
            mode & 0o111 != 0 && Path::new(path).extension().is_none()
        };
        paths.retain(|path| is_code(path) || is_script(path));
        paths
    }

    /// Stops sharing the files that have been written through a link since `began`, from the next
    /// reset on. Says whether there were any.
    pub fn unshare_written(&self, began: SystemTime) -> bool {
        let Files { sharing, plan, .. } = &mut *lock(&self.files);
        sharing.learn_writes(plan, self.checkout.root(), began)
    }

    /// The user's files that the checkout lacks because they were taken for the trainer's outputs.
    pub fn left_out(&self) -> Vec<String> {
        lock(&self.files).sharing.left_out.iter().map(|path| shown(path)).collect()
    }

    /// A file for the log of a run here, which is no experiment.
    pub fn scratch_log(&self) -> PathBuf {
        self.slot.folder().join("run.log")
    }

    /// Whether the trainer writes one of the user's paths, or below it.
    pub(super) fn is_written(&self, path: &str) -> bool {
        lock(&self.files).sharing.is_written(&self.user.root().join(path))
    }

    /// The untracked files that the checkout has copies of, from its root.
    pub(super) fn copies(&self) -> Vec<String> {
        let files = lock(&self.files);
        let copies = files.plan.iter().filter(|(_, share)| matches!(share, Share::Copy(_)));
        let paths = copies.filter_map(|(path, _)| path.strip_prefix(self.checkout.root()).ok());
        paths.map(|path| path.display().to_string()).collect()
    }
}

/// Whether a tracked file is named as a program or as settings, or is plain text that is not named
/// as data. Hidden settings and those of a package are none: tools such as uv and cargo look for them in
/// every folder above their own, and the user's is one of those.
fn is_code(path: &str) -> bool {
    let (kind, file) = (FileKind::of(path), Path::new(path));
    let is_plain = file.extension().is_none_or(|own| own == "txt" || own == "json" || own == "awk");
    let is_text =
        kind == FileKind::Other && is_plain && !is_data_folder(path) && !is_document(path);
    let is_hidden = kind != FileKind::Program && path.split('/').any(|name| name.starts_with('.'));
    let is_searched_for = is_packaging(path) || MANIFESTS.iter().any(|name| file.ends_with(name));
    (kind.is_source() || is_text) && !is_hidden && !is_searched_for
}
