//! What the three kinds of task have in common.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::confinement::Confinement;
use super::cutoff::Cutoff;
use super::verdict::Failure;
use super::{Facts, Measured, Measurement, Profile, Survey};
use crate::os::process::limits::{Limits, Watch};
use crate::os::scratch::Scratch;
use crate::record::event::Events;
use crate::support::cancel::Cancel;

/// One candidate's files.
pub struct Job {
    pub scratch: PathBuf,
    pub candidate: PathBuf,
    /// The limits for building it, and again for checking and timing it.
    pub limits: Limits,
    pub measurement: Measurement,
    /// Every step that times the candidate on a device goes through this.
    pub cutoff: Cutoff,
}

pub trait Evaluator: Sync {
    /// Builds a candidate, then waits for a device, and checks and times it there.
    fn judge(&self, job: &Job) -> Result<Measured, Failure>;

    fn profile(&self) -> Result<Profile>;

    /// Diagnoses the reference and measures the device's limits, as far as this evaluator can.
    fn survey(&self) -> Result<Survey> {
        Ok(Survey::default())
    }
}

/// What an evaluator is made with, beside its task.
pub struct Resources {
    pub confinement: Confinement,
    pub limits: Limits,
    pub scratch: Arc<Scratch>,
    pub events: Events,
    pub cancel: Cancel,
}

impl Resources {
    /// Holds some process trees to the limits, until duse is interrupted.
    pub fn watch(&self, roots: &[u32], limits: Limits) -> Watch {
        Watch::new(roots, limits, &self.cancel)
    }

    pub fn profile(&self, facts: Facts, hardware: String) -> Profile {
        let Confinement { is_on, warnings, .. } = &self.confinement;
        Profile {
            facts,
            hardware,
            devices: 1,
            is_confined: *is_on,
            sharing: None,
            shipping: None,
            warnings: warnings.clone(),
        }
    }
}

/// How far a task must show that it can tell a kernel from a trivial answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    Needed,
    /// A trivial answer that passes is only warned of.
    Lenient,
    /// An earlier job has shown it.
    Given,
}
