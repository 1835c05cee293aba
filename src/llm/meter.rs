//! Counts tokens, and says when a cap on tokens, money or time is reached.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};

use super::Usage;
use crate::os::files::{read_text, shown};
use crate::record::event::Events;
use crate::support::cancel::Cancel;
use crate::support::sync::lock;

const LEDGER: &str = "usage.jsonl";
/// What Anthropic and OpenAI charge for a cache write, as a multiple of the input's price.
const WRITE_FACTOR: f64 = 1.25;
/// The same for a write that Anthropic keeps for an hour.
const HOUR_WRITE_FACTOR: f64 = 2.0;

/// The limits on what a search spends, and the prices of a million tokens.
#[derive(Clone, Debug, Default)]
pub struct Caps {
    pub max_tokens: Option<usize>,
    pub max_cost: Option<f64>,
    pub input_price: Option<f64>,
    pub cached_input_price: Option<f64>,
    pub cache_write_price: Option<f64>,
    pub output_price: Option<f64>,
    pub hours: Option<f64>,
}

impl Caps {
    /// The usage with its cost at the user's prices, which overrule an agent's own figure. The
    /// discount on a cache read differs between models, so none is assumed.
    pub fn priced(&self, usage: Usage) -> Usage {
        let at_prices = self.input_price.zip(self.output_price).map(|(input, output)| {
            let (read, written) = (usage.cached_input_tokens, usage.cache_write_tokens);
            let for_an_hour = usage.hour_cache_write_tokens;
            let write_price = |factor| self.cache_write_price.unwrap_or(factor * input);
            let parts = [
                (usage.input_tokens.saturating_sub(read).saturating_sub(written), input),
                (read, self.cached_input_price.unwrap_or(input)),
                (written.saturating_sub(for_an_hour), write_price(WRITE_FACTOR)),
                (for_an_hour, write_price(HOUR_WRITE_FACTOR)),
                (usage.output_tokens, output),
            ];
            parts.into_iter().map(|(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6
        });
        Usage { cost: at_prices.or(usage.cost), ..usage }
    }

    /// Whether the usage says enough for each of the caps to count it.
    pub fn can_apply_to(&self, usage: Usage) -> bool {
        self.max_cost.is_none() || self.priced(usage).cost.is_some()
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
    spent: Mutex<Usage>,
    halted: AtomicBool,
}

impl Meter {
    pub fn new(caps: Caps, events: &Events, cancel: &Cancel) -> Self {
        Self {
            caps,
            events: events.clone(),
            cancel: cancel.clone(),
            began: Instant::now(),
            spent: Mutex::default(),
            halted: false.into(),
        }
    }

    /// What the run with this log folder has spent, over all its starts.
    pub fn spent_in(logs: &Path) -> Usage {
        let ledger = read_text(&logs.join(LEDGER)).unwrap_or_default();
        ledger.lines().filter_map(|line| serde_json::from_str::<Usage>(line).ok()).sum()
    }

    pub fn count(&self, usage: Usage) {
        *lock(&self.spent) += usage;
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
        let usage = self.caps.priced(*lock(&self.spent));
        // The hours come first, since they also end the work that costs no tokens.
        let caps = [
            (
                Cap::Hours,
                hours.is_some_and(|most| self.began.elapsed().as_secs_f64() >= 3600.0 * most),
            ),
            (Cap::MaxTokens, max_tokens.is_some_and(|most| usage.tokens() >= most as u64)),
            (Cap::MaxCost, max_cost.zip(usage.cost).is_some_and(|(most, cost)| cost >= most)),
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
