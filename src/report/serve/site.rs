//! What the server shows. All clients share one reading of the memory and of the logs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::memory::{EXPERIMENTS, Memory, PRIVATE, RESCUE_POOL, Store};
use crate::report::html::{self, STATUS_PLACE};
use crate::report::status::{RunWatcher, Status};
use crate::report::summary::{MemorySummary, Scope};

/// How long one look at the files serves every client.
const FRESH_FOR: Duration = Duration::from_millis(500);

pub struct Site {
    store: Store,
    home: Scope,
    watcher: RunWatcher,
    last: Option<Look>,
}

struct Look {
    taken: Instant,
    /// It changes whenever the memory's files do.
    version: u64,
    memory: Memory,
    status: String,
    /// The pages of this version that were asked for, without the status.
    pages: HashMap<Scope, String>,
}

impl Site {
    pub fn new(store: Store, home: Scope) -> Self {
        Self { store, home, watcher: RunWatcher::default(), last: None }
    }

    pub fn status(&mut self) -> Result<String> {
        Ok(self.look()?.status.clone())
    }

    /// The whole page, or none for a night that has no record.
    pub fn page(&mut self, scope: Option<Scope>) -> Result<Option<String>> {
        let scope = scope.unwrap_or(self.home);
        let Look { memory, status, pages, .. } = self.look()?;
        let page = match pages.entry(scope) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let Ok(summary) = MemorySummary::within(memory, scope) else { return Ok(None) };
                place.insert(html::live_page(memory, &summary)?)
            }
        };
        Ok(Some(page.replacen(STATUS_PLACE, status, 1)))
    }

    fn look(&mut self) -> Result<&mut Look> {
        let look = match self.last.take() {
            Some(last) if last.taken.elapsed() < FRESH_FOR => last,
            last => {
                let version = self.version();
                let (memory, pages) = match last.filter(|last| last.version == version) {
                    Some(last) => (last.memory, last.pages),
                    None => (self.store.read()?, HashMap::new()),
                };
                let status = Status::of(&self.store, &memory, &mut self.watcher);
                let status = html::status(&status, version)?;
                Look { taken: Instant::now(), version, memory, status, pages }
            }
        };
        Ok(self.last.insert(look))
    }

    /// A hash of the sizes and times of the settings and of the memory's JSON files.
    fn version(&self) -> u64 {
        let folder = self.store.folder();
        let private = fs::read_dir(folder.join(PRIVATE)).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(private.map(|entry| entry.path()));
        files.retain(|file| file.extension().is_some_and(|own| own == "json"));
        files.sort();
        files.extend([EXPERIMENTS, RESCUE_POOL].map(|name| folder.join(name)));
        files.push(self.store.location.settings_file.clone());
        let mut hasher = DefaultHasher::new();
        for file in files {
            file.metadata().ok().map(|own| (own.len(), own.modified().ok())).hash(&mut hasher);
        }
        hasher.finish()
    }
}
