//! The file itself: a tar archive of plain files, compressed with gzip.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::os::files::LARGEST_FILE;
use crate::support::error::problem;
use crate::support::text::one_line;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most bytes of an archive once it is unpacked, since all of it is held in memory.
const LARGEST: u64 = 1 << 30;
/// What tar adds to an entry at most: its header and its padding.
const ENTRY_OVERHEAD: u64 = 1024;
const DAMAGED: &str = "it is damaged, cut off, or not from `duse export`";

/// Whether a file begins as an archive does. A pipe is not looked into, which would use it up.
pub fn is_archive(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == GZIP_MAGIC
}

/// The name of an archive's first entry.
pub fn first_name(path: &Path) -> Option<String> {
    let mut tar = tar::Archive::new(GzDecoder::new(File::open(path).ok()?));
    let entry = tar.entries().ok()?.raw(true).next()?.ok()?;
    Some(String::from_utf8_lossy(&entry.path_bytes()).into_owned())
}

/// The size of the entries so far, which the writer and the reader hold to the same limit.
#[derive(Default)]
struct Size(u64);

impl Size {
    fn admits(&mut self, bytes: u64) -> bool {
        self.0 = self.0.saturating_add(bytes).saturating_add(ENTRY_OVERHEAD);
        bytes <= LARGEST_FILE && self.0 <= LARGEST
    }
}

fn too_large() -> String {
    format!("it holds more than {} MiB, or {} MiB in one file", LARGEST >> 20, LARGEST_FILE >> 20)
}

pub struct Writer {
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    size: Size,
}

impl Writer {
    pub fn new() -> Self {
        let gzip = GzEncoder::new(Vec::new(), Compression::default());
        Self { tar: tar::Builder::new(gzip), size: Size::default() }
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        if !self.size.admits(bytes.len() as u64) {
            return Err(problem(
                format!("cannot export the memory: {}", too_large()),
                "leave out --logs, or copy experiments.json, rescue_pool.json and .duse/ by hand",
            ));
        }
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        Ok(self.tar.append_data(&mut header, name, bytes)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.tar.into_inner()?.finish()?)
    }
}

/// Every entry by its name, once the checksum of the whole has been found right.
pub fn read(path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut tar = tar::Archive::new(GzDecoder::new(File::open(path)?));
    let (mut entries, mut size) = (BTreeMap::new(), Size::default());
    // Unless the entries are raw, the library reads a long name of any size into memory.
    for entry in tar.entries().context(DAMAGED)?.raw(true) {
        let mut entry = entry.ok().context(DAMAGED)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let is_inside =
            Path::new(&name).components().all(|own| matches!(own, Component::Normal(_)));
        let shown = one_line(&name, 100);
        ensure!(is_inside, "its entry {shown} leads outside the memory");
        ensure!(entry.header().entry_type().is_file(), "its entry {shown} is no plain file");
        ensure!(size.admits(entry.size()), too_large());
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).context(DAMAGED)?;
        ensure!(bytes.len() as u64 == entry.size(), DAMAGED);
        ensure!(entries.insert(name, bytes).is_none(), "it has the entry {shown} twice");
    }
    // The checksum comes after tar's closing blocks.
    let most = 1 << 20;
    let rest = io::copy(&mut tar.into_inner().take(most), &mut io::sink()).context(DAMAGED)?;
    ensure!(rest < most, DAMAGED);
    Ok(entries)
}
