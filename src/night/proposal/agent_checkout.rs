//! The checkout that an agent edits. It lies in a scratch folder, and has a repository of its own,
//! so that nothing that the agent does to its files or with git reaches the user's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::context_files;
use crate::night::checkout::{Checkout, Edit, Repository, StateFile, WorktreeState};
use crate::os::files::shown;
use crate::os::git::Git;
use crate::os::lock::Lock;
use crate::os::scratch::Scratch;

/// The most bytes of a tracked file that is checked out. A larger one is data.
const LARGEST_CHECKED_OUT: u64 = 16 << 20;

pub struct AgentCheckout {
    /// The agent's files as the user's repository sees them, with its filters and ignore rules.
    view: Repository,
    /// The counterpart of the user's work folder.
    pub folder: PathBuf,
    scratch: Scratch,
}

/// The checkout as a turn found it.
pub struct Prepared {
    head: String,
    /// The files that were too large to check out.
    absent: Vec<String>,
    copies: BTreeMap<String, ContextCopy>,
    /// Keeps a `duse try` of the agent's from running there.
    _lock: Lock,
}

/// A file of the user's that the agent gets to read.
struct ContextCopy {
    content: Vec<u8>,
    is_tracked: bool,
}

/// What an agent has changed.
pub struct AgentChanges {
    pub edit: Edit,
    /// The copies and duse's own files that it changed, with what they hold now.
    pub outside: BTreeMap<String, Vec<u8>>,
    /// What it wrote that git ignores.
    pub ignored: Vec<String>,
}

impl AgentCheckout {
    pub fn new(checkout: &Checkout) -> Result<Self> {
        let scratch = Scratch::new()?;
        let (top, name) = (scratch.path().canonicalize()?, checkout.root().file_name());
        let root = top.join("checkout").join(name.unwrap_or("work".as_ref()));
        let git = Git::at(&root)
            .with("GIT_DIR", &checkout.repository.git_dir)
            .with("GIT_WORK_TREE", &root)
            .with("GIT_INDEX_FILE", top.join("index"))
            .with("GIT_LFS_SKIP_SMUDGE", "1");
        let folder = root.join(checkout.prefix()).components().collect();
        Ok(Self { view: checkout.repository.seen_at(root, top, git), folder, scratch })
    }

    /// Makes the files those of a commit, with the user's current instructions and notes. The
    /// `placed` files may hold another edit in the user's folder, and are not copied.
    pub fn prepare(&self, checkout: &Checkout, head: &str, placed: &[&String]) -> Result<Prepared> {
        let (view, user) = (&self.view, &checkout.repository);
        let mut sizes = user.files_of(head)?;
        let absent = sizes.extract_if(|_, size| *size > LARGEST_CHECKED_OUT).map(|(path, _)| path);
        let absent = Vec::from_iter(absent);
        let tree = user.overlay(head, &user.git.run(&["mktree"])?, &absent)?;
        let _ = fs::remove_dir_all(view.root.join(".git"));
        fs::create_dir_all(&view.root)?;
        let check_out = || {
            view.git.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", &tree])?;
            view.git.run(&["clean", "-ffdxq"])
        };
        check_out().or_else(|cause| self.scratch.ensure_room().and(Err(cause)))?;
        let lock = self.add_repository(user, head)?;

        let mut copies = BTreeMap::new();
        for (path, content) in context_files::read(checkout, placed)? {
            let file = view.root.join(&path);
            // A tracked link on the way may lead out of the checkout.
            if file.ancestors().take_while(|own| *own != view.root).any(Path::is_symlink)
                || file.is_dir()
            {
                continue;
            }
            let write = || {
                fs::create_dir_all(file.parent().unwrap_or(&view.root))?;
                fs::write(&file, &content)?;
                fs::set_permissions(&file, fs::metadata(checkout.root().join(&path))?.permissions())
            };
            if write().is_ok() {
                copies.insert(
                    path.clone(),
                    ContextCopy { content, is_tracked: sizes.contains_key(&path) },
                );
            }
        }
        fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", shown(&self.folder)))?;
        Ok(Prepared { head: head.to_owned(), absent, copies, _lock: lock })
    }

    /// Gives the checkout a repository that borrows the user's history, and cannot push to it.
    fn add_repository(&self, user: &Repository, head: &str) -> Result<Lock> {
        let (clone, git_dir) = (self.scratch.folder()?, self.view.root.join(".git"));
        let arguments =
            ["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--origin=user"];
        Git::at(clone.path())
            .run(&[&arguments[..], &[&user.root.to_string_lossy(), "."]].concat())?;
        fs::rename(clone.path().join(".git"), &git_dir)?;
        let git = Git::at(&self.view.root);
        git.run(&["config", "--remove-section", "remote.user"])?;
        git.run(&["update-ref", "HEAD", head])?;
        git.run(&["read-tree", head])?;
        Lock::acquire(&WorktreeState::within(&git_dir).path(StateFile::Lock), Duration::ZERO)
    }

    /// What differs from the start of the turn.
    pub fn changes(&self, checkout: &Checkout, start: &Prepared) -> Result<AgentChanges> {
        let (view, mut outside) = (&self.view, BTreeMap::new());
        let mut changed_copies = Vec::new();
        for (path, copy) in &start.copies {
            let file = view.root.join(path);
            let now = fs::read(&file).ok();
            // A `git clean` or `git reset --hard` of the agent's only takes the copy away.
            match now.filter(|now| *now != copy.content) {
                Some(now) if !copy.is_tracked => _ = outside.insert(path.clone(), now),
                Some(now) => changed_copies.push((path, now)),
                None => {}
            }
        }
        let mut new_files = view.untracked()?;
        new_files.retain(|path| !start.copies.contains_key(path));
        let now = view.snapshot(&new_files, &[])?;
        let mut paths = view.changed(&start.head, &now)?;
        let changed_copies = changed_copies.into_iter().filter(|(path, _)| paths.contains(path));
        outside.extend(changed_copies.map(|(path, now)| (path.clone(), now)));
        paths.retain(|path| !start.copies.contains_key(path) && !start.absent.contains(path));
        for path in paths.extract_if(.., |path| checkout.is_own(path)) {
            outside.insert(path.clone(), fs::read(view.root.join(path)).unwrap_or_default());
        }
        let mut ignored = view.git.paths(&[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ])?;
        let is_cache = |path: &String| path.ends_with('/') && path.contains("cache");
        let has_copy =
            |path: &String| start.copies.keys().any(|copy| Path::new(copy).starts_with(path));
        ignored.retain(|path| !is_cache(path) && !has_copy(path));
        let edit = Edit::of_paths(&checkout.repository, &start.head, &now, paths)?;
        Ok(AgentChanges { edit, outside, ignored })
    }
}
