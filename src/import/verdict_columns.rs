//! Which columns hold verdicts, and what they say of a row together.

use serde_json::Value;

use super::columns::{self, DESCRIPTION, STATUS};
use super::number;
use super::sheet::{Cells, Sheet};
use super::verdict::Verdict::{self, Crash, Discard, Keep, NotKept, Ran};
use super::verdict::{flag, words_of};
use crate::record::Status;
use crate::support::text::is_among;

/// What a column is about. A column counts only where those of an earlier kind leave a row open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Whether the change was kept.
    Decision,
    /// How the run went.
    Report,
    /// Only that the change was not taken back.
    NotReverted,
}

/// The last words of columns' names, with what a yes and a no mean there.
const NAMES: [(&str, Kind, [Verdict; 2]); 6] = [
    (
        "decision verdict keep kept accept accepted promoted adopted merged retained committed",
        Kind::Decision,
        [Keep, NotKept],
    ),
    ("discard discarded revert reverted rejected rollback", Kind::Decision, [Discard, Keep]),
    ("improved better best", Kind::Report, [Keep, NotKept]),
    ("status outcome result state action passed conclusion", Kind::Report, [Ran, NotKept]),
    ("success ok correct correctness valid", Kind::Report, [Ran, Crash]),
    ("crash crashed failed diverged timeout oom", Kind::Report, [Crash, Ran]),
];
/// The words that may stand before those. Another, as in `parent_status`, names something else.
const BEFORE_NAME: &str = "is was has new run exp experiment trial job final gate eval keep change candidate should test tests check checks";
/// Words that make a column of any name one of decisions.
const DECISIONS: &str =
    "keep kept discard discarded revert reverted accept accepted reject rejected rollback";
/// Words that make a column of any name one of reports, if it holds nothing else.
const OUTCOMES: &str = "pass passed fail failed";
/// A column with one of these in its name is about another row, or about a forecast.
const ELSEWHERE: &str = "parent prev previous prior expected predicted next";

struct Column {
    index: usize,
    kind: Kind,
    /// What a yes and a no mean.
    flags: Option<[Verdict; 2]>,
    /// What an empty cell means.
    blank: Option<Verdict>,
}

/// What a file says of one row.
#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    Nothing,
    Verdict(Verdict),
    NotUnderstood(String),
}

pub struct VerdictColumns {
    /// The column that is named for the verdict.
    pub status: Option<usize>,
    columns: Vec<Column>,
}

impl VerdictColumns {
    /// Finds them by their names and by their cells. The column of `metric` is none of them.
    pub fn of(sheet: &Sheet, metric: Option<&str>) -> Self {
        let status = sheet.find(STATUS);
        let metric = metric.map(columns::normalised);
        let found = (0..sheet.columns.len())
            .filter(|&index| Some(columns::normalised(&sheet.columns[index])) != metric)
            .filter_map(|index| Column::of(sheet, index, status == Some(index)));
        let (mut columns, nested): (Vec<_>, Vec<_>) =
            found.partition(|column| column.index < sheet.own_columns().len());
        let best = columns.iter().map(|column| column.kind).min();
        columns.extend(nested.into_iter().filter(|own| best.is_none_or(|best| own.kind < best)));
        Self { status, columns }
    }

    pub fn includes(&self, index: usize) -> bool {
        self.columns.iter().any(|column| column.index == index)
    }

    /// The verdict of the status column, if it is one of the plain words.
    pub fn plain_status(&self, cells: &Cells) -> Option<Status> {
        let word = cells.text(self.status?);
        Status::from_word(word.trim_matches(|c: char| !c.is_alphanumeric() && c != '?'))
    }

