//! What a line of code says about a file: whether it names it, and whether to read or to write it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::file_kind::{self, FileKind, is_document};
use crate::os::secrets::is_dotenv;

/// The files that name a project's folders only to package them.
const PACKAGING: [&str; 4] = ["pyproject.toml", "setup.cfg", "setup.py", "tox.ini"];

static WRITES: LazyLock<Regex> = LazyLock::new(|| {
    let calls = r"(?i)save|dump|write|\bto_(csv|json|parquet|pickle)|['\x22][wax][bt]?\+?['\x22]";
    let shell = r">\s*\S*$|\b(tee|cp|mv|touch)\s|\bsed -i|\bof=|\s(-o|--out\S*)[ =]";
    Regex::new(&format!("{calls}|{shell}")).expect("a valid pattern")
});
static READS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"load|read|exists|open\(|(^|[\s(])(\.|source|cat|import|from|-e|-f)\s|<";
    Regex::new(pattern).expect("a valid pattern")
});

/// A line of a tracked file, or with no `file` the command.
pub struct CodeLine {
    pub file: String,
    pub text: String,
}

/// How the lines that name a file use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Written,
    OnlyRead,
    Unknown,
}

impl Access {
    pub fn of<'a>(path: &str, lines: impl Iterator<Item = &'a CodeLine>) -> Self {
        let name = file_name(path);
        let statements = lines.flat_map(|line| line.without_comment().split([';', '|', '&']));
        let access = |statement: &str| {
            // A redirection writes only the file that follows it.
            let before = statement.match_indices(name).map(|(at, _)| &statement[..at]);
            let rest = statement.replace('>', "");
            if before.chain([rest.as_str()]).any(|text| WRITES.is_match(text)) {
                Self::Written
            } else if READS.is_match(statement) {
                Self::OnlyRead
            } else {
                Self::Unknown
            }
        };
        let together = |one, other| match (one, other) {
            (Self::Written, _) | (_, Self::Written) => Self::Written,
            (Self::OnlyRead, Self::OnlyRead) => Self::OnlyRead,
            _ => Self::Unknown,
        };
        let naming = statements.filter(|own| needles(path).any(|word| has_word(own, word)));
        naming.map(access).reduce(together).unwrap_or(Self::Unknown)
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn folder_name(path: &str) -> Option<&str> {
    Path::new(path).parent()?.file_name()?.to_str()
}

fn module_name(path: &str) -> Option<&str> {
    match file_name(path) {
        "__init__.py" => folder_name(path),
        name => name.strip_suffix(".py"),
    }
}

/// The folder of a file that code may well read along with all others there.
fn listed_folder(path: &str) -> Option<&str> {
    let is_data = is_document(path) && !file_kind::is_named_as_note(path);
    folder_name(path)
        .filter(|_| is_data || FileKind::of(path) == FileKind::Config)
        .filter(|folder| !file_kind::is_document_folder(folder))
}

/// The words of which a line has one if it names the file.
pub fn needles(path: &str) -> impl Iterator<Item = &str> {
    let loader = is_dotenv(path).then_some("load_dotenv");
    let words = [Some(file_name(path)), module_name(path), listed_folder(path), loader];
    words.into_iter().flatten().filter(|word| !word.trim().is_empty())
}

impl CodeLine {
    /// Whether the line refers to a file, outside a comment. The command runs in the folder `start`.
    pub fn names(&self, path: &str, start: &Path) -> bool {
        let line = self.without_comment();
        let is_import =
            line.starts_with("import ") || line.starts_with("from ") || line.contains("-m ");
        // In Python, a file's name stands in a string. Without quotes it is a docstring's prose.
        let has_strings = line.contains(['"', '\'']) && !line.contains(r#"""""#);
        let may_hold_name = has_strings || !self.file.ends_with(".py");
        let by_name = may_hold_name && has_word(line, file_name(path));
        let by_module = is_import && module_name(path).is_some_and(|name| has_word(line, name));
        let by_loader = is_dotenv(path) && has_word(line, "load_dotenv");
        // Trainers save copies of their code beside their logs, which no line means.
        let folder = Path::new(path).parent();
        let is_in_reach = is_document(path)
            || folder == Some(start)
            || folder == Path::new(&self.file).parent()
            || folder_name(path).is_none_or(|name| has_word(line, name));
        (by_name || by_module || by_loader) && is_in_reach
            || may_hold_name && self.lists_folder_of(path)
    }

    /// Whether it names a document's folder as a whole, or a pattern for the settings in a folder.
    fn lists_folder_of(&self, path: &str) -> bool {
        let (line, Some(folder)) = (self.without_comment(), listed_folder(path)) else {
            return false;
        };
        let is_whole =
            |rest: &str| !rest.strip_prefix('/').is_some_and(|below| below.starts_with(is_letter));
        let pattern = Path::new(path).extension().map(|own| format!("*.{}", own.display()));
        !PACKAGING.contains(&file_name(&self.file))
            && after_word(line, folder).any(is_whole)
            && (is_document(path) || pattern.is_some_and(|pattern| line.contains(&pattern)))
    }

    fn without_comment(&self) -> &str {
        let line = self.text.trim_start();
        let is_comment =
            line.starts_with("//") || line.starts_with('#') && !line.starts_with("#include");
        if is_comment { "" } else { line.split(" # ").next().unwrap_or(line) }
    }
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// What follows each place where a line has a word.
fn after_word<'a>(line: &'a str, word: &'a str) -> impl Iterator<Item = &'a str> {
    let starts = line.match_indices(word).filter(|(at, _)| !line[..*at].ends_with(is_letter));
    starts.map(|(at, _)| &line[at + word.len()..]).filter(|rest| !rest.starts_with(is_letter))
}

fn has_word(line: &str, word: &str) -> bool {
    after_word(line, word).next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(file: &str, text: &str) -> CodeLine {
        CodeLine { file: file.to_owned(), text: text.to_owned() }
    }

    #[test]
    fn code_names_a_file_in_a_string_an_import_or_a_shell_line() {
        for (file, text, path, expected) in [
            ("a.py", "text = open('prompt.md').read()", "prompt.md", true),
            ("a.py", "PROMPTS = Path('prompts')", "prompts/one.md", true),
            ("a.py", "files = glob('conf/*.json')", "conf/b.json", true),
            ("a.py", "from local import LR", "local.py", true),
            ("a.py", "import models.big", "models/__init__.py", true),
            ("a.py", "load_dotenv()", ".env", true),
            ("a.sh", ". ./local.sh", "local.sh", true),
            ("", "python -m local", "local.py", true),
            ("a.py", "LR = 0.1  # see 'NOTES.md'", "NOTES.md", false),
            ("a.py", "    The sweep is in NOTES.md.", "NOTES.md", false),
            ("a.py", "docs = load('docs')", "docs/one.md", false),
            ("a.py", "local = rank('local')", "local.py", false),
            ("a.py", "sys.path.append('src')", "src/NOTES.md", false),
            ("a.sh", ". ./nonlocal.sh", "local.sh", false),
            ("pyproject.toml", "where = ['src']", "src/design.md", false),
            ("", "python src/train.py", "src/design.md", false),
            ("", "python train.py", "runs/17/train.py", false),
        ] {
            assert_eq!(line(file, text).names(path, Path::new("")), expected, "{text}");
        }
    }

    #[test]
    fn a_file_is_only_read_if_every_line_reads_it() {
        for (lines, expected) in [
            (&["json.load(open('a.json'))", "cat a.json > /dev/null"][..], Access::OnlyRead),
            (&["json.load(open('a.json'))", "PATH = 'a.json'"], Access::Unknown),
            (&["json.load(open('a.json'))", "open('a.json', 'w')"], Access::Written),
            (&[". ./cfg.sh; date > ./a.json"], Access::Written),
            (&["touch started; [ -e a.json ] && cat a.json | tee log"], Access::OnlyRead),
            (&[], Access::Unknown),
        ] {
            let lines = Vec::from_iter(lines.iter().map(|text| line("a", text)));
            assert_eq!(Access::of("a.json", lines.iter()), expected);
        }
    }
}
