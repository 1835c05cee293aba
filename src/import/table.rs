//! Splits a TSV, CSV or Markdown table into a sheet.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::Value;

use super::columns::{self, DESCRIPTION, STOCK};
use super::limits::{self, MOST_COLUMNS};
use super::sheet::{Cells, Sheet};
use super::verdict::Verdict;
use super::{SkipReason, direction, number};
use crate::record::Status;
use crate::support::error::problem;

const SEPARATORS: [u8; 5] = *b"\t,;| ";
/// How far down the header is looked for.
const TITLE_LINES: usize = 50;

pub fn read(text: &str, metric: Option<&str>) -> Result<Sheet> {
    limits::check_lines(text)?;
    // `echo` without -e writes a backslash and a t.
    let unescape =
        |line: &str| if line.contains('\t') { line.to_owned() } else { line.replace("\\t", "\t") };
    let lines: Vec<String> = text
        .lines()
        .map(|line| if line.matches("\\t").count() >= 3 { unescape(line) } else { line.to_owned() })
        .collect();
    let (separator, header) = find_layout(&lines, metric).ok_or_else(|| {
        problem(
            "it has no header, and does not start with a row of the stock results.tsv",
            "add a line that names the columns, such as: commit, val_bpb, status, description",
        )
    })?;
    limits::check_cells(text, separator)?;
    let columns = header
        .map_or(STOCK.map(str::to_owned).into(), |index| split_line(&lines[index], separator));
    let mut sheet = Sheet { columns, ..Sheet::default() };
    let first = header.map_or(0, |index| index + 1);
    for (index, line) in lines[..header.unwrap_or(0)].iter().enumerate() {
        if split_line(line, separator).iter().any(|cell| !cell.is_empty()) {
            sheet.skip(index + 1, SkipReason::AboveHeader);
        }
    }
    sheet.higher_is_better = lines[..first].iter().find_map(|line| stated_direction(line));
    let width = sheet.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    limits::check_columns(width)?;
    sheet.columns.truncate(width);
    let description_is_last = columns::find(&sheet.columns, DESCRIPTION) == Some(width - 1);
    for (offset, mut cells) in split(&lines[first..].join("\n"), separator) {
        let line = first + offset;
        if cells.iter().all(|cell| cell.trim_matches([' ', '-', ':', '`']).is_empty()) {
            continue;
        }
        if cells.len() == 1 && description_is_last && separator != b' ' {
            // Typed with spaces, where an editor would not insert a tab.
            let spaced = split_line(&cells[0], b' ');
            if spaced.len() >= width
                && spaced[..width].iter().any(|word| Status::from_word(word).is_some())
            {
                cells = spaced;
                join_surplus(&mut cells, width, b' ');
            }
        }
        while cells.len() > width && cells.last().is_some_and(|cell| cell.trim().is_empty()) {
            cells.pop();
        }
        // Surplus cells are the description's, unless it would start with the cell before it.
        let is_description = |cell: &str| {
            description_is_last
                && (separator == b' '
                    || !number::is_number(cell) && Status::from_word(cell).is_none())
        };
        if cells.len() > width && separator != b'\t' && !is_description(&cells[width - 1]) {
            sheet.skip(
                line,
                format!(
                    "{} cells under a header of {width}; quote the cell that holds the separator",
                    cells.len()
                ),
            );
            continue;
        }
        join_surplus(&mut cells, width, separator);
        let values = cells.iter().map(|cell| Value::from(cell.trim())).enumerate().collect();
        sheet.rows.push(Cells { line, values, ..Cells::default() });
    }
    Ok(sheet)
}

/// Reads a comment such as `# direction: higher`.
fn stated_direction(line: &str) -> Option<bool> {
    let (key, value) = line.strip_prefix('#')?.split_once([':', '='])?;
    direction::stated(value).filter(|_| columns::normalised(key).ends_with("direction"))
}

/// The separator, and the header's index unless the file starts with a stock row.
fn find_layout(lines: &[String], metric: Option<&str>) -> Option<(u8, Option<usize>)> {
    let lines = &lines[..lines.len().min(TITLE_LINES)];
    let layouts = |separators: &[u8]| {
        let layouts = separators.iter().filter_map(|&separator| {
            let rows = Vec::from_iter(lines.iter().map(|line| split_line(line, separator)));
            Some((find_start(&rows, metric, separator != b' ')?, separator))
        });
        layouts.min_by_key(|(start, _)| (start.is_doubtful, start.index))
    };
    // Spaces come last, because a title splits at them too.
    let (start, separator) = layouts(&SEPARATORS[..4]).or_else(|| layouts(&SEPARATORS[4..]))?;
    Some((separator, start.is_header.then_some(start.index)))
}

