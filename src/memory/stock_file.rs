//! The five columns of autoresearch's `results.tsv`, which its notebook reads.

use anyhow::Result;

use super::Memory;
use crate::record::{Record, State};
use crate::support::text::one_line;

pub fn render<'a>(
    memory: &Memory,
    records: impl IntoIterator<Item = &'a Record>,
) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().delimiter(b'\t').from_writer(Vec::new());
    writer.write_record([
        "commit",
        &cell(&memory.metric.name),
        "memory_gb",
        "status",
        "description",
    ])?;
    for record in records.into_iter().filter(|record| record.state().has_verdict()) {
        let value = match record.valid_value() {
            Some(value) => Some(format!("{value:.6}"))
                .filter(|text| text.parse() == Ok(value))
                .unwrap_or(value.to_string()),
            None if record.state() == State::Crash => "0.000000".to_owned(),
            // The notebook would plot a discard at 0 as the best run of the night.
            None => String::new(),
        };
        let megabytes = record.number("peak_vram_mb").or(record.number("peak_memory_mb"));
        let gigabytes =
            record.number("memory_gb").or(megabytes.map(|megabytes| megabytes / 1024.0));
        let commit: String =
            record.training.commit.iter().flat_map(|commit| commit.chars()).take(7).collect();
        let memory_gb = format!("{:.1}", gigabytes.unwrap_or(0.0));
        writer.write_record([
            &cell(&commit),
            &value,
            &memory_gb,
            &record.state().status().to_string(),
            &cell(&record.delta),
        ])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A text as a cell. A leading apostrophe keeps a spreadsheet from running it as a formula.
fn cell(text: &str) -> String {
    let line = one_line(text, usize::MAX);
    if line.starts_with(['=', '+', '-', '@']) { format!("'{line}") } else { line }
}
