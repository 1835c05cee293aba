//! duse has no sandbox for macOS, and says so.

use std::io;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Policy;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rules {}

pub fn ensure_available() -> Result<()> {
    bail!("duse has no sandbox for macOS")
}

impl Policy {
    pub fn rules(&self) -> Result<Rules> {
        bail!("duse has no sandbox for macOS")
    }
}

impl Rules {
    pub fn enforce(&self) -> io::Result<()> {
        match *self {}
    }
}
