//! `.duse/state.json`: the format version, and the metric in case git takes `duse.toml` away.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use super::storable_metric;
use crate::record::Metric;
use crate::support::error::problem;

const FORMAT: u32 = 1;

/// The content of `state.json`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    #[serde(flatten)]
    pub metric: Metric,
}

impl Header {
    pub fn of(metric: &Metric) -> Self {
        Self { format: FORMAT, metric: metric.clone() }
    }

    pub fn check_format(&self) -> Result<()> {
        if self.format > FORMAT {
            return Err(problem(
                format!(
                    "the memory has format {}, and this duse reads up to {FORMAT}",
                    self.format
                ),
                "upgrade duse",
            ));
        }
        Ok(())
    }
}

/// What the settings say, with any gap filled from what the memory was last written in.
pub fn metric_asked_for(settings: &Settings, header: Option<&Header>) -> Result<Metric> {
    let mut metric = match (&settings.metric, header) {
        (Some(name), Some(header)) if *name == header.metric.name => header.metric.clone(),
        (Some(name), _) => storable_metric(name)?,
        (None, Some(header)) => header.metric.clone(),
        (None, None) => Metric::val_bpb(),
    };
    metric.higher_is_better = settings.higher_is_better.unwrap_or(metric.higher_is_better);
    Ok(metric)
}
