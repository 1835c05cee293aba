use anyhow::Result;

use super::flags::checked::DeviceName;
use super::{Answer, Context};
use crate::memory::{Memory, describe};
use crate::night::NightContext;
use crate::night::checkout::{Checkout, device};
use crate::night::experiment::lock_worktree;
use crate::night::experiment::recovery::{DeadEdit, clear_dead};
use crate::night::verify::{self, USUAL_RUNS, VerifyOptions};
use crate::os::signals;
use crate::policy::paired::FEWEST_PAIRS;
use crate::record::{KeepComparison, Verification};
use crate::support::table::table;
use crate::support::text::one_line;

const MOST_RUNS: u64 = 1000;

/// Run the night's first and best code on the same fresh seeds, and give the gain with its interval
///
/// The runs use checkouts of their own, so your files stay as they are. Another `verify` of the same
/// code adds its runs to the earlier ones.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many seeds to run each code on
    #[arg(long, value_name = "N", default_value_t = USUAL_RUNS as u64, value_parser = clap::value_parser!(u64).range(FEWEST_PAIRS as u64..=MOST_RUNS))]
    runs: u64,
    /// Also take each keep out in turn, which costs N more runs a keep
    #[arg(long)]
    each: bool,
    /// The night's number [default: the latest of this branch]
    #[arg(long, value_name = "N")]
    night: Option<u64>,
    /// The devices to use, such as 0,1; each runs one seed at a time
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    devices: Vec<DeviceName>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = &cx.store_as_it_is()?;
    let checkout = &Checkout::open(&store.location)?;
    let _worktree = lock_worktree(store, checkout)?;
    let night = NightContext { store, checkout, cancel: &signals::cancel_on_signal()? };
    clear_dead(store, Some(checkout), DeadEdit::Leave)?;
    let runs = args.runs as usize;
    let options = VerifyOptions { night: args.night, runs, each: args.each, deadline: None };
    let names = Vec::from_iter(args.devices.into_iter().take(runs).map(|name| name.0));
    device::use_cards(store, &names)?;
    let verification = verify::run_on_own_devices(night, &names, &options)?;
    let memory = store.read()?;
    cx.answer(&verification, || text(&memory, &verification) + &cx.next("report"))
}

fn text(memory: &Memory, verification: &Verification) -> String {
    let mut text = format!("night {}", verification.night);
    let ends = verification.first.zip(verification.best).filter(|(first, best)| first != best);
    text.extend(ends.map(|(first, best)| format!(", from #{first} to #{best}")));
    text += &format!("\n{}\n", describe::verification(&memory.metric, verification));
    if !verification.each.is_empty() {
        let header = [">keep", ">gain", ">low", ">high", "verdict", "change"];
        text +=
            &format!("\n{}\n", table(header, verification.each.iter().map(|own| row(memory, own))));
    }
    for keep in verification.each.iter().filter(|own| own.against_parent) {
        text += &format!(
            "note: later changes rewrote the lines of #{}, so it was compared with its parent\n",
            keep.id
        );
    }
    text.extend(verification.remarks.iter().map(|remark| format!("note: {remark}\n")));
    text
}

fn row(memory: &Memory, KeepComparison { id, comparison, .. }: &KeepComparison) -> [String; 6] {
    let gain = |gain| memory.metric.format_gain(gain);
    let verdict = match comparison.high {
        _ if comparison.confirmed => "carries gain",
        _ if comparison.failures() > 0 => "fails on a seed",
        None => "too few pairs",
        Some(high) if high < 0.0 => "does harm",
        Some(_) => "no clear gain",
    };
    [
        format!("#{id}"),
        gain(comparison.low.and(Some(comparison.gain))),
        gain(comparison.low),
        gain(comparison.high),
        verdict.to_owned(),
        memory.get(*id).map(|record| one_line(&record.delta, 60)).unwrap_or_default(),
    ]
}
