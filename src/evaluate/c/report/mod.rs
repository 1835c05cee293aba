//! What a compiler says of a kernel's loops. It writes that to files beside the library, so its
//! errors and its code stay as they are.

mod clang;
mod gcc;
mod loops;

use std::path::Path;

use crate::os::files::read_at_most;

const LARGEST_REPORT: u64 = 64 << 20;

/// The compilers whose report duse can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporter {
    Gcc,
    Clang,
}

impl Reporter {
    pub const ALL: [Self; 2] = [Self::Gcc, Self::Clang];

    /// The flags that ask for the report on the case with this number.
    pub fn flags(self, case: usize) -> Vec<String> {
        let [remarks, code] = file_names(case);
        match self {
            // Without `internals`, gcc gives only why its last and narrowest attempt failed.
            Self::Gcc => vec![
                format!("-fopt-info-vec-optimized-missed-internals={remarks}"),
                format!("-fdump-rtl-alignments={code}"),
            ],
            Self::Clang => vec![
                "-fsave-optimization-record".to_owned(),
                format!("-foptimization-record-file={remarks}"),
                "-foptimization-record-passes=loop-vectorize|slp-vectorizer|regalloc".to_owned(),
            ],
        }
    }

    /// The sentences on a source that has just been built with those flags, unless that left no report.
    pub fn read(self, source: &Path, case: usize) -> Option<Vec<String>> {
        let [remarks, code] = file_names(case).map(|name| read_plain(&source.with_file_name(name)));
        let file = source.file_name()?.to_str()?;
        Some(loops::describe(match self {
            Self::Gcc => gcc::loops(&code?, &remarks.unwrap_or_default(), file),
            Self::Clang => clang::loops(&remarks?, file),
        }))
    }
}

fn file_names(case: usize) -> [String; 2] {
    ["remarks", "code"].map(|kind| format!("{kind}-{case}.txt"))
}

/// A kernel has had the folder, and may have left a link or a pipe under this name.
fn read_plain(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|own| own.is_file())?;
    Some(String::from_utf8_lossy(&read_at_most(file, LARGEST_REPORT).ok()?).into_owned())
}
