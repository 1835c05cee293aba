//! Splits a TSV, CSV or Markdown table into a sheet.

use anyhow::Result;
use serde_json::Value;

use super::SkipReason;
use super::columns::{self, DESCRIPTION, STOCK};
use super::limits::{self, MOST_COLUMNS};
use super::sheet::{Cells, Sheet};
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
            "no line is a header with a metric, or a row of the stock results.tsv",
            "name the metric's column with --metric, or add a header such as: commit, val_bpb, status, description",
        )
    })?;
    limits::check_cells(text, separator)?;
    let mut sheet = Sheet::default();
    sheet.columns = header
        .map_or(STOCK.map(str::to_owned).into(), |index| split_line(&lines[index], separator));
    let first = header.map_or(0, |index| index + 1);
    for (index, line) in lines[..header.unwrap_or(0)].iter().enumerate() {
        if split_line(line, separator).iter().any(|cell| !cell.is_empty()) {
            sheet.skip(index + 1, SkipReason::AboveHeader);
        }
    }
    let width = sheet.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    limits::check_columns(width)?;
    sheet.columns.truncate(width);
    let description_is_last = columns::find(&sheet.columns, DESCRIPTION) == Some(width - 1);
    for (offset, mut cells) in split(&lines[first..].join("\n"), separator) {
        let line = first + offset;
        if cells.iter().all(|cell| cell.trim_matches([' ', '-', ':']).is_empty()) {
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
        if cells.len() > width && !description_is_last && separator != b'\t' {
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
        sheet.rows.push(Cells { line, segment: 0, values });
    }
    Ok(sheet)
}

/// The separator, and the header's index unless the file starts with a stock row.
fn find_layout(lines: &[String], metric: Option<&str>) -> Option<(u8, Option<usize>)> {
    let search = |separators: &[u8]| {
        lines.iter().take(TITLE_LINES).enumerate().find_map(|(index, line)| {
            separators.iter().find_map(|&separator| {
                let cells = split_line(line, separator);
                let is_stock_row = cells.len() >= 4
                    && Status::from_word(&cells[3]).is_some()
                    && !cells[1].contains(char::is_alphabetic);
                let is_header = columns::is_header(&cells, metric);
                (is_header || is_stock_row).then_some((separator, is_header.then_some(index)))
            })
        })
    };
    // Spaces come last, because a title splits at them too.
    search(&SEPARATORS[..4]).or_else(|| search(&SEPARATORS[4..]))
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
                line.trim().trim_start_matches('|').split('|').map(str::to_owned).collect()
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
