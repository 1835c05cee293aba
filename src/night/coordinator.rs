//! The loop's coordinator: it starts the slow stages on threads, and hears of them on one channel.
//!
//! Every decision is made on the coordinator's own thread, and so is each verdict's write and commit.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::experiment::plan::{self, Refusal, RunRequest};
use super::experiment::recovery::{DeadEdit, clear_dead};
use super::experiment::{Experiment, RunResult, lock_worktree};
use super::proposal::{self, Assignment, Claim, Proposal, ProposedEdit, Proposer};
use super::streaks::Streaks;
use super::{NightContext, first_run};
use crate::memory::Private;
use crate::os::files::shown;
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::cancel::TICK;
use crate::support::error::problem;
use crate::support::numbers::counted;
use crate::support::sync::catch_panic;

/// The most jobs in flight. The proposer edits the files that the trainer runs, so they take turns.
const MOST_JOBS: usize = 1;
/// A night ends once the proposer has passed this often in a row for each dimension.
const PASSES_PER_DIMENSION: usize = 3;

pub struct NightOptions {
    /// The number of experiments after which the night ends.
    pub max: Option<usize>,
    pub duration: Option<Duration>,
    /// How often in a row a turn may lead to no verdict.
    pub retries: usize,
}

/// Why a night ended, short of an error.
#[derive(Clone, Copy, Debug, strum::Display)]
pub enum NightEnd {
    #[strum(to_string = "interrupted")]
    Interrupted,
    #[strum(to_string = "the count is reached")]
    CountReached,
    #[strum(to_string = "the time is up")]
    TimeUp,
    #[strum(to_string = "the agent passed {passes} times in a row")]
    OutOfIdeas { passes: usize },
}

/// What a night has done. A baseline that it measured is in neither list.
#[derive(Default)]
pub struct Tally {
    /// The ids of the experiments that have a verdict.
    pub experiments: Vec<u64>,
    /// The ids of those that ended with none.
    pub unfinished: Vec<u64>,
    pub passes: usize,
}

/// A request for an edit, with the claim that stands in for its record until there is one.
struct Turn {
    assignment: Assignment,
    _claim: Claim,
}

/// The slow work, each piece of which gets a thread.
enum Job {
    Propose(Box<Turn>),
    Run(Box<Experiment>),
}

/// A job, handed back with its result.
enum JobResult {
    Proposed(Box<Turn>, Result<Proposal>),
    Ran(Box<Experiment>, Result<Box<RunResult>>),
}

impl Job {
    fn work(self, cx: NightContext<'_>, proposer: &dyn Proposer) -> JobResult {
        match self {
            Self::Propose(turn) => {
                let proposal = catch_panic("the turn", || proposer.propose(cx, &turn.assignment));
                JobResult::Proposed(turn, proposal)
            }
            Self::Run(experiment) => {
                let result = catch_panic("the run", || experiment.run(cx));
                JobResult::Ran(experiment, result.map(Box::new))
            }
        }
    }
}

struct Coordinator<'a> {
    cx: NightContext<'a>,
    options: &'a NightOptions,
    began: Instant,
    tally: Tally,
    streaks: Streaks,
    end: Option<NightEnd>,
    /// When the next turn may begin.
    not_before: Instant,
    /// What the next turn is told of the last.
    feedback: Option<String>,
    /// A record whose repetition the last turn refused. A proposer that insists may have its run.
    warned_of: Option<u64>,
}

/// Runs a night. The inner error is one that came after the night had its baseline.
pub fn run(
    cx: NightContext<'_>,
    proposer: &dyn Proposer,
    options: &NightOptions,
) -> Result<(Tally, Result<NightEnd>)> {
    let (_worktree, began) = (lock_worktree(cx.store, cx.checkout)?, Instant::now());
    clear_dead(cx.store, Some(cx.checkout), DeadEdit::Undo)?;
    proposer.recover(cx)?;
    first_run::ensure_committed(cx)?;
    let baseline = first_run::ensure_baseline(cx)?;
    let run_seconds = baseline.and_then(|own| own.training.wall_seconds).unwrap_or_default();
    let mut coordinator = Coordinator {
        cx,
        options,
        began,
        tally: Tally::default(),
        streaks: Streaks::new(Duration::try_from_secs_f64(run_seconds).unwrap_or_default()),
        end: None,
        not_before: began,
        feedback: None,
        warned_of: None,
    };
    let end = coordinator.coordinate(proposer);
    Ok((coordinator.tally, end))
}

