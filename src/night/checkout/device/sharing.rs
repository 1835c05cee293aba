//! Decides which of the user's untracked files a checkout gets, and whether as links or as copies.
//! A link is for what is too large to copy and is not written. What the trainer writes is left out.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::evidence::{Age, Evidence};
use super::mirror::{Plan, Share};
use super::tracked::Tracked;
use crate::night::checkout::Checkout;
use crate::night::checkout::file_kind::{self, BYTECODE, FileKind};

/// The most bytes of a file that is copied as a rule, and of all such files.
const SMALL_FILE: u64 = 1 << 20;
const ALL_SMALL_FILES: u64 = 64 << 20;
/// The most bytes of a file that is copied because the trainer may write it.
const LARGEST_COPY: u64 = 1 << 30;
/// A folder with more entries is linked as a whole, unless the trainer writes in it.
const SMALL_FOLDER: usize = 500;
/// The most entries of a folder that are searched for written ones.
const MOST_SEARCHED: usize = 20_000;
/// The deepest folder that is entered, which ends a circle of links.
const DEEPEST: usize = 12;
/// How many folders above the repository a relative path can reach.
pub const LEVELS_ABOVE: usize = 3;

/// What a folder holds, at any depth.
#[derive(Clone, Copy)]
struct Survey {
    is_small: bool,
    is_written: bool,
}

pub struct Sharing {
    evidence: Evidence,
    surveys: HashMap<PathBuf, Survey>,
    /// The user's paths that the last plan left out as the trainer's outputs.
    pub left_out: Vec<PathBuf>,
}

/// One pass over the user's files.
struct Planner<'a> {
    sharing: &'a mut Sharing,
    user: &'a Checkout,
    root: &'a Path,
    tracked: &'a Tracked,
    plan: Plan,
    copied: u64,
}

impl Sharing {
    pub fn new(evidence: Evidence) -> Self {
        Self { evidence, surveys: HashMap::new(), left_out: Vec::new() }
    }

    /// The plan for the checkout at `root`, which has the files `tracked`. `others` are the paths
    /// that git does not bring there.
    pub fn plan(
        &mut self,
        user: &Checkout,
        others: &[PathBuf],
        root: &Path,
        tracked: &Tracked,
    ) -> Plan {
        self.left_out.clear();
        let mut planner =
            Planner { sharing: self, user, root, tracked, plan: Plan::new(), copied: 0 };
        for path in others {
            let above = Vec::from_iter(path.ancestors().skip(1));
            if above.iter().any(|folder| tracked.files.contains(*folder)) {
                continue;
            }
            // The checkout's commit may lack a folder that the user's has.
            planner.plan.extend(above.iter().map(|folder| (root.join(folder), Share::Folder)));
            planner.entry(&user.root().join(path), &root.join(path), 0);
        }
        planner.surroundings();
        planner.plan
    }

    /// Takes whatever has changed behind the plan's links since a run began for the trainer's own.
    /// Says whether there was any.
    pub fn learn_writes(&mut self, plan: &Plan, root: &Path, began: SystemTime) -> bool {
        let before = self.evidence.written.len();
        for (path, share) in plan {
            if let Share::Link(target) = share
                && (path.starts_with(root) || self.is_output_above(target))
                && !target.starts_with(root)
                && !is_environment(target)
            {
                let is_new = |found: &Metadata| found.modified().is_ok_and(|own| own >= began);
                let written = entries_below(target).filter(|(_, found)| is_new(found));
                self.evidence.written.extend(written.map(|(path, _)| path));
            }
        }
        self.surveys.clear();
        self.evidence.written.len() > before
    }

    /// Whether the trainer writes one of the user's files, or in one of the folders.
    pub fn is_written(&mut self, path: &Path) -> bool {
        self.survey(path).is_written
    }

