use anyhow::Result;

use super::flags::values;
use super::{Answer, Context, ucb};
use crate::night::steering::Steering;

/// Skip a dimension that you have no idea for, and choose again
///
/// The default reward counts a pass as a try that gained nothing, and the dimension rests for the
/// next five experiments. A pass makes no record; `duse ucb` lists the newest.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The dimension to skip
    dimension: String,
    /// Why
    #[arg(short = 'm', long, allow_hyphen_values = true)]
    why: Option<String>,
    /// What the results so far have taught, for later briefs
    #[arg(long, value_name = "TEXT", value_parser = values::text, allow_hyphen_values = true)]
    lesson: Option<String>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let steering = Steering::here(&store);
    store.update(|memory| {
        let night = steering.night(memory).map(|night| night.id);
        memory.pass(night, &args.dimension, args.why.clone(), args.lesson.clone())?;
        ucb::answer(cx, memory, &steering, &ucb::Args::default())
    })
}
