//! The build flags that a task adds.

use std::path::{Path, PathBuf};

use super::language::{Language, is_header};

/// The options whose value may be the next word, and is joined to them here.
const JOINED: [&str; 4] = ["-I", "-L", "-D", "-l"];
/// The flags with which a compiler may sum in another order.
const FAST_MATH: [&str; 5] = [
    "-ffast-math",
    "-Ofast",
    "-funsafe-math-optimizations",
    "-fassociative-math",
    "-ffp-model=fast",
];
const REORDERING: [&str; 3] = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"];
const IN_ORDER: [&str; 2] = ["-fno-fast-math", "-fno-associative-math"];

#[derive(Clone, Debug)]
pub struct Flags(Vec<String>);

impl Flags {
    /// Splits each entry into words as a shell would.
    pub fn parse(entries: &[String]) -> Result<Self, String> {
        let mut words: Vec<String> = Vec::new();
        for entry in entries {
            let split = shlex::split(entry).filter(|_| !entry.contains(char::is_control));
            for word in split.ok_or_else(|| {
                format!("{entry:?}, in `flags`, has an open quote or a control character")
            })? {
                match words.last_mut() {
                    Some(option) if JOINED.contains(&option.as_str()) => option.push_str(&word),
                    _ => words.push(word),
                }
            }
        }
        match words.iter().find(|word| ["-c", "-S", "-E", "-o"].contains(&word.as_str())) {
            Some(word) => Err(format!("`flags` cannot hold `{word}`, since duse builds a library")),
            None => Ok(Self(words)),
        }
    }

    /// The flags as they are written, without a `-std` of the other language.
    pub fn written(&self, language: Language) -> impl Iterator<Item = &str> {
        let fits = move |flag: &&str| {
            !flag.starts_with("-std=") || flag.contains("++") == (language == Language::Cpp)
        };
        self.0.iter().map(String::as_str).filter(fits)
    }

    /// The same for a compiler that works elsewhere than in the task's folder. A library is also
    /// loaded from where it was linked.
    pub fn located(&self, language: Language, folder: &Path) -> Vec<String> {
        let locate = |flag: &str| {
            let path = |rest: &str| folder.join(rest).display().to_string();
            match flag.split_at_checked(2) {
                Some(("-I", rest)) => vec![format!("-I{}", path(rest))],
                Some(("-L", rest)) => {
                    ["-L", &path(rest), "-Xlinker", "-rpath", "-Xlinker", &path(rest)]
                        .map(str::to_owned)
                        .into()
                }
                // Without `-x none`, the compiler would take it for a source like the one before.
                _ if is_built_file(flag) => vec!["-x".to_owned(), "none".to_owned(), path(flag)],
                _ => vec![flag.to_owned()],
            }
        };
        self.written(language).flat_map(locate).collect()
    }

    /// Duse's own flags and these, as the user of a winner's file needs them to compile and link it.
    pub fn for_user(&self, language: Language) -> Vec<String> {
        let mut flags = language.flags();
        flags.retain(|own| own != "-shared" && !own.starts_with("-W"));
        flags.extend(self.written(language).chain(["-lm"]).map(str::to_owned));
        flags
    }

    /// The folders of `-I` that are named from the task's own, or lie in it.
    pub fn include_folders(&self, folder: &Path) -> Vec<PathBuf> {
        let named = self.0.iter().filter_map(|flag| flag.strip_prefix("-I")).map(Path::new);
        let own = named.filter(|path| path.is_relative() || lies_in(path, folder));
        own.map(|path| folder.join(path)).collect()
    }

    /// These flags without each `-include` of one of the task's headers, and those headers' names.
    pub fn split_off_headers(&self, folder: &Path) -> (Self, Vec<String>) {
        let searched = [vec![folder.to_owned()], self.include_folders(folder)].concat();
        let is_own = |name: &str| {
            is_header(Path::new(name))
                && searched.iter().any(|own| lies_in(&own.join(name), folder))
        };
        let (mut others, mut names) = (Vec::new(), Vec::new());
        for word in &self.0 {
            match others.pop_if(|last| *last == "-include" && is_own(word)) {
                Some(_) => names.push(word.clone()),
                None => others.push(word.clone()),
            }
        }
        (Self(others), names)
    }

    /// The name and the value of each `-D`.
    pub fn macros(&self) -> impl Iterator<Item = (&str, &str)> {
        let definitions = self.0.iter().filter_map(|flag| flag.strip_prefix("-D"));
        definitions.map(|definition| definition.split_once('=').unwrap_or((definition, "1")))
    }

    /// What makes a second build of the reference sum in another order than the first.
    pub fn other_order(&self) -> &'static [&'static str] {
        let reorders = self.0.iter().any(|flag| FAST_MATH.contains(&flag.as_str()));
        if reorders { &IN_ORDER } else { &REORDERING }
    }
}

/// Whether a flag is for the link, and not for the compilation.
pub fn is_for_linker(flag: &str) -> bool {
    is_built_file(flag) || ["-l", "-L", "-Wl,"].iter().any(|start| flag.starts_with(start))
}

/// Whether a path exists, and is in a folder or below it.
fn lies_in(path: &Path, folder: &Path) -> bool {
    let [path, folder] = [path, folder].map(|own| own.canonicalize().ok());
    path.zip(folder).is_some_and(|(path, folder)| path.starts_with(folder))
}

fn is_built_file(flag: &str) -> bool {
    !flag.starts_with('-') && [".a", ".o", ".so", ".dylib"].iter().any(|end| flag.ends_with(end))
}