    fn survey(&mut self, folder: &Path) -> Survey {
        let evidence = &self.evidence;
        *self.surveys.entry(folder.to_owned()).or_insert_with(|| {
            let is_environment = is_environment(folder);
            let most = if is_environment { SMALL_FOLDER + 1 } else { MOST_SEARCHED };
            let (mut count, mut is_written) = (0, false);
            for (path, found) in entries_below(folder).take(most) {
                count += 1;
                is_written |= !is_environment && evidence.age(&path, &found) == Age::DuringRun;
            }
            Survey { is_small: count <= SMALL_FOLDER, is_written }
        })
    }

    /// Whether a folder beside the repository is named as one for the trainer's outputs.
    fn is_output_above(&self, path: &Path) -> bool {
        self.evidence.names_above(path)
            && file_kind::is_output_folder(&name_of(path))
            && path.is_dir()
    }
}

impl Planner<'_> {
    /// Plans `own` as the counterpart of the user's `source`.
    fn entry(&mut self, source: &Path, own: &Path, depth: usize) {
        let inside = own.strip_prefix(self.root).ok();
        let is_taken = |path: &Path| {
            self.tracked.files.contains(path) || self.user.is_own(&path.to_string_lossy())
        };
        if inside.is_some_and(is_taken) || [".git", BYTECODE].contains(&&*name_of(source)) {
            return;
        }
        let has_tracked = inside.is_some_and(|path| self.tracked.folders.contains(path));
        let share = match source.metadata() {
            _ if has_tracked => source.is_dir().then_some(Share::Folder),
            _ if self.retargeted(source).is_some() => self.retargeted(source).map(Share::Link),
            Ok(found) if found.is_dir() => Some(self.folder(source, depth)),
            Ok(found) if found.is_file() => self.file(source, own, &found),
            _ => Some(Share::Link(source.to_owned())),
        };
        let Some(share) = share else { return self.sharing.left_out.push(source.to_owned()) };
        if share == Share::Folder {
            self.entries(source, own, depth, has_tracked);
        }
        self.plan.insert(own.to_owned(), share);
    }

    fn entries(&mut self, source: &Path, own: &Path, depth: usize, has_tracked: bool) {
        let name = name_of(source);
        if !has_tracked && self.is_built(source) {
            return self.sharing.left_out.push(source.to_owned());
        }
        // Among the outputs of earlier runs there may be an input, such as pretrained weights.
        let has_outputs = !has_tracked
            && file_kind::is_output_folder(&name)
            && self.sharing.survey(source).is_written;
        for entry in children(source) {
            if has_outputs && !self.sharing.evidence.names(&entry) {
                self.sharing.left_out.push(entry);
            } else {
                self.entry(&entry, &own.join(entry.file_name().unwrap_or_default()), depth + 1);
            }
        }
    }

    /// Whether the trainer builds in a folder, whose files then name the user's code.
    fn is_built(&self, folder: &Path) -> bool {
        self.sharing.evidence.builds && file_kind::is_build_folder(&name_of(folder))
    }

    fn folder(&mut self, source: &Path, depth: usize) -> Share {
        let Survey { is_small, is_written } = self.sharing.survey(source);
        // Git's patterns and searches treat a link as a file, so the highest folder is a real one.
        let is_shallow = || depth == 0 && children(source).len() <= SMALL_FOLDER;
        let is_own = is_written
            || self.is_built(source)
            || !source.is_symlink() && (is_small || !is_environment(source) && is_shallow());
        if is_own && depth < DEEPEST { Share::Folder } else { Share::Link(source.to_owned()) }
    }

    fn file(&mut self, source: &Path, own: &Path, found: &Metadata) -> Option<Share> {
        let (link, copy) = (Share::Link(source.to_owned()), Share::Copy(source.to_owned()));
        let path = own.strip_prefix(self.root).unwrap_or(Path::new(own.file_name()?));
        let is_stored = path.ancestors().skip(1).map(name_of).any(|folder| {
            file_kind::is_data_folder(&folder) || file_kind::is_reused_folder(&folder)
        });
        let is_output = !is_stored && FileKind::of(&path.to_string_lossy()) == FileKind::Output;
        let (age, size) = (self.sharing.evidence.age(source, found), found.len());
        let is_among_outputs = || {
            let folder = source.parent().filter(|folder| *folder != self.user.root());
            folder.and_then(|own| self.sharing.surveys.get(own)).is_some_and(|own| own.is_written)
        };
        let is_named = !is_stored && !source.is_symlink() && self.sharing.evidence.names(source);
        match age {
            Age::DuringRun if is_output => None,
            Age::DuringRun if size <= LARGEST_COPY => Some(copy),
            Age::DuringRun => {
                (is_stored && !self.sharing.evidence.written.contains(source)).then_some(link)
            }
            // The user may have run the trainer since, and a link would lose what that run saved.
            Age::Unknown if is_output || is_named && size <= LARGEST_COPY => Some(copy),
            _ if is_output && is_among_outputs() && size <= LARGEST_COPY => Some(copy),
            // A program such as a venv's Python finds its own files through the link.
            _ if source.is_symlink() || size > SMALL_FILE || self.copied > ALL_SMALL_FILES => {
                Some(link)
            }
            _ => {
                self.copied += size;
                Some(copy)
            }
        }
    }

    /// Where a link has to lead in the checkout, if the user's leads into the user's folder.
    fn retargeted(&self, source: &Path) -> Option<PathBuf> {
        let target = source.is_symlink().then(|| source.canonicalize().ok())??;
        let inside = target.strip_prefix(self.user.root()).ok()?;
        let is_shared = inside.starts_with(".git") || self.user.is_own(&inside.to_string_lossy());
        (!is_shared).then(|| self.root.join(inside))
    }

    /// Plans what lies beside the repository, and what the code names further up.
    fn surroundings(&mut self) {
        let levels = self.user.root().ancestors().zip(self.root.ancestors()).take(LEVELS_ABOVE);
        for (level, (theirs, own)) in levels.enumerate() {
            let Some((above, own_above)) = theirs.parent().zip(own.parent()) else { return };
            let entries = children(above);
            let takes_all = level == 0 && entries.len() <= SMALL_FOLDER;
            for source in entries {
                let path = own_above.join(source.file_name().unwrap_or_default());
                let is_wanted = takes_all || self.sharing.evidence.names(&source);
                if path == own || !is_wanted || source.ends_with(".git") {
                    continue;
                } else if self.sharing.is_output_above(&source) && self.sharing.is_written(&source)
                {
                    self.entry(&source, &path, 0);
                } else {
                    let target = self.retargeted(&source).unwrap_or(source);
                    self.plan.insert(path, Share::Link(target));
                }
            }
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// A path and what lies below it, the highest entries first. Bytecode changes a folder at every
/// import, and says nothing of the trainer.
fn entries_below(top: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let walk = |depths: std::ops::RangeInclusive<usize>| {
        let walk = WalkDir::new(top).min_depth(*depths.start()).max_depth(*depths.end());
        walk.into_iter()
            .filter_entry(|own| own.file_name() != BYTECODE && own.file_name() != ".git")
    };
    let paths = walk(0..=1).chain(walk(2..=DEEPEST)).flatten().map(walkdir::DirEntry::into_path);
    let is_bytecode = |path: &PathBuf| path.iter().any(|part| part == BYTECODE);
    paths.take(MOST_SEARCHED).filter(move |path| !is_bytecode(path)).filter_map(|path| {
        let found = path.metadata().ok()?;
        (!found.is_dir() || !path.join(BYTECODE).exists()).then_some((path, found))
    })
}

/// Whether a folder holds installed packages.
fn is_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|name| folder.join(name).exists())
        || folder.ends_with("node_modules")
        || folder.ends_with(".pixi")
}
