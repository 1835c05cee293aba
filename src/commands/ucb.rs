use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::decide::dimension::DimensionChoice;
use crate::memory::Memory;
use crate::memory::describe::{pass_line, pins_and_bans, rescue_line};
use crate::night::steering::Steering;
use crate::policy::dimension::{Arm, Reward, Rule};
use crate::record::{RescueEntry, Uses};
use crate::report::records::RescueView;
use crate::report::scores::dimension_table;
use crate::support::text::shell_word;

const RESCUES_SHOWN: usize = 10;
const PASSES_SHOWN: usize = 5;

/// Score the dimensions by UCB1, and choose the next kind of change
#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// What a dimension is rewarded for
    #[arg(long, value_parser = values::choice::<Reward>(), default_value_t, ignore_case = true)]
    reward: Reward,
    /// Weight of the exploration bonus [default: 0.1, or 1 with --reward raw]
    #[arg(long, value_name = "C", value_parser = values::not_negative)]
    exploration_coef: Option<f64>,
}

#[derive(Serialize)]
struct NamedArm<'a> {
    name: &'a str,
    #[serde(flatten)]
    arm: &'a Arm,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    answer(cx, &store.read()?, &Steering::here(&store), &args)
}

pub fn answer(cx: &Context, memory: &Memory, steering: &Steering, args: &Args) -> Result<Answer> {
    let choice = steering.choose(memory, Rule::new(args.reward, args.exploration_coef));
    let arms = choice.dimensions.iter().zip(&choice.scores.arms);
    let rescue: Vec<&RescueEntry> =
        memory.rescue.iter().filter(|entry| entry.is_in(choice.selected())).collect();
    let uses = memory.rescue_uses();
    let json = json!({
        "selected": choice.selected(),
        "total": choice.scores.total,
        "rule": choice.rule,
        "dimensions": arms.map(|(dimension, arm)| NamedArm { name: &dimension.name, arm }).collect::<Vec<_>>(),
        "pinned": choice.night.pinned,
        "banned": choice.night.banned,
        "passes": memory.passes,
        "rescue": rescue.iter().map(|entry| RescueView::of(&uses, entry)).collect::<Vec<_>>(),
    });
    cx.answer(&json, || text(cx, memory, &choice, &rescue, &uses))
}

fn text(
    cx: &Context,
    memory: &Memory,
    choice: &DimensionChoice,
    rescue: &[&RescueEntry],
    uses: &Uses<'_>,
) -> String {
    let mut text = dimension_table(choice) + &pins_and_bans(&choice.night, usize::MAX);
    let passes = &memory.passes[memory.passes.len().saturating_sub(PASSES_SHOWN)..];
    text.extend(passes.iter().map(|pass| pass_line(pass, 200)));
    let older = rescue.len().saturating_sub(RESCUES_SHOWN);
    if older > 0 {
        text += &format!("rescue: {older} older entries are in `duse rescue list`\n");
    }
    for entry in &rescue[older..] {
        text += &format!("rescue {}", rescue_line(uses, entry, 200));
    }
    let (command, outcome) = match &memory.settings.command {
        _ if memory.metric.is_kernel_time() => ("log", " --parent ID --gen-time X"),
        Some(_) => ("try", ""),
        None => ("log", " --from-log run.log"),
    };
    text + &cx
        .next(&format!("{command} -d {} -m 'WHAT CHANGED'{outcome}", shell_word(choice.selected())))
}
