//! Reads JSON lines, as pi-autoresearch writes them, or a JSON array into a sheet.

use std::borrow::Cow;
use std::rc::Rc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::limits::{self, DEEPEST, LONGEST_PATH, MOST_COLUMNS, MOST_ROWS};
use super::sheet::{Cells, Declared, Sheet};
use super::{columns, direction};
use crate::support::error::problem;
use crate::support::python_json;
use crate::support::text::{compile, is_among};

const TITLE_LINES: usize = 5;
/// The values of `type` that name an experiment.
const RUNS: &str = "experiment run result trial";
/// The keys under which a document holds its array of experiments.
const LISTS: &str = "experiments runs results trials history records iterations";

/// The text with its comment lines and Markdown fences left empty.
pub fn without_comments(text: &str) -> Cow<'_, str> {
    compile("(?m)^[ \t]*(#|//|```).*").replace_all(text, "")
}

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
    let mut declared = None;
    let json = python_json::with_nulls(text);
    let items = items(&json)
        .map_err(|cause| problem(python_json::damage(text, &cause), "correct that line"))?;
    limits::check_rows(items.iter())?;
    for (line, item) in items {
        let mut object =
            match serde_json::from_str::<Map<String, Value>>(item.trim_end().trim_end_matches(','))
            {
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
            Some("config") if !object.contains_key("status") => {
                segment += 1;
                declared = declared_metric(&object).map(Rc::new).or(declared);
                continue;
            }
            Some(kind) if !is_run && !is_among(RUNS, kind) => {
                sheet.skip(line, format!("a `{kind}` entry, not an experiment"));
                continue;
            }
            _ => {}
        }
        if let Some(Value::Object(numbers)) = object.shift_remove("metrics") {
            for (key, value) in numbers {
                object.entry(key).or_insert(value);
            }
        }
        let values =
            object.into_iter().map(|(key, value)| (columns.insert_full(key).0, value)).collect();
        sheet.rows.push(Cells { line, segment, declared: declared.clone(), values });
        limits::check_columns(columns.len())?;
    }
    sheet.columns = columns.into_iter().collect();
    add_nested_columns(&mut sheet);
    Ok(sheet)
}

/// Gives each value inside an object a column, named by its path.
fn add_nested_columns(sheet: &mut Sheet) {
    let mut paths = IndexSet::new();
    for cells in &mut sheet.rows {
        let mut nested = Vec::new();
        for (&column, value) in &cells.values {
            if let Value::Object(object) = value {
                collect_leaves(&sheet.columns[column], object, &mut paths, &mut nested);
            }
        }
        cells.values.extend(nested.into_iter().map(|(at, own)| (sheet.columns.len() + at, own)));
    }
    sheet.nested = paths.len();
    sheet.columns.extend(paths);
}

fn collect_leaves(
    outer: &str,
    object: &Map<String, Value>,
    paths: &mut IndexSet<String>,
    leaves: &mut Vec<(usize, Value)>,
) {
    for (key, value) in object.iter().filter(|(key, _)| outer.len() + key.len() < LONGEST_PATH) {
        let path = format!("{outer}.{key}");
        match value {
            Value::Object(inner) => collect_leaves(&path, inner, paths, leaves),
            Value::Array(_) => {}
            _ if paths.len() >= MOST_COLUMNS && !paths.contains(&path) => {}
            _ => leaves.push((paths.insert_full(path).0, value.clone())),
        }
    }
}

fn declared_metric(config: &Map<String, Value>) -> Option<Declared> {
    let text = |keys: &str| {
        let is_wanted = |key: &str| is_among(keys, &columns::normalised(key).replace('_', ""));
        config.iter().filter(|(key, _)| is_wanted(key)).find_map(|(_, value)| value.as_str())
    };
    let name = text("metricname").or(text("metric primarymetric")).filter(|own| !own.is_empty());
    let higher_is_better =
        text("bestdirection direction metricdirection").and_then(direction::stated);
    let name = name.or(higher_is_better.and(Some("metric")))?.to_owned();
    Some(Declared { name, higher_is_better })
}

/// Each item's text, with the number of its first line.
fn items(text: &str) -> serde_json::Result<Vec<(usize, &str)>> {
    let array: Vec<&RawValue> = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)?
    } else if let Some(list) = list_in_document(text) {
        list
    } else {
        // Objects may span lines. Where one is damaged, each line stands alone.
        let objects = serde_json::Deserializer::from_str(text).into_iter();
        match objects.take(MOST_ROWS + 1).collect() {
            Ok(objects) => objects,
            Err(_) => {
                let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
                return Ok(lines.take(MOST_ROWS + 1).collect());
            }
        }
    };
    let (mut line, mut counted) = (1, 0);
    let numbered = array.into_iter().map(|item| {
        let start = item.get().as_ptr() as usize - text.as_ptr() as usize;
        line += text[counted..start].matches('\n').count();
        counted = start;
        (line, item.get())
    });
    Ok(numbered.collect())
}

/// The array of a document such as `{"experiments": [...]}`.
fn list_in_document(text: &str) -> Option<Vec<&RawValue>> {
    let document: IndexMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let lists = LISTS.split(' ').filter_map(|key| document.get(key));
    lists
        .filter_map(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok())
        .find(|list| list.first().is_some_and(|item| item.get().starts_with('{')))
}
