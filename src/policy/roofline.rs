//! The least time that a device needs for a task, by the roofline model of Williams, Waterman and
//! Patterson (2009).

use serde::{Deserialize, Serialize};

/// The work of one case, and the rates that the device was measured to reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roofline {
    /// The bytes that a call must read and write, at the bandwidth for data of that size.
    pub memory: Demand,
    /// The reference's floating-point operations, where they are known, at the arithmetic peak.
    pub arithmetic: Option<Demand>,
}

/// An amount of work, and how much of it the device does in a microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub amount: f64,
    pub rate: f64,
}
