//! Hashes of whole files. That of a large file is kept until the file changes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::state::{StateFile, WorktreeState};

/// The most bytes of a file that is read every time.
const LONGEST_UNCACHED: u64 = 16 << 20;
/// The coarsest step of a file system's clock, in seconds. A younger file may change unseen.
const CLOCK_STEP: i64 = 2;

/// A file's inode, size and change time. No program can set the last.
type Version = (u64, u64, i64, i64);

pub struct FileHasher<'a> {
    state: &'a WorktreeState,
    large_files: BTreeMap<String, (Version, u64)>,
}

impl<'a> FileHasher<'a> {
    pub fn new(state: &'a WorktreeState) -> Self {
        Self { state, large_files: state.read(StateFile::Hashes).unwrap_or_default() }
    }

    pub fn hash(&mut self, path: &Path) -> u64 {
        let mut hasher = Xxh3::new();
        self.add(&mut hasher, path);
        hasher.digest()
    }

    /// Adds a file's size and content. One that cannot be read adds nothing, which differs from any content.
    pub fn add(&mut self, hasher: &mut Xxh3, path: &Path) {
        let _ = File::open(path).and_then(|mut file| {
            let size = file.metadata()?.len();
            hasher.update(&size.to_le_bytes());
            if size > LONGEST_UNCACHED {
                hasher.update(&self.hash_large(path, file)?.to_le_bytes());
                return Ok(());
            }
            io::copy(&mut file, hasher).map(drop)
        });
    }

    fn hash_large(&mut self, path: &Path, file: File) -> io::Result<u64> {
        let (name, found) = (path.display().to_string(), file.metadata()?);
        let version = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        if let Some((_, hash)) = self.large_files.get(&name).filter(|(own, _)| *own == version) {
            return Ok(*hash);
        }
        let is_settled = chrono::Utc::now().timestamp() - found.ctime() > CLOCK_STEP;
        let mut hasher = Xxh3::new();
        io::copy(&mut io::BufReader::with_capacity(1 << 20, file), &mut hasher)?;
        if is_settled {
            self.large_files.insert(name, (version, hasher.digest()));
        }
        Ok(hasher.digest())
    }
}

impl Drop for FileHasher<'_> {
    fn drop(&mut self) {
        // Where this cannot be written, the files are only read again.
        if !self.large_files.is_empty() {
            let _ = self.state.write(StateFile::Hashes, &self.large_files);
        }
    }
}