/// The line at which a table begins.
struct Start {
    index: usize,
    is_header: bool,
    /// Whether it is a header only by its place above a row of data.
    is_doubtful: bool,
}

fn find_start(rows: &[Vec<String>], metric: Option<&str>, allows_other: bool) -> Option<Start> {
    let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.is_empty()).count();
    let is_data =
        |cells: &Vec<String>| filled(cells) > 1 && cells.iter().any(|own| number::is_number(own));
    let known = rows.iter().position(|cells| columns::is_known_header(cells, metric));
    // Whatever splits into cells above a stock row may be its header.
    let first = rows[..known.unwrap_or(rows.len())]
        .iter()
        .position(|cells| filled(cells) >= 3 && !cells[0].starts_with("# "));
    if let Some(index) = first.filter(|&index| is_stock_row(&rows[index])) {
        return Some(Start { index, is_header: false, is_doubtful: false });
    }
    let index = known.or_else(|| {
        let data = rows.iter().position(is_data).filter(|_| allows_other)?;
        let is_header = |cells: &Vec<String>| {
            columns::is_names(cells)
                && filled(cells) + 1 >= filled(&rows[data])
                && cells.iter().any(|cell| cell.contains(char::is_alphabetic))
        };
        let headers = (0..data).filter(|&index| is_header(&rows[index]));
        let rank =
            |&index: &usize| (rows[index][0].starts_with('#'), Reverse(filled(&rows[index])));
        headers.min_by_key(rank)
    })?;
    Some(Start { index, is_header: true, is_doubtful: known.is_none() })
}

fn is_stock_row(cells: &[String]) -> bool {
    let is_number = |cell: &String| number::is_number(cell) || number::is_blank(cell);
    matches!(cells, [_, value, memory, status, ..] if is_number(value) && is_number(memory)
        && Verdict::of(status).is_some())
}

fn join_surplus(cells: &mut Vec<String>, width: usize, separator: u8) {
    if cells.len() > width {
        let joined = cells.split_off(width - 1).join(&char::from(separator).to_string());
        cells.push(joined);
    }
}

fn split_line(line: &str, separator: u8) -> Vec<String> {
    let cells =
        split(line, separator).into_iter().next().map(|(_, cells)| cells).unwrap_or_default();
    cells.iter().map(|cell| cell.trim().to_owned()).collect()
}

/// Each row's cells, with the number of its first line.
fn split(text: &str, separator: u8) -> Vec<(usize, Vec<String>)> {
    let by_line = |cut: &dyn Fn(&str) -> Vec<String>| (1..).zip(text.lines().map(cut)).collect();
    match separator {
        b' ' => return by_line(&|line| line.split_whitespace().map(str::to_owned).collect()),
        b'|' => {
            return by_line(&|line| {
                // A cell may hold a bar after a backslash.
                let line = line.trim().trim_start_matches('|').replace("\\|", "\0");
                line.split('|').map(|cell| cell.replace('\0', "|")).collect()
            });
        }
        _ => {}
    }
    let mut rows = Vec::new();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let quoted = well_quoted_row(rest, separator);
        let end = quoted.or(rest.find('\n')).unwrap_or(rest.len());
        let row = &rest[..end];
        if quoted.is_some() && row.contains('"') {
            let mut reader = csv::ReaderBuilder::new()
                .has_headers(false)
                .delimiter(separator)
                .from_reader(row.as_bytes());
            rows.extend(
                reader
                    .records()
                    .flatten()
                    .map(|cells| (line, cells.iter().map(str::to_owned).collect())),
            );
        } else {
            rows.push((line, row.split(char::from(separator)).map(str::to_owned).collect()));
        }
        line += row.matches('\n').count() + 1;
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    rows
}

/// Where the first row ends, if it is quoted as spreadsheets do. An agent's `echo` quotes nothing,
/// and its description that starts with a quote must not swallow the rows below.
fn well_quoted_row(text: &str, separator: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 0;
    for _ in 0..MOST_COLUMNS {
        if bytes.get(at) == Some(&b'"') {
            let start = at;
            loop {
                at += 2 + memchr::memchr(b'"', &bytes[at + 1..])?;
                if bytes.get(at) != Some(&b'"') {
                    break;
                }
            }
            if separator == b'\t'
                && text[start..at].contains('\n')
                && text[start..at].contains('\t')
            {
                return None;
            }
        } else {
            at += memchr::memchr2(separator, b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
        }
        match bytes.get(at) {
            None | Some(b'\n') => return Some(at),
            Some(&next) if next == separator => at += 1,
            Some(_) => return None,
        }
    }
    None
}
