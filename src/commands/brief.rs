use std::io::IsTerminal;

use anyhow::Result;

use super::{Answer, Context};
use crate::memory::{Memory, Store, View};
use crate::night::brief::{Brief, LocalBaseline};
use crate::night::steering::Steering;
use crate::policy::dimension::Rule;
use crate::report::records::experiment_account;
use crate::support::text::{one_line, shell_word};

/// Print all that an agent needs for its next experiment, in at most 6,000 characters
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &Context, _: Args) -> Result<Answer> {
    let store = cx.store()?;
    answer(cx, &store, &store.read()?)
}

/// What `try` and `wait` say of a finished experiment. Its text ends with the next brief, except on
/// a terminal, where that would push the verdict out of sight.
pub fn after_verdict(cx: &Context, store: &Store, id: u64) -> Result<Answer> {
    let memory = &store.read()?;
    let record = memory.get(id)?;
    let has_failed_baseline = record.parent.is_none() && !record.is_measured_keep();
    let ending = if cx.json || has_failed_baseline || std::io::stdout().is_terminal() {
        cx.next("brief")
    } else {
        format!("\nthe next brief:\n{}", answer(cx, store, memory)?.body)
    };
    cx.answer(&View(memory, record), || experiment_account(&memory.report_of(record)) + &ending)
}

fn answer(cx: &Context, store: &Store, memory: &Memory) -> Result<Answer> {
    let choice = Steering::here(store).choose(memory, Rule::default());
    let here = LocalBaseline::of(&store.location, memory);
    let brief = Brief::new(memory, &choice, &here);
    let next = match brief.needs_baseline {
        _ if memory.metric.is_kernel_time() => "select --start".to_owned(),
        true => "try -m baseline".to_owned(),
        false => {
            format!("try -d {} -m 'WHAT CHANGED'", shell_word(&one_line(choice.selected(), 100)))
        }
    };
    cx.answer(&brief, || format!("{}\n{}", brief.text(), cx.next(&next)))
}
