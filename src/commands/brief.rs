use anyhow::Result;

use super::{Answer, Context};
use crate::decide;
use crate::night::brief::{Brief, LocalBaseline};
use crate::policy::dimension::Rule;
use crate::support::text::{one_line, shell_word};

/// Print all that an agent needs for its next experiment, in at most 6,000 characters
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &Context, _: Args) -> Result<Answer> {
    let store = cx.store()?;
    let memory = store.read()?;
    let choice = decide::dimension::choose(&memory, Rule::default());
    let here = LocalBaseline::of(&store.location, &memory);
    let brief = Brief::new(&memory, &choice, &here);
    let next = match brief.needs_baseline {
        _ if memory.metric.is_kernel_time() => "select --start".to_owned(),
        true => "try -m baseline".to_owned(),
        false => {
            format!("try -d {} -m 'WHAT CHANGED'", shell_word(&one_line(choice.selected(), 100)))
        }
    };
    cx.answer(&brief, || format!("{}\n{}", brief.text(), cx.next(&next)))
}
