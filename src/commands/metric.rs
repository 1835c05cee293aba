use anyhow::Result;

use super::flags::direction::DirectionFlags;
use super::{Answer, Context};
use crate::memory::Memory;
use crate::record::{Record, State};
use crate::support::error::misuse;
use crate::support::numbers::some_of;

/// Show the metric and its direction, or correct the direction
///
/// A correction works out every gain anew, and updates duse.toml. The verdicts stay, since they say
/// which changes the code has.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    direction: DirectionFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?.with_direction(args.direction.given());
    let answer = |memory: &mut Memory| {
        memory.ensure_direction()?;
        if memory.metric.is_kernel_time() && memory.metric.higher_is_better {
            return Err(misuse("a lower kernel time is always better", "give --lower-is-better"));
        }
        let reminder = args.direction.given().map(|_| "if git tracks duse.toml, commit it\n");
        cx.answer(&memory.metric, || describe(memory) + reminder.unwrap_or("") + &cx.next("list"))
    };
    if args.direction.given().is_some() { store.update(answer) } else { answer(&mut store.read()?) }
}

/// The metric, any doubt of its direction, and the verdicts that go against it.
pub fn describe(memory: &Memory) -> String {
    let mut text = format!("the metric is {}\n", memory.metric.describe());
    text.extend(memory.metric.doubt_of_direction().map(|doubt| format!("note: {doubt}\n")));
    for (state, sign, finding) in [
        (State::Keep, -1.0, "kept, but worse than their baselines"),
        (State::Discard, 1.0, "discarded, but better than their baselines"),
    ] {
        let goes_against = |record: &&Record| {
            let is_clear = |gain: f64| sign * gain > record.noise.unwrap_or(0.0);
            record.state() == state
                && !(record.is_repeat() || record.is_dropped() || record.is_overtaken())
                && record.improvement.is_some_and(is_clear)
        };
        let ids = memory.records.iter().filter(goes_against).map(|own| format!("#{}", own.id));
        let ids = Vec::from_iter(ids);
        text.extend((!ids.is_empty()).then(|| format!("{finding}: {}\n", some_of(&ids))));
    }
    text
}
