//! Reads JSON lines, as pi-autoresearch writes them, or a JSON array into a sheet.

use std::borrow::Cow;

use anyhow::Result;
use indexmap::IndexSet;
use regex::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::limits::{self, DEEPEST};
use super::sheet::{Cells, Declared, Sheet};
use crate::support::error::problem;

const TITLE_LINES: usize = 5;

pub fn is_json(text: &str) -> bool {
    let start = text.trim_start();
    let inside = start.strip_prefix('[').map_or(start, str::trim_start);
    let mut first_lines = text.lines().take(TITLE_LINES);
    inside.starts_with('{')
        || inside.trim_end() == "]"
        || first_lines.any(|line| line.starts_with("{\"") && line.trim_end().ends_with('}'))
}

pub fn read(text: &str) -> Result<Sheet> {
    limits::check_cells(text, b',')?;
    let mut sheet = Sheet::default();
    let mut columns = IndexSet::new();
    let mut segment = 0;
    let mut other_metric = None;
    for (line, item) in items(&without_nan(text))? {
        let mut object = match serde_json::from_str::<Map<String, Value>>(item) {
            Ok(object) if object.values().all(|value| limits::depth(value) < DEEPEST) => object,
            Err(cause) if !cause.to_string().starts_with("recursion limit") => {
                sheet.skip(line, format!("not a JSON object (column {})", cause.column()));
                continue;
            }
            _ => {
                sheet.skip(line, format!("nested more than {DEEPEST} levels deep"));
                continue;
            }
        };
        let is_run = object.contains_key("status") || object.contains_key("metric");
        match object.get("type").and_then(Value::as_str) {
            Some("config") => {
                segment += 1;
                let declared = declared_metric(&object);
                let first = sheet.declared.as_ref().filter(|_| !sheet.rows.is_empty());
                other_metric = declared
                    .clone()
                    .filter(|declared| first.is_some_and(|first| first != declared));
                if other_metric.is_none() {
                    sheet.declared = declared.or(sheet.declared.take());
                }
                continue;
            }
            Some(kind) if !is_run => {
                sheet.skip(line, format!("a `{kind}` entry, not an experiment"));
                continue;
            }
            _ => {}
        }
        if let Some(other) = &other_metric {
            sheet.skip(line, format!("measures {}, and one memory holds one metric", other.name));
            continue;
        }
        if let Some(Value::Object(numbers)) = object.shift_remove("metrics") {
            for (key, value) in numbers {
                object.entry(key).or_insert(value);
            }
        }
        let values =
            object.into_iter().map(|(key, value)| (columns.insert_full(key).0, value)).collect();
        sheet.rows.push(Cells { line, segment, values });
        limits::check_columns(columns.len())?;
    }
    sheet.columns = columns.into_iter().collect();
    Ok(sheet)
}

/// The text with `null` for each number that is not finite. Python's `json` writes a diverged loss
/// as a bare `NaN`, which is not JSON.
fn without_nan(text: &str) -> Cow<'_, str> {
    let token = Regex::new(r#""(?:[^"\\\n]|\\.)*"?|NaN|-?Infinity"#).expect("a valid pattern");
    token.replace_all(text, |found: &Captures<'_>| {
        if found[0].starts_with('"') { found[0].to_owned() } else { "null".to_owned() }
    })
}

fn declared_metric(config: &Map<String, Value>) -> Option<Declared> {
    Some(Declared {
        name: config.get("metricName")?.as_str()?.to_owned(),
        higher_is_better: config
            .get("bestDirection")
            .and_then(Value::as_str)
            .map(|way| way.eq_ignore_ascii_case("higher")),
    })
}

/// Each item's text, with the number of its first line.
fn items(text: &str) -> Result<Vec<(usize, &str)>> {
    if !text.trim_start().starts_with('[') {
        limits::check_rows(text.lines())?;
        return Ok((1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).collect());
    }
    let array: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|cause| problem(cause, "correct that line"))?;
    limits::check_rows(array.iter())?;
    let (mut line, mut counted) = (1, 0);
    let numbered = array.into_iter().map(|item| {
        let start = item.get().as_ptr() as usize - text.as_ptr() as usize;
        line += text[counted..start].matches('\n').count();
        counted = start;
        (line, item.get())
    });
    Ok(numbered.collect())
}
