//! Progress that is printed as a table, with the names in a header line.

use std::sync::LazyLock;

use regex::Regex;

use super::compile;

static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"^[|│┃ ]*(?i-u:step|iter|iteration|epoch)([ \t,|│┃]+[A-Za-z][-A-Za-z0-9_/@.]*)+[ |│┃]*$",
    )
});
static BORDER: LazyLock<Regex> = LazyLock::new(|| compile(r" *[|│┃\t] *| {2,}"));

/// The names of a table's columns, of which the first counts steps or epochs.
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    separator: Separator,
}

#[derive(Clone, Copy, Debug)]
enum Separator {
    Comma,
    Border,
    Space,
}

impl Separator {
    fn split(self, line: &str) -> Vec<&str> {
        match self {
            Self::Comma => line.split(',').collect(),
            Self::Border => BORDER.split(line).filter(|cell| !cell.is_empty()).collect(),
            Self::Space => line.split_whitespace().collect(),
        }
    }
}

impl Columns {
    pub fn of_header(line: &str) -> Option<Self> {
        if !line.contains("oss") || !HEADER.is_match(line) {
            return None;
        }
        [Separator::Comma, Separator::Border, Separator::Space].into_iter().find_map(|separator| {
            let name = |cell: &str| cell.trim().replace(' ', "_");
            let names = Vec::from_iter(separator.split(line).into_iter().map(name));
            (names.len() > 1).then_some(Self { names, separator })
        })
    }

    /// A row as a line of `name=value` fields, or none if the line is no row.
    pub fn named(&self, line: &str) -> Option<String> {
        let cells = self.separator.split(line);
        if !cells.first()?.bytes().all(|byte| byte.is_ascii_digit() || b"./".contains(&byte)) {
            return None;
        }
        // mlx-lm puts `val 2.1` into the column of the training loss.
        if let Some(loss) = cells.get(1)?.strip_prefix("val ") {
            return Some(format!("{}={} | val_loss={loss}", self.names[0], cells[0]));
        }
        let fields = self.names.iter().zip(&cells).map(|(name, cell)| format!("{name}={cell}"));
        (cells.len() == self.names.len()).then(|| Vec::from_iter(fields).join(" | "))
    }
}
