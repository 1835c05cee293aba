//! Reading, naming and replacing files.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::system;
use crate::support::error::problem;
use crate::support::text::quote_near;

/// The most bytes that a file of each kind may have.
pub const LARGEST_SETTINGS: u64 = 1 << 20;
pub const LARGEST_SOURCE: u64 = 16 << 20;
pub const LARGEST_RESULTS: u64 = 64 << 20;
pub const LARGEST_FILE: u64 = 512 << 20;

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_at_most(path, LARGEST_FILE)
}

pub fn read_at_most(path: &Path, largest: u64) -> Result<Vec<u8>> {
    let read = || -> std::io::Result<Option<Vec<u8>>> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > largest {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        file.take(largest + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() as u64 <= largest).then_some(bytes))
    };
    read().with_context(|| format!("cannot read {}", shown(path)))?.ok_or_else(|| {
        problem(
            format!("{} is larger than {} MiB", shown(path), largest >> 20),
            "check that this is the file you meant",
        )
    })
}

pub fn read_bytes_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if path.exists() { read_bytes(path).map(Some) } else { Ok(None) }
}

/// Bytes as UTF-8 text, or as UTF-16 after a byte-order mark. Also gives the first line with any
/// other bytes.
pub fn decode_lossy(bytes: &[u8]) -> (Cow<'_, str>, Option<usize>) {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let line =
        malformed.then(|| text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1);
    (text, line)
}

/// The same, failing on other bytes. It is for files that duse rewrites, where a replaced byte
/// would be lost for good.
pub fn decode<'a>(bytes: &'a [u8], path: &Path) -> Result<Cow<'a, str>> {
    match decode_lossy(bytes) {
        (text, None) => Ok(text),
        (_, Some(line)) => Err(problem(
            format!("{}, line {line}: the text is not UTF-8", shown(path)),
            "save the file as UTF-8",
        )),
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode_lossy(&read_bytes(path)?).0.into_owned())
}

/// Reads code, or a text for a prompt.
pub fn read_source(path: &Path) -> Result<String> {
    Ok(decode_lossy(&read_at_most(path, LARGEST_SOURCE)?).0.into_owned())
}

pub fn read_settings(path: &Path) -> Result<String> {
    decode(&read_at_most(path, LARGEST_SETTINGS)?, path).map(Cow::into_owned)
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_settings(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let lines = || before.split(|&byte| byte == b'\n');
        let (line, column) = (lines().count(), lines().next_back().map_or(0, <[u8]>::len));
        // A key that is missing has no place.
        let near = (!error.message().starts_with("missing field"))
            .then(|| quote_near(&text, line, column));
        problem(
            format!(
                "{}, line {line}: {}{}",
                shown(path),
                error.message(),
                near.unwrap_or_default()
            ),
            "correct the file and run the command again",
        )
    })
}

/// The path as it opens from the current folder.
pub fn from_here(path: &Path) -> PathBuf {
    let relative = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    match relative {
        Some(relative) if relative.as_os_str().is_empty() => PathBuf::from("."),
        Some(relative) => relative.to_owned(),
        None => path.to_owned(),
    }
}

pub fn shown(path: &Path) -> String {
    from_here(path).display().to_string()
}

/// Sorts paths by name, and names such as `2_a` and `10_b` by their numbers.
pub fn sort_numbered(paths: &mut [PathBuf]) {
    let number = |path: &Path| path.file_name()?.to_str()?.split('_').next()?.parse::<u64>().ok();
    paths.sort_by_key(|path| (number(path), path.clone()));
}

/// Takes the name `folder/PREFIX<date>-<time>SUFFIX`, numbered if `create` finds that it exists.
pub fn claim_dated_path(
    folder: &Path,
    prefix: &str,
    suffix: &str,
    create: impl Fn(&Path) -> std::io::Result<()>,
) -> Result<PathBuf> {
    let stamp = chrono::Utc::now().format("%Y%m%d-%H%M%S");
    let mut path = folder.join(format!("{prefix}{stamp}{suffix}"));
    for number in 2.. {
        match std::fs::create_dir_all(folder).map(|()| create(&path)) {
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("{prefix}{stamp}-{number}{suffix}"))
            }
            Ok(Err(error)) | Err(error) => {
                return Err(error).with_context(|| format!("cannot create {}", shown(&path)));
            }
            Ok(Ok(())) => break,
        }
    }
    Ok(path)
}

/// The file that a path leads to through any links. That file need not exist.
pub fn link_target(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last().unwrap_or_default()
}

/// Writes a whole file or none of it, creating its folder. A link's target is what is replaced.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let existing = std::fs::metadata(&path).ok();
        if existing.as_ref().is_some_and(|file| !file.is_file()) {
            return std::fs::write(path, bytes);
        }
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.write_all(bytes)?;
        system::sync(file.as_file())?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", shown(path)))
}

/// A file's inode, size and modification time. Its change time is left out, because backup and sync
/// programs alter that.
pub type Stamp = (u64, u64, i64, i64);

pub fn stamp(file: &std::fs::Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}
