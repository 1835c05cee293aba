//! The slow work of a night, each piece of which gets a thread.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::Instant;

use anyhow::Result;

use crate::llm::Usage;
use crate::night::NightContext;
use crate::night::experiment::check::FailedCheck;
use crate::night::experiment::{Experiment, RunResult};
use crate::night::proposal::agent::AgentProposer;
use crate::night::proposal::{Assignment, Claim, Proposal};
use crate::support::cancel::TICK;
use crate::support::sync::catch_panic;

/// A request for an edit, with the claim that stands in for its record until there is one.
pub struct Turn {
    pub assignment: Assignment,
    pub claim: Claim,
    pub began: Instant,
    pub usage: Usage,
}

/// A job, handed back with its result. The number is that of the run's slot.
pub enum JobResult {
    Proposed(Box<Turn>, Result<Proposal>),
    Checked(usize, Box<Experiment>, Result<Option<FailedCheck>>),
    Ran(usize, Box<Experiment>, Result<Box<RunResult>>),
}

pub struct Jobs<'scope, 'env> {
    cx: NightContext<'env>,
    scope: &'scope Scope<'scope, 'env>,
    channel: (Sender<JobResult>, Receiver<JobResult>),
    pub in_flight: usize,
    /// Whether any job has ever been started.
    pub has_started: bool,
}

impl<'scope, 'env> Jobs<'scope, 'env> {
    pub fn new(cx: NightContext<'env>, scope: &'scope Scope<'scope, 'env>) -> Self {
        Self { cx, scope, channel: mpsc::channel(), in_flight: 0, has_started: false }
    }

    fn start(&mut self, work: impl FnOnce(NightContext<'env>) -> JobResult + Send + 'scope) {
        let (cx, sender) = (self.cx, self.channel.0.clone());
        (self.in_flight, self.has_started) = (self.in_flight + 1, true);
        self.scope.spawn(move || sender.send(work(cx)).is_ok());
    }

    pub fn propose(&mut self, agent: &'env AgentProposer, mut turn: Box<Turn>) {
        self.start(move |cx| {
            let ask = || agent.propose(cx, &turn.assignment, &mut turn.usage);
            let proposal = catch_panic("the turn", ask);
            JobResult::Proposed(turn, proposal)
        });
    }

    pub fn check(&mut self, slot: usize, mut experiment: Box<Experiment>) {
        self.start(move |cx| {
            let result = catch_panic("the check", || experiment.check(cx));
            JobResult::Checked(slot, experiment, result)
        });
    }

    pub fn run(&mut self, slot: usize, mut experiment: Box<Experiment>) {
        self.start(move |cx| {
            let result = catch_panic("the run", || experiment.run(cx));
            JobResult::Ran(slot, experiment, result.map(Box::new))
        });
    }

    /// Does work whose result nothing waits for. It ends before the night does.
    pub fn on_the_side(&self, work: impl FnOnce(NightContext<'env>) + Send + 'scope) {
        let cx = self.cx;
        self.scope.spawn(move || work(cx));
    }

    /// The next result, if one comes within a tick.
    pub fn next_result(&mut self) -> Option<JobResult> {
        self.channel.1.recv_timeout(TICK).ok().inspect(|_| self.in_flight -= 1)
    }
}
