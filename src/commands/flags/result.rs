//! The three flags that give a result.

use anyhow::Result;

use super::values::finite;
use crate::memory::Memory;
use crate::record::Metric;

#[derive(Debug, clap::Args)]
#[group(id = "measurement", multiple = false)]
pub struct ValueFlags {
    /// The result, in a memory of validation bits per byte
    #[arg(long, value_name = "X", value_parser = finite, allow_hyphen_values = true)]
    val_bpb: Option<f64>,
    /// The result, in a memory of kernel times in microseconds
    #[arg(long, value_name = "X", value_parser = finite, allow_hyphen_values = true)]
    gen_time: Option<f64>,
    /// The result, in whichever metric the memory holds
    #[arg(long, value_name = "X", value_parser = finite, allow_hyphen_values = true)]
    value: Option<f64>,
}

impl ValueFlags {
    pub fn given(&self) -> Option<f64> {
        self.val_bpb.or(self.gen_time).or(self.value)
    }

    /// Makes the flag's metric the memory's, or fails if the memory holds another.
    pub fn adopt_metric(&self, memory: &mut Memory) -> Result<()> {
        let named =
            self.val_bpb.map(|_| Metric::val_bpb()).or(self.gen_time.map(|_| Metric::gen_time()));
        named
            .filter(|metric| metric.name != memory.metric.name)
            .map_or(Ok(()), |metric| memory.adopt(&metric))
    }
}
