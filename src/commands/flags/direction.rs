//! The two flags that say which way a metric improves.

#[derive(Debug, clap::Args)]
#[group(id = "direction", multiple = false)]
pub struct DirectionFlags {
    /// A higher result is better
    #[arg(long)]
    higher_is_better: bool,
    /// A lower result is better
    #[arg(long)]
    lower_is_better: bool,
}

impl DirectionFlags {
    /// Whether higher is better, if either flag is given.
    pub fn given(&self) -> Option<bool> {
        (self.higher_is_better || self.lower_is_better).then_some(self.higher_is_better)
    }
}
