//! Words that the pages, the Markdown and the status share.

use crate::memory::describe::comparison;
use crate::record::{Metric, TurnCost, Verification};

pub fn duration(seconds: f64) -> String {
    match seconds {
        3600.0.. => format!("{:.1} hours", seconds / 3600.0),
        90.0.. => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} s", seconds.max(0.0)),
    }
}

/// An agent's time, with its tokens and their cost as far as they are known.
pub fn turn_cost(turn: &TurnCost) -> String {
    let TurnCost { seconds, input_tokens, output_tokens, cost, usage_estimated } = *turn;
    let (mut text, about) = (duration(seconds), if usage_estimated { "about " } else { "" });
    if input_tokens > 0 || output_tokens > 0 {
        text += &format!(", {about}{input_tokens} tokens in and {output_tokens} out");
    }
    text.extend(cost.map(|cost| format!(", at a cost of {about}{cost:.2}")));
    text
}

/// What `verify --each` says of one keep.
pub fn part_in_gain(metric: &Metric, verification: &Verification, id: u64) -> Option<String> {
    let each = verification.each.iter().find(|each| each.id == id)?;
    let verdict = if each.comparison.confirmed { "Confirmed" } else { "Not confirmed" };
    let against = if each.against_parent { ", against its parent" } else { "" };
    Some(format!("{verdict}{against}: it {}", comparison(metric, &each.comparison)))
}
