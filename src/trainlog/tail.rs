//! Reads a log file as lines of text, also while it grows.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use encoding_rs::{Decoder, UTF_8};

use crate::os::files::shown;

const CHUNK: usize = 1 << 16;
/// The most bytes of a line. The rest is dropped, which bounds the memory whatever a trainer
/// prints.
const LONGEST_LINE: usize = 1 << 14;

pub struct Tail {
    path: PathBuf,
    file: File,
    offset: u64,
    decoder: Decoder,
    unfinished: String,
}

impl Tail {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", shown(path)))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            offset: 0,
            decoder: UTF_8.new_decoder(),
            unfinished: String::new(),
        })
    }

    /// Passes on the lines that were completed since the last call, and says whether the file grew.
    pub fn read_lines(&mut self, mut on_line: impl FnMut(&str)) -> Result<bool> {
        let before = self.offset;
        let mut bytes = vec![0; CHUNK];
        let mut text = String::with_capacity(3 * CHUNK + 16);
        // A writer that is faster than this reader must not keep it here for ever.
        let end = self
            .file
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .map_or(u64::MAX, |file| file.len());
        while self.offset < end {
            let count = match self.file.read(&mut bytes) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result.with_context(|| format!("cannot read {}", shown(&self.path)))?,
            };
            self.offset += count as u64;
            text.clear();
            let _ = self.decoder.decode_to_string(&bytes[..count], &mut text, false);
            let mut start = 0;
            for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
                if self.unfinished.is_empty() && end - start <= LONGEST_LINE {
                    on_line(&text[start..end]);
                } else {
                    self.extend(&text[start..end]);
                    on_line(&self.unfinished);
                    self.unfinished.clear();
                }
                start = end + 1;
            }
            self.extend(&text[start..]);
        }
        Ok(self.offset > before)
    }

    fn extend(&mut self, part: &str) {
        let mut room = LONGEST_LINE.saturating_sub(self.unfinished.len()).min(part.len());
        while !part.is_char_boundary(room) {
            room -= 1;
        }
        self.unfinished.push_str(&part[..room]);
    }

    /// The last line, which a trainer that redraws its progress ends only with the next one.
    pub fn unfinished(&self) -> &str {
        &self.unfinished
    }

    /// Whether a new run has started the file over.
    pub fn was_truncated(&self) -> bool {
        std::fs::metadata(&self.path).is_ok_and(|file| file.is_file() && file.len() < self.offset)
    }
}
