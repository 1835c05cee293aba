//! What each running loop is doing, in a file that other processes read.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::memory::{Private, Store};
use crate::os::files::{read_bytes, shown};
use crate::os::lock::Lock;
use crate::os::machine;
use crate::record::Spending;

/// How long another host's loop may write nothing and still count as alive.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// How often a loop touches its file, as a sign of life for other hosts.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// A loop at one moment. Its times are in RFC 3339.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub night: u64,
    pub host: String,
    /// The folder that it was started in.
    pub folder: PathBuf,
    pub began: String,
    /// When its hours are up.
    pub ends: Option<String>,
    pub max: Option<usize>,
    pub has_agent: bool,
    /// The experiments that have a verdict.
    pub experiments: usize,
    pub stage: Stage,
    pub devices: Vec<DeviceActivity>,
    pub turns: Vec<TurnActivity>,
    /// The edits that wait for a device, the next one first.
    pub queue: Vec<QueuedEdit>,
    /// What the user has to clear before it goes on.
    pub obstacle: Option<String>,
    /// Why the agent is not being asked, such as a usage limit.
    pub agent_pause: Option<String>,
    /// What the night has used so far.
    pub spent: Spending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Experiments,
    /// It makes the devices' checkouts, and proves them.
    Preparing,
    Verifying,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceActivity {
    pub name: Option<String>,
    /// The id of the record that runs on it.
    pub run: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnActivity {
    pub dimension: String,
    pub began: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuedEdit {
    pub dimension: String,
    pub delta: String,
    /// The win against an older baseline that it runs again.
    pub rerun_of: Option<u64>,
}

impl Activity {
    /// That of each loop which is alive, oldest first.
    pub fn all(store: &Store) -> Vec<Self> {
        let files = fs::read_dir(store.path(Private::Loops)).into_iter().flatten().flatten();
        let read = |file: PathBuf| {
            let activity: Self = serde_json::from_slice(&read_bytes(&file).ok()?).ok()?;
            let silence = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            let is_elsewhere = activity.host != machine::name() && silence < LONGEST_SILENCE;
            (is_elsewhere || Lock::is_held(&file.with_extension("lock"))).then_some(activity)
        };
        let files = files.map(|entry| entry.path());
        let files = files.filter(|file| file.extension().is_some_and(|own| own == "json"));
        let mut all = Vec::from_iter(files.filter_map(read));
        all.sort_by(|one, other| one.began.cmp(&other.began));
        all
    }
}

/// The file of one loop. It is removed when this is dropped.
pub struct ActivityFile {
    file: PathBuf,
    _lock: Lock,
    /// The thread that touches the file ends with this.
    _heartbeat: Sender<()>,
}

impl ActivityFile {
    /// `name` is the same for every loop of one worktree, so that a killed one leaves no litter.
    pub fn create(store: &Store, name: &str) -> Result<Self> {
        let folder = store.path(Private::Loops);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", shown(&folder)))?;
        let file = folder.join(format!("{name}.json"));
        let _ = fs::remove_file(&file);
        let lock = Lock::acquire(&file.with_extension("lock"), Duration::from_secs(2))?;
        let ((heartbeat, end), touched) = (mpsc::channel(), file.clone());
        std::thread::spawn(move || {
            while end.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ =
                    fs::File::open(&touched).and_then(|own| own.set_modified(SystemTime::now()));
            }
        });
        Ok(Self { file, _lock: lock, _heartbeat: heartbeat })
    }

    /// A night goes on if this cannot be written, and need not wait for the disk.
    pub fn write(&self, activity: &Activity) {
        let draft = self.file.with_extension("new");
        if let Ok(json) = serde_json::to_vec(activity) {
            let _ = fs::write(&draft, json).and_then(|()| fs::rename(&draft, &self.file));
        }
    }
}

impl Drop for ActivityFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}