    pub fn read(&self, cells: &Cells) -> Said {
        let verdicts = self.columns.iter().filter_map(|own| own.read_with_kind(cells));
        match self.plain_status(cells) {
            Some(Status::Keep) if verdicts.clone().any(|own| own == (Kind::Decision, Discard)) => {
                return Said::Verdict(Discard);
            }
            Some(status) => return Said::Verdict(status.into()),
            None => {}
        }
        let decided = verdicts.clone().filter(|(_, verdict)| *verdict != Ran).min();
        let has_crashed = verdicts.clone().any(|(_, verdict)| verdict == Crash);
        let unknown = self
            .columns
            .iter()
            .find(|own| own.read(cells).is_none() && !says_nothing(&cells.text(own.index)));
        match (decided, unknown) {
            (Some((Kind::Report | Kind::NotReverted, Keep)) | None, Some(column)) => {
                Said::NotUnderstood(cells.text(column.index).into_owned())
            }
            (Some((_, Discard)), _) if has_crashed => Said::Verdict(NotKept),
            (Some((_, verdict)), _) => Said::Verdict(verdict),
            (None, None) if verdicts.count() > 0 => Said::Verdict(Ran),
            (None, None) => Said::Nothing,
        }
    }
}

/// A question mark stands for no value, but for a verdict that is in doubt.
fn says_nothing(cell: &str) -> bool {
    number::is_blank(cell) && cell != "?"
}

impl Column {
    fn of(sheet: &Sheet, index: usize, is_status: bool) -> Option<Self> {
        let mut name = words_of(sheet.columns[index].rsplit('.').next()?);
        if name.len() > 1 {
            name.pop_if(|last| last == "change");
        }
        let (last, before) = name.split_last()?;
        let named = NAMES
            .iter()
            .find(|(names, ..)| is_among(names, last))
            .filter(|_| before.iter().all(|word| is_among(BEFORE_NAME, word)));
        let starts_with_decision = |cell: &str| {
            let first = cell.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
            first.is_some_and(|word| is_among(DECISIONS, &word.to_lowercase()))
        };
        let decides = sheet.cells(index).any(|cell| starts_with_decision(&cell));
        let is_outcome = |cell: &str| is_among(OUTCOMES, &cell.to_lowercase());
        let is_of_outcomes = || {
            sheet.cells(index).next().is_some() && sheet.cells(index).all(|own| is_outcome(&own))
        };
        let has_objects =
            sheet.rows.iter().any(|row| row.values.get(&index).is_some_and(Value::is_object));
        if (named.is_none() && !decides && !is_of_outcomes())
            || has_objects
            || name.iter().any(|word| is_among(ELSEWHERE, word))
        {
            return None;
        }
        // A number under `status` may be an exit code, and one under `failed` a count.
        let is_numeric = !sheet.is_text(index);
        let is_flag = |cell: &str| flag(cell).is_some();
        let flags = named.map(|(.., flags)| *flags).filter(|flags| {
            !is_numeric || (*flags != [Ran, NotKept] && sheet.cells(index).all(|own| is_flag(&own)))
        });
        let is_prose = DESCRIPTION.contains(&last.as_str());
        let is_understood = |cell: &str| {
            let is_prose = is_prose || (named.is_none() && cell.contains(' '));
            let read = if is_prose { Verdict::of_word } else { Verdict::of };
            (flags.is_some() && is_flag(cell)) || read(cell).is_some()
        };
        let is_named_decision = named.is_some_and(|(_, kind, _)| *kind == Kind::Decision);
        let is_one = is_status
            || (is_named_decision && !is_numeric && index < sheet.own_columns().len())
            || sheet.is_mostly(index, is_understood);
        let kind = if decides || is_named_decision { Kind::Decision } else { Kind::Report };
        // A column that only ticks the keeps says no with an empty cell.
        let only_ticks = flags == Some([Keep, NotKept])
            && sheet.cells(index).next().is_some()
            && sheet.cells(index).all(|cell| flag(&cell) == Some(true));
        let blank = (only_ticks && is_named_decision).then_some(NotKept);
        is_one.then_some(Self { index, kind, flags, blank })
    }

    fn read_with_kind(&self, cells: &Cells) -> Option<(Kind, Verdict)> {
        let verdict = self.read(cells)?;
        let is_not_reverted = self.flags == Some([Discard, Keep]) && verdict == Keep;
        Some((if is_not_reverted { Kind::NotReverted } else { self.kind }, verdict))
    }

    fn read(&self, cells: &Cells) -> Option<Verdict> {
        let cell = cells.text(self.index);
        match self.flags.zip(flag(&cell)) {
            Some(([yes, no], is_yes)) => Some(if is_yes { yes } else { no }),
            None if says_nothing(&cell) => self.blank,
            None => Verdict::of(&cell),
        }
    }
}
