//! A tolerance that a task states, in place of the one that duse would work out.

use std::fmt;

use serde::{Deserialize, Serialize};

/// As in `torch.allclose`, an element may be off by `atol` plus `rtol` times the reference's size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct StatedTolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// The forms that a `task.toml` may give.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a tolerance is a number, or { rtol = 1e-2, atol = 1e-3 }"
)]
enum Written {
    Both(f64),
    Each { rtol: f64, atol: f64 },
}

impl TryFrom<Written> for StatedTolerance {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let (rtol, atol) = match written {
            Written::Both(both) => (both, both),
            Written::Each { rtol, atol } => (rtol, atol),
        };
        let is_sound = (0.0..1.0).contains(&rtol) && (0.0..f64::INFINITY).contains(&atol);
        is_sound
            .then_some(Self { rtol, atol })
            .ok_or("a tolerance needs an `rtol` from 0 to below 1, and an `atol` of 0 or more")
    }
}

impl fmt::Display for StatedTolerance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "rtol {:e} and atol {:e}", self.rtol, self.atol)
    }
}

/// A stated tolerance as the PyTorch judge takes it. A workload may let some elements miss it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bounds {
    #[serde(flatten)]
    pub tolerance: StatedTolerance,
    /// The share of the elements that may miss it.
    pub outliers: f64,
    /// Whether those may hold any number. If not, they must be within duse's own tolerance.
    pub frees_outliers: bool,
    /// The distance that no element may exceed.
    pub cap: Option<f64>,
}

impl From<StatedTolerance> for Bounds {
    fn from(tolerance: StatedTolerance) -> Self {
        Self { tolerance, outliers: 0.0, frees_outliers: false, cap: None }
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.tolerance)?;
        if self.outliers > 0.0 {
            write!(out, " in {}% of the elements", (1e4 * (1.0 - self.outliers)).round() / 1e2)?;
        }
        self.cap.map_or(Ok(()), |cap| write!(out, ", and none off by more than {cap:e}"))
    }
}
