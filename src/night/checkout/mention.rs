//! What a line of code says about a file: whether it names it, and whether to read or to write it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::file_kind::{self, FileKind, is_document};
use crate::os::secrets::is_dotenv;
use crate::support::text::compile;

/// What stands before a file's name where it is written: a redirection, a flag or a call.
static WRITES_NEXT: LazyLock<Regex> = LazyLock::new(|| {
    let shell = r#"(>|\btee( -a)?|\btouch|\bof=|\s-o|--(out|save|log)\S*?)[ =]*["']?[^\s"']*$"#;
    compile(&format!(r"{shell}|(save|dump|write|to_(csv|json|parquet|pickle))\w*\([^()]*$"))
});
/// What follows it there: a mode or a method.
static WRITES_PREVIOUS: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"^["']\)?(\s*,\s*(mode=)?["'][wax]|\.write_)"#));
/// The commands that write their last argument.
static WRITES_LAST: LazyLock<Regex> = LazyLock::new(|| compile(r"\b(cp|mv|sed -i)\s"));
static READS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"load|read|exists|open\(|--(config|cfg)|(^|[\s(])(\.|source|cat|import|from|-e|-f)\s|<",
    )
});
static LISTS: LazyLock<Regex> = LazyLock::new(|| compile(r"\*|glob|listdir|iterdir|scandir|walk"));

/// A line of a tracked file, or with no `file` the command.
pub struct CodeLine {
    pub file: String,
    pub text: String,
}

/// How the lines that name a file use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    OnlyWritten,
    /// One writes it, and another does not.
    Written,
    OnlyRead,
    Unknown,
}

impl Access {
    pub fn of<'a>(path: &str, lines: impl Iterator<Item = &'a CodeLine>) -> Self {
        let name = file_name(path);
        let statements = lines.flat_map(|line| line.without_comment().split([';', '|', '&']));
        let access = |statement: &str| {
            let is_written = places(statement, name).any(|(before, after)| {
                let is_last = after.trim_matches([' ', '"', '\'']).is_empty();
                WRITES_NEXT.is_match(before)
                    || WRITES_PREVIOUS.is_match(after)
                    || is_last && WRITES_LAST.is_match(before)
            });
            match (is_written, READS.is_match(statement)) {
                (true, _) => Self::OnlyWritten,
                (false, true) => Self::OnlyRead,
                (false, false) => Self::Unknown,
            }
        };
        let together = |one, other| match (one, other) {
            _ if one == other => one,
            (Self::OnlyRead | Self::Unknown, Self::OnlyRead | Self::Unknown) => Self::Unknown,
            _ => Self::Written,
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
        let by_name = places(line, file_name(path)).any(|place| self.is_a_name(place));
        let by_module = module_name(path).is_some_and(|name| imports(line, name, path));
        let by_loader = is_dotenv(path) && has_word(line, "load_dotenv");
        // Trainers save copies of their code beside their logs, which no line means.
        let folder = Path::new(path).parent();
        let is_in_reach = is_document(path)
            || folder == Some(start)
            || folder == Path::new(&self.file).parent()
            || folder_name(path).is_none_or(|name| has_word(line, name));
        (by_name || by_module || by_loader) && is_in_reach || self.lists_folder_of(path)
    }

    /// Whether a word at this place can be a file's name. In Python, it has to stand in a string, and
    /// not in a docstring's prose.
    fn is_a_name(&self, (before, after): (&str, &str)) -> bool {
        let is_quoted = ['"', '\'']
            .iter()
            .any(|quote| before.matches(*quote).count() % 2 == 1 && after.contains(*quote));
        !self.file.ends_with(".py") || is_quoted && !self.text.contains(r#"""""#)
    }

    /// Whether it names a document's folder as a whole, or a pattern for the settings in a folder.
    fn lists_folder_of(&self, path: &str) -> bool {
        let (line, Some(folder)) = (self.without_comment(), listed_folder(path)) else {
            return false;
        };
        let is_whole = |(_, after): &(&str, &str)| {
            !after.strip_prefix('/').is_some_and(|below| below.starts_with(is_letter))
        };
        let pattern = Path::new(path).extension().map(|own| format!("*.{}", own.display()));
        let is_listed = match is_document(path) {
            true => LISTS.is_match(line) || file_kind::is_data_folder(folder),
            false => pattern.is_some_and(|pattern| line.contains(&pattern)),
        };
        is_listed
            && !file_kind::is_packaging(&self.file)
            && places(line, folder).filter(is_whole).any(|place| self.is_a_name(place))
    }

    pub fn without_comment(&self) -> &str {
        let line = self.text.trim_start();
        let is_comment =
            line.starts_with("//") || line.starts_with('#') && !line.starts_with("#include");
        if is_comment { "" } else { line.split(" # ").next().unwrap_or(line) }
    }
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// What stands before and after each place where a line has a word.
fn places<'a>(line: &'a str, word: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let sides = line.match_indices(word).map(|(at, _)| (&line[..at], &line[at + word.len()..]));
    sides.filter(|(before, after)| !before.ends_with(is_letter) && !after.starts_with(is_letter))
}

fn has_word(line: &str, word: &str) -> bool {
    places(line, word).next().is_some()
}

/// Whether a line imports or runs the module of a file, and not one of that name in another package.
fn imports(line: &str, module: &str, path: &str) -> bool {
    let package = Path::new(path.trim_end_matches("/__init__.py"))
        .parent()
        .and_then(|own| own.file_name()?.to_str());
    let is_import =
        line.starts_with("import ") || line.starts_with("from ") || line.contains("-m ");
    let is_own = |(before, _): (&str, &str)| {
        let from =
            before.strip_prefix("from ").and_then(|rest| Some(rest.split_once(" import ")?.0));
        let outer =
            from.or(before.strip_suffix('.')).and_then(|own| own.rsplit(|c| !is_letter(c)).next());
        outer.is_none_or(|outer| outer.is_empty() || Some(outer) == package)
    };
    is_import && places(line, module).any(is_own)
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
            ("a.py", "See NOTES.md for what's been tried", "NOTES.md", false),
            ("a.py", "OUT = 'experiments'", "experiments/sweep.md", false),
            ("a.py", "from torch.utils.data import DataLoader", "utils.py", false),
            ("a.py", "from torch import utils", "utils.py", false),
            ("a.py", "from models import big", "models/big.py", true),
            ("models/a.py", "from .big import Net", "models/big.py", true),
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
            (&[". ./cfg.sh; date > ./a.json"], Access::OnlyWritten),
            (
                &["torch.save(state, 'a.json')", "cp b a.json", "run --out=a.json"],
                Access::OnlyWritten,
            ),
            (&["sh train.sh a.json --output_dir out", "cp a.json saved"], Access::Unknown),
            (&["touch started; [ -e a.json ] && cat a.json | tee log"], Access::OnlyRead),
            (&[], Access::Unknown),
        ] {
            let lines = Vec::from_iter(lines.iter().map(|text| line("a", text)));
            assert_eq!(Access::of("a.json", lines.iter()), expected);
        }
    }
}
