//! The prices by which tokens become money.

use serde::{Deserialize, Serialize};

use super::checked::NotNegative;
use crate::llm::meter::Caps;

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct PriceFlags {
    /// The price of a million input tokens
    #[arg(long, value_name = "MONEY")]
    pub input_price: Option<NotNegative>,
    /// The price of a million input tokens that come from the cache [default: --input-price]
    #[arg(long, value_name = "MONEY")]
    pub cached_input_price: Option<NotNegative>,
    /// The price of a million input tokens that go into the cache [default: 1.25 times --input-price, or twice if kept for an hour]
    #[arg(long, value_name = "MONEY")]
    pub cache_write_price: Option<NotNegative>,
    /// The price of a million output tokens
    #[arg(long, value_name = "MONEY")]
    pub output_price: Option<NotNegative>,
}

impl PriceFlags {
    /// The prices, with no cap.
    pub fn resolve(self) -> Caps {
        Caps {
            input_price: self.input_price.map(|money| money.0),
            cached_input_price: self.cached_input_price.map(|money| money.0),
            cache_write_price: self.cache_write_price.map(|money| money.0),
            output_price: self.output_price.map(|money| money.0),
            ..Caps::default()
        }
    }
}
