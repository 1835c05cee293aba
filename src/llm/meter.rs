//! Counts tokens, and says when a cap on tokens, money or time is reached.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use anyhow::{Context, Result};

use super::Usage;
use crate::os::files::{read_text, shown};
use crate::record::event::Events;
use crate::support::cancel::Cancel;

const LEDGER: &str = "usage.jsonl";

/// The limits on what a search spends, and the prices of a million tokens.
#[derive(Clone, Debug, Default)]
pub struct Caps {
    pub max_tokens: Option<usize>,
    pub max_cost: Option<f64>,
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
    pub hours: Option<f64>,
}

impl Caps {
    pub fn cost(&self, usage: Usage) -> Option<f64> {
        Some(
            (usage.input_tokens as f64 * self.input_price?
                + usage.output_tokens as f64 * self.output_price?)
                / 1e6,
        )
    }
}

/// A limit that ends a search. It is shown as the key of its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Cap {
    MaxTokens,
    MaxCost,
    Hours,
}

/// What the requests of one command share: their count of tokens, and the reasons to send no more.
pub struct Meter {
    pub caps: Caps,
    pub events: Events,
    pub cancel: Cancel,
    began: Instant,
    input_tokens: AtomicU64,
    output_tokens: AtomicU64,
    halted: AtomicBool,
}

impl Meter {
    pub fn new(caps: Caps, events: &Events, cancel: &Cancel) -> Self {
        Self {
            caps,
            events: events.clone(),
            cancel: cancel.clone(),
            began: Instant::now(),
            input_tokens: 0.into(),
            output_tokens: 0.into(),
            halted: false.into(),
        }
    }

    /// What the run with this log folder has spent, over all its starts.
    pub fn spent_in(logs: &Path) -> Usage {
        let ledger = read_text(&logs.join(LEDGER)).unwrap_or_default();
        let entries = ledger.lines().filter_map(|line| serde_json::from_str::<Usage>(line).ok());
        entries.fold(Usage::default(), |sum, entry| Usage {
            input_tokens: sum.input_tokens.saturating_add(entry.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(entry.output_tokens),
        })
    }

    pub fn count(&self, usage: Usage) {
        self.input_tokens.fetch_add(usage.input_tokens, Relaxed);
        self.output_tokens.fetch_add(usage.output_tokens, Relaxed);
    }

    pub fn record(&self, logs: &Path, usage: Usage) -> Result<()> {
        self.count(usage);
        let (path, line) = (logs.join(LEDGER), serde_json::to_string(&usage)? + "\n");
        let file = OpenOptions::new().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write {}", shown(&path)))
    }

    pub fn reached_cap(&self) -> Option<Cap> {
        let Caps { max_tokens, max_cost, hours, .. } = self.caps;
        let usage = Usage {
            input_tokens: self.input_tokens.load(Relaxed),
            output_tokens: self.output_tokens.load(Relaxed),
        };
        let caps = [
            (
                Cap::MaxTokens,
                max_tokens.is_some_and(|most| {
                    usage.input_tokens.saturating_add(usage.output_tokens) >= most as u64
                }),
            ),
            (
                Cap::MaxCost,
                max_cost.zip(self.caps.cost(usage)).is_some_and(|(most, cost)| cost >= most),
            ),
            (
                Cap::Hours,
                hours.is_some_and(|most| self.began.elapsed().as_secs_f64() >= 3600.0 * most),
            ),
        ];
        caps.into_iter().find(|(_, is_reached)| *is_reached).map(|(cap, _)| cap)
    }

    /// Stops the other slots from asking, after one has met an error that ends the run.
    pub fn halt(&self) {
        self.halted.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.halted.load(Relaxed) || self.cancel.is_cancelled() || self.reached_cap().is_some()
    }
}
