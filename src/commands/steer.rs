use anyhow::Result;
use serde_json::json;

use super::{Answer, Context};
use crate::memory::Memory;
use crate::memory::describe::pins_and_bans;
use crate::night::steering::{Steering, lack_of_agent};
use crate::policy::dimension::Rule;
use crate::support::text::one_line;

/// Pin or ban dimensions for this branch's night, also while a loop runs
///
/// Pins and bans add up, and end with the night. With no flag, this shows them.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Select only among the pinned dimensions
    #[arg(long, value_name = "DIMENSION", num_args = 1.., value_delimiter = ',')]
    pin: Vec<String>,
    /// Never select or run these. Banning `tuning` stops the tuner
    #[arg(long, value_name = "DIMENSION", num_args = 1.., value_delimiter = ',')]
    ban: Vec<String>,
    /// Lift all pins and bans, before any are added
    #[arg(long)]
    clear: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let steering = Steering::here(&store);
    let answer = |memory: &Memory| {
        let choice = steering.choose(memory, Rule::default());
        let json = json!({
            "night": steering.night(memory).map(|night| night.id),
            "pinned": choice.night.pinned,
            "banned": choice.night.banned,
            "selected": choice.selected(),
        });
        cx.answer(&json, || {
            let lines = pins_and_bans(&choice.night, usize::MAX);
            let state = if lines.is_empty() { "nothing is pinned or banned\n" } else { &lines };
            let lack = lack_of_agent(&store).unwrap_or_default();
            format!("{state}selected: {}\n{lack}", one_line(choice.selected(), 100))
        })
    };
    if args.pin.is_empty() && args.ban.is_empty() && !(args.clear && store.exists()) {
        return answer(&store.read()?);
    }
    store.update(|memory| {
        let id = steering.join(memory);
        if args.clear {
            let night = memory.night_mut(id);
            night.pinned.clear();
            night.banned.clear();
        }
        memory.steer(id, &args.pin, &args.ban)?;
        answer(memory)
    })
}
