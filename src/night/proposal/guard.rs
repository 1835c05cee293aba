//! What an agent's turn must leave as it was, and that git cannot put back.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::memory::{EXPERIMENTS, Private};
use crate::night::NightContext;
use crate::night::checkout::{PROGRAM, protection};
use crate::os::files::{replace_file, shown};

/// The largest protected file that is copied. A change to a larger one ends the loop.
const LARGEST_COPY: u64 = 16 << 20;
const ALL_COPIES: u64 = 256 << 20;

/// Copies of the files that an agent's turn must not change.
pub struct Guard<'a> {
    cx: NightContext<'a>,
    copies: Vec<(PathBuf, Option<Vec<u8>>)>,
    /// Files and folders that were ignored. A changed `.gitignore` does not make them the agent's.
    ignored: Vec<String>,
}

impl<'a> Guard<'a> {
    pub fn before_turn(cx: NightContext<'a>, protected: &[String]) -> Result<Self> {
        cx.checkout.remember_untracked()?;
        let mut paths =
            vec![cx.store.location.settings_file.clone(), cx.checkout.work_folder.join(PROGRAM)];
        for entry in protected {
            paths.extend(
                protection::files_under(cx.checkout, entry, &["--others"])
                    .iter()
                    .map(|name| cx.checkout.work_folder.join(name)),
            );
        }
        let mut room = ALL_COPIES;
        paths.retain(|path| {
            let size = path.metadata().map_or(0, |file| file.len());
            let fits = size <= LARGEST_COPY.min(room);
            room -= if fits { size } else { 0 };
            fits
        });
        let listing =
            ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        Ok(Self {
            cx,
            copies: paths.into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect(),
            ignored: cx.checkout.repository.git.paths(&listing)?,
        })
    }

    pub fn new_files(&self) -> Result<Vec<String>> {
        let mut files = self.cx.checkout.new_untracked()?;
        files.retain(|file| {
            !self.ignored.iter().any(|ignored| Path::new(file).starts_with(ignored))
        });
        Ok(files)
    }

    /// Saves and reverts each change, and names the files.
    pub fn put_back(&self) -> Result<Vec<String>> {
        let store = self.cx.store;
        let mut changed = Vec::new();
        for (path, before) in &self.copies {
            let now = fs::read(path).ok();
            if now == *before {
                continue;
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(bytes) = now {
                store.save_dated(Private::Refused, &name, &bytes)?;
            }
            match before {
                Some(bytes) => replace_file(path, bytes)?,
                None => fs::remove_file(path)?,
            }
            changed.push(shown(path));
        }
        changed.extend(store.reject_hand_edit()?.then(|| EXPERIMENTS.to_owned()));
        Ok(changed)
    }
}
