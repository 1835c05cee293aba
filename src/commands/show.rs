use anyhow::Result;
use serde_json::Value;

use super::flags::values;
use super::{Answer, Context};
use crate::memory::View;
use crate::memory::describe::rescue_line;
use crate::os::files::read_text;
use crate::report::records;
use crate::support::numbers::ABSENT;
use crate::support::text::excerpt;

const LONGEST_DIFF: usize = 20_000;

/// Show one record in full, with its diff
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The record's id
    #[arg(value_parser = values::id)]
    id: u64,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let memory = cx.store()?.read()?;
    let record = memory.get(args.id)?;
    let json = serde_json::to_value(View(&memory, record))?;
    let patch = record
        .training
        .patch
        .as_ref()
        .and_then(|path| memory.stored_file(path))
        .map(|file| read_text(&file))
        .transpose()?;
    cx.answer(&json, || {
        let cases = record.kernel.cases.as_deref();
        let is_listed = |key: &str| key != "cases" || cases.is_none();
        let entries = || json.as_object().into_iter().flatten().filter(|(key, _)| is_listed(key));
        let width = entries().map(|(key, _)| key.chars().count()).max().unwrap_or(0).min(30);
        let mut text = String::new();
        for (key, value) in entries() {
            let value = match value {
                Value::Null => ABSENT.to_owned(),
                Value::String(text) => text.replace('\n', &format!("\n{:width$}  ", "")),
                other => other.to_string(),
            };
            text += &format!("{key:width$}  {value}\n");
        }
        text.extend(cases.map(|cases| format!("\n{}", records::cases(cases))));
        let uses = memory.rescue_uses();
        for entry in memory.rescue.iter().filter(|entry| entry.from_experiment == args.id) {
            text += &format!("rescue {}", rescue_line(&uses, entry, usize::MAX));
        }
        text + &patch
            .map(|patch| format!("\n{}", excerpt(&patch, LONGEST_DIFF)))
            .unwrap_or_default()
    })
}
