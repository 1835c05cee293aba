//! Puts the text of a task's headers in the place of the lines that include them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::compiler::headers_in;
use super::language::is_header;
use crate::os::files::{read_source, shown};
use crate::support::text::compile;

const MOST_BYTES: usize = 8 << 20;

/// The directives that matter, and the comments and literals in which their like means nothing.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?msx)
        /\*.*?\*/ | //[^\n]* | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | ^[\ \t]*\#[\ \t]*include[\ \t]*(?<included>"[^"\n]+"|<[^>\n]+>)
        | __has_include[\ \t]*\([\ \t]*(?<tested>"[^"\n]+"|<[^>\n]+>)[\ \t]*\)
        | (?<once>^[\ \t]*\#[\ \t]*pragma[\ \t]+once\b)"#,
    )
});

pub struct Inliner<'a> {
    folder: &'a Path,
    /// The folders of the task's `-I`.
    searched: Vec<PathBuf>,
    /// The files and folders that the candidate's compiler could read. The code is untrusted, and
    /// can name any other in a branch that the compiler never took.
    open: Vec<PathBuf>,
    /// The headers that are being inlined, outermost first.
    stack: Vec<PathBuf>,
    bytes: usize,
}

impl<'a> Inliner<'a> {
    pub fn new(folder: &'a Path, searched: Vec<PathBuf>, readable: &[PathBuf]) -> Self {
        let open = headers_in(folder).into_iter().chain(readable.iter().cloned());
        let open = open.filter_map(|path| path.canonicalize().ok()).collect();
        Self { folder, searched, open, stack: Vec::new(), bytes: 0 }
    }

    /// The code with each header in full wherever it is included, since the first place may be in a
    /// branch that is not taken. The header's guard stays, and does its work.
    pub fn inline(&mut self, code: &str) -> Result<String> {
        self.inline_from(code, self.folder)
    }

    /// The same for a file that lies in the folder `beside`.
    fn inline_from(&mut self, code: &str, beside: &Path) -> Result<String> {
        let (mut text, mut copied, mut is_once) = (String::new(), 0, false);
        for token in TOKEN.captures_iter(code) {
            let find = |group| self.find(token.name(group)?.as_str(), beside);
            let replacement = match (find("included"), find("tested"), token.name("once")) {
                (Some(header), ..) => self.inline_header(&header)?,
                (_, Some(_), _) => "1".to_owned(),
                (.., Some(_)) => {
                    is_once = true;
                    String::new()
                }
                _ => continue,
            };
            text += &code[copied..token.get_match().start()];
            text += &replacement;
            copied = token.get_match().end();
        }
        text += &code[copied..];
        let guard = format!("INCLUDED_{:016X}", xxh3_64(code.as_bytes()));
        Ok(if is_once {
            format!("#ifndef {guard}\n#define {guard}\n{text}\n#endif\n")
        } else {
            text
        })
    }

    fn inline_header(&mut self, header: &Path) -> Result<String> {
        let real = header.canonicalize()?;
        // A header that includes itself, through others too, has a guard that leaves nothing of it.
        if self.stack.contains(&real) {
            return Ok(String::new());
        }
        let code = read_source(header)?;
        self.bytes += code.len();
        ensure!(
            self.bytes <= MOST_BYTES,
            "with {}, the headers to copy come to more than {} MiB",
            shown(header),
            MOST_BYTES >> 20
        );
        self.stack.push(real);
        let text = self.inline_from(&code, header.parent().unwrap_or(self.folder))?;
        self.stack.pop();
        Ok(text + "\n")
    }

    /// The task's header that the compiler finds for a name in quotes or in angle brackets.
    fn find(&self, written: &str, beside: &Path) -> Option<PathBuf> {
        let near = [beside, self.folder].into_iter().filter(|_| written.starts_with('"'));
        let folders = near.chain(self.searched.iter().map(PathBuf::as_path));
        let name = &written[1..written.len() - 1];
        let path = folders.map(|folder| folder.join(name)).find(|path| path.is_file())?;
        let real = path.canonicalize().ok()?;
        (is_header(&path) && self.open.iter().any(|open| real.starts_with(open))).then_some(path)
    }
}
