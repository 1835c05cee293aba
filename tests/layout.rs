//! The rules of ARCHITECTURE.md about who may use whom.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;
use walkdir::WalkDir;

/// The folders of `src/`. Each imports only from those after it.
const LAYERS: [&str; 16] = [
    "commands", "report", "import", "night", "search", "doctor", "evaluate", "llm", "tune",
    "decide", "memory", "trainlog", "policy", "record", "os", "support",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

struct Source {
    /// From `src/`.
    path: String,
    /// Without its comments.
    code: String,
}

impl Source {
    fn new(path: &str, text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        Self { path: path.to_owned(), code: Vec::from_iter(lines).join("\n") }
    }

    fn all() -> Vec<Self> {
        let files =
            WalkDir::new(src()).min_depth(2).into_iter().map(|entry| entry.unwrap().into_path());
        let read = |file: PathBuf| {
            let path = file.strip_prefix(src()).unwrap().to_str().unwrap();
            Self::new(path, &std::fs::read_to_string(&file).unwrap())
        };
        files.filter(|file| file.extension().is_some_and(|own| own == "rs")).map(read).collect()
    }

    fn module(&self) -> Vec<&str> {
        self.path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect()
    }

    /// The paths from the crate's root that the code names, with groups in braces spelt out.
    fn imports(&self) -> Vec<Vec<&str>> {
        let paths =
            Regex::new(r"\b(crate|self|super(?:::super)*)::((?:\w+::)*)(\w+|\{[^;]*\})").unwrap();
        let names = Regex::new(r"[{,]\s*(\w+)").unwrap();
        let tests = self.code.find("\nmod tests {").unwrap_or(usize::MAX);
        let mut imports = Vec::new();
        for found in paths.captures_iter(&self.code) {
            let (_, [start, middle, end]) = found.extract();
            let mut path = if start == "crate" { Vec::new() } else { self.module() };
            if start != "crate" && found.get(0).unwrap().start() > tests {
                path.push("tests");
            }
            path.truncate(path.len() - start.matches("super").count());
            path.extend(middle.split_terminator("::"));
            let grouped = names.captures_iter(end).map(|name| name.get(1).unwrap().as_str());
            for last in grouped.chain((!end.starts_with('{')).then_some(end)) {
                imports.push([&path[..], &[last]].concat());
            }
        }
        imports
    }

    /// The folders above its own that it imports from.
    fn upward_imports(&self) -> BTreeSet<&str> {
        let above = LAYERS.split(|layer| *layer == self.module()[0]).next().unwrap();
        self.imports().into_iter().map(|path| path[0]).filter(|own| above.contains(own)).collect()
    }
}

/// The files whose code matches a pattern.
fn files_with(pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let sources = Source::all().into_iter().filter(|source| pattern.is_match(&source.code));
    BTreeSet::from_iter(sources.map(|source| source.path)).into_iter().collect()
}

#[test]
fn src_holds_the_layers_and_no_loose_file() {
    let entries = std::fs::read_dir(src()).unwrap().map(|entry| entry.unwrap().file_name());
    let expected = LAYERS.into_iter().chain(["lib.rs", "main.rs"]).map(Into::into);
    assert_eq!(BTreeSet::from_iter(entries), BTreeSet::from_iter(expected));
}

#[test]
fn the_map_in_architecture_md_has_the_same_order() {
    let row = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    let listed = row.captures_iter(include_str!("../ARCHITECTURE.md")).map(|own| own[1].to_owned());
    assert_eq!(Vec::from_iter(listed), LAYERS);
}

#[test]
fn no_folder_imports_from_one_above_it() {
    for source in Source::all() {
        assert_eq!(source.upward_imports(), BTreeSet::new(), "{} imports upwards", source.path);
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_spelt() {
    for code in [
        "use crate::night::init;",
        "use crate::{os::files, night::init};",
        "use crate::{\n    night,\n};",
        "use super::super::night::init;",
        "fn f() { crate::night::init::write(&[]) }",
    ] {
        assert_eq!(
            Source::new("memory/store.rs", code).upward_imports(),
            ["night"].into(),
            "{code}"
        );
    }
    let downwards = "use super::Memory;\nuse crate::os::files;\n// See crate::night::init.";
    assert!(Source::new("memory/store.rs", downwards).upward_imports().is_empty());
}

#[test]
fn no_modules_of_one_folder_import_each_other_in_a_circle() {
    let sources = Source::all();
    let modules = BTreeSet::from_iter(sources.iter().map(Source::module));
    let mut uses: BTreeMap<Vec<&str>, BTreeSet<Vec<&str>>> = BTreeMap::new();
    for source in sources.iter().filter(|source| !source.path.ends_with("tests.rs")) {
        let own = source.module();
        for other in source.imports() {
            let shared = own.iter().zip(&other).take_while(|(one, other)| one == other).count();
            if let (Some(from), Some(to)) = (own.get(..=shared), other.get(..=shared))
                && modules.contains(to)
            {
                uses.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    // What is left once every module that needs no other has gone is in a circle, or uses one.
    while let Some(leaf) =
        uses.keys().find(|own| uses[*own].iter().all(|to| !uses.contains_key(to)))
    {
        uses.remove(&leaf.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys().map(|own| own.join("::"))), [""; 0]);
}

#[test]
fn only_commands_knows_the_command_line_and_the_terminal() {
    let mut files = files_with(r"\bclap\b|\bindicatif\b|\be?print(ln)?!|stderr\(\)\.write");
    files.retain(|path| !path.starts_with("commands/"));
    assert_eq!(files, [""; 0]);
}

#[test]
fn only_the_life_cycle_and_the_stored_form_set_a_state() {
    assert_eq!(files_with(r"\.set_state\("), ["memory/lifecycle.rs", "memory/stored.rs"]);
}

#[test]
fn every_path_that_architecture_md_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "tests", "harness", "fuzz", ".ci"]
        .into_iter()
        .flat_map(|own| WalkDir::new(root.join(own)));
    let files = Vec::from_iter(files.map(|entry| entry.unwrap().into_path()));
    let named = Regex::new(r"`(\w[\w/]*(?:/|\.rs|\.py))`").unwrap();
    for found in named.captures_iter(include_str!("../ARCHITECTURE.md")) {
        assert!(files.iter().any(|file| file.ends_with(&found[1])), "{}", &found[1]);
    }
}