impl Coordinator<'_> {
    /// Starts jobs and acts on their results. After an error it starts none, and waits for the rest.
    fn coordinate(&mut self, proposer: &dyn Proposer) -> Result<NightEnd> {
        let (cx, (sender, receiver)) = (self.cx, mpsc::channel());
        let (mut in_flight, mut failure) = (0, None);
        std::thread::scope(|scope| {
            loop {
                let end = self.reason_to_end();
                if in_flight == 0
                    && let Some(outcome) = failure.take().map(Err).or(end.map(Ok))
                {
                    return outcome;
                }
                let next = if end.is_none() && failure.is_none() && self.has_room(in_flight) {
                    in_flight += 1;
                    self.next_turn()
                } else if let Ok(result) = receiver.recv_timeout(TICK) {
                    self.handle(result)
                } else {
                    continue;
                };
                match next {
                    Ok(Some(job)) => {
                        let sender = sender.clone();
                        scope.spawn(move || sender.send(job.work(cx, proposer)).is_ok());
                    }
                    Ok(None) => in_flight -= 1,
                    Err(error) => {
                        in_flight -= 1;
                        failure.get_or_insert(error);
                    }
                }
            }
        })
    }

    /// Whether another turn may begin now.
    fn has_room(&self, in_flight: usize) -> bool {
        let begun = self.tally.experiments.len() + in_flight;
        in_flight < MOST_JOBS
            && self.options.max.is_none_or(|max| begun < max)
            && Instant::now() >= self.not_before
    }

    fn reason_to_end(&self) -> Option<NightEnd> {
        let NightOptions { max, duration, .. } = self.options;
        if self.cx.cancel.is_cancelled() {
            Some(NightEnd::Interrupted)
        } else if max.is_some_and(|max| self.tally.experiments.len() >= max) {
            Some(NightEnd::CountReached)
        } else if duration.is_some_and(|duration| self.began.elapsed() >= duration) {
            Some(NightEnd::TimeUp)
        } else {
            self.end
        }
    }

    fn next_turn(&mut self) -> Result<Option<Job>> {
        let Some(baseline) = first_run::ensure_baseline(self.cx)? else { return Ok(None) };
        let (memory, choice, claim) = proposal::choose_dimension(self.cx.store)?;
        let assignment = Assignment { memory, choice, baseline, feedback: self.feedback.take() };
        Ok(Some(Job::Propose(Box::new(Turn { assignment, _claim: claim }))))
    }

    /// Acts on a job that has ended, and gives the job that follows from it.
    fn handle(&mut self, result: JobResult) -> Result<Option<Job>> {
        match result {
            JobResult::Proposed(turn, proposal) => match proposal? {
                Proposal::Edit(edit) => return self.open(&edit),
                Proposal::Pass { why, saved } => {
                    let dimension = turn.assignment.choice.selected();
                    self.cx.emit(Event::AgentPassed { dimension, saved: saved.as_deref() });
                    self.pass(dimension, why.as_ref())?;
                }
                Proposal::Refused(cause) => self.fail_turn(&cause, false)?,
                Proposal::Failed(cause) => self.fail_turn(&cause, true)?,
            },
            JobResult::Ran(experiment, result) => {
                let record = experiment.integrate(self.cx, &*result?)?;
                self.count_run(&record)?;
            }
        }
        Ok(None)
    }

    /// Plans an edit and opens its record, or else withdraws it.
    fn open(&mut self, proposed: &ProposedEdit) -> Result<Option<Job>> {
        let (cx, warned_of) = (self.cx, self.warned_of.take());
        let withdraw = || proposed.edit.withdraw(cx.checkout, cx.store);
        let request = RunRequest {
            dimension: Some(proposed.dimension.clone()),
            delta: proposed.delta.clone(),
            recombines: proposed.recombines,
            new_files: proposed.new_files.clone(),
            ..RunRequest::default()
        };
        let memory = cx.store.read()?;
        let planned =
            match plan::plan(cx, &memory, request.clone()).inspect_err(|_| _ = withdraw())? {
                Err(Refusal::Repeats { earlier, on_same_baseline: false, .. })
                    if warned_of == Some(earlier) =>
                {
                    plan::plan(cx, &memory, RunRequest { again: true, ..request })?
                }
                planned => planned,
            };
        match planned {
            Ok(plan) => return Ok(Some(Job::Run(Box::new(Experiment::open(cx, plan)?)))),
            Err(Refusal::NoEdit { .. }) => self.fail_turn("the agent changed nothing", true)?,
            Err(refusal) => {
                if let Refusal::Repeats { earlier, .. } = refusal {
                    self.warned_of = Some(earlier);
                }
                self.fail_turn(
                    &proposal::feedback(refusal.describe(), withdraw()?.as_deref()),
                    false,
                )?;
            }
        }
        Ok(None)
    }

    fn count_run(&mut self, record: &Record) -> Result<()> {
        let (id, memory) = (record.id, self.cx.store.read()?);
        self.cx.emit(Event::RunEnded(&memory.report_of(memory.get(id)?)));
        if record.state().has_verdict() {
            self.tally.experiments.push(id);
            self.feedback = crash_feedback(record);
            return self.streaks.add_verdict(record.state());
        }
        self.tally.unfinished.push(id);
        self.retry(&format!("#{id} has no verdict"), true, |attempts| {
            problem(
                format!("no run had a verdict in {attempts}"),
                format!("`duse show {id}` has the reason"),
            )
        })
    }

    fn pass(&mut self, dimension: &str, why: Option<&String>) -> Result<()> {
        let dimensions = self.cx.store.update(|memory| {
            memory.pass(dimension, why.cloned())?;
            Ok(memory.dimensions().iter().len())
        })?;
        self.tally.passes += 1;
        self.streaks.add_pass();
        let passes = self.streaks.passes;
        if passes >= PASSES_PER_DIMENSION * dimensions {
            self.end = Some(NightEnd::OutOfIdeas { passes });
        }
        Ok(())
    }

    /// Counts a turn that gave nothing to run, and tells the next one why.
    fn fail_turn(&mut self, cause: &str, may_be_outage: bool) -> Result<()> {
        self.feedback = Some(format!("It led to no experiment: {cause}"));
        let turns = self.cx.store.path(Private::AgentTurns);
        self.retry(cause, may_be_outage, |attempts| {
            problem(
                format!("the agent gave nothing to run in {attempts}. The last time, {cause}"),
                format!("its prompts and replies are in {}", shown(&turns)),
            )
        })
    }

    /// Allows another attempt after one that led to no verdict, or fails as `give_up` says. One that
    /// `may_be_outage` is followed by a pause.
    fn retry(
        &mut self,
        cause: &str,
        may_be_outage: bool,
        give_up: impl FnOnce(String) -> anyhow::Error,
    ) -> Result<()> {
        if self.cx.cancel.is_cancelled() {
            return Ok(());
        }
        let (pause, failed) = (self.streaks.add_failed_turn(), self.streaks.failed_turns);
        if failed > self.options.retries {
            return Err(give_up(counted(failed, "attempt")));
        }
        let pause = if may_be_outage { pause } else { Duration::ZERO };
        self.cx.emit(Event::TurnFailed { cause, pause });
        self.not_before = Instant::now() + pause;
        Ok(())
    }
}

/// What the proposer is told of a run that crashed.
fn crash_feedback(record: &Record) -> Option<String> {
    let lines =
        record.training.last_lines.as_ref().filter(|_| record.state() == State::Crash)?.join("\n");
    Some(format!(
        "#{} crashed, and was undone. If that was a slip, you may make the change again, corrected, under its own dimension ({}). \
         The log ended with:\n\n{lines}",
        record.id,
        record.dimension.as_deref().unwrap_or_default(),
    ))
}
