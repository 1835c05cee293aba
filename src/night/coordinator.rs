//! The loop's coordinator: it starts the slow stages on threads, and hears of them on one channel.
//!
//! Every decision is made on the coordinator's own thread, and so is each verdict's write and commit.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::NightContext;
use super::experiment::recovery::{DeadEdit, clear_dead};
use super::experiment::{Experiment, RunResult, lock_worktree};
use super::next_run::{Next, RunOpener};
use super::proposal::{self, Assignment, Claim, Failure, Proposal, Proposer};
use super::streaks::Streaks;
use crate::llm::usage_limit;
use crate::memory::Private;
use crate::os::files::shown;
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::cancel::TICK;
use crate::support::error::problem;
use crate::support::numbers::counted;
use crate::support::sync::catch_panic;

/// The most jobs in flight. A proposer starts from the verdict before, so the stages take turns.
const MOST_JOBS: usize = 1;
/// A night ends once the proposer has passed this often in a row for each dimension.
const PASSES_PER_DIMENSION: usize = 3;
/// How often a waiting loop looks at the worktree. It goes on after two looks that find it free.
const OBSTACLE_POLL: Duration = Duration::from_secs(2);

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

/// What a night has done. Its baselines and repeats are in neither list.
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
            Self::Run(mut experiment) => {
                let result = catch_panic("the run", || experiment.run(cx));
                JobResult::Ran(experiment, result.map(Box::new))
            }
        }
    }
}

struct Coordinator<'a> {
    cx: NightContext<'a>,
    options: &'a NightOptions,
    opener: RunOpener<'a>,
    began: Instant,
    /// Whether any job has been started, and whether the proposer has ever answered.
    has_started: bool,
    has_answered: bool,
    /// The message of what the loop is waiting for the user to clear.
    obstacle: Option<String>,
    /// Whether the last look at the worktree found that obstacle.
    is_blocked: bool,
    tally: Tally,
    streaks: Streaks,
    end: Option<NightEnd>,
    /// When the next turn may begin.
    not_before: Instant,
    /// What the next turn is told of the last.
    feedback: Option<String>,
}

/// Runs a night. The inner error is one that came after the night had started.
pub fn run(
    cx: NightContext<'_>,
    proposer: &dyn Proposer,
    options: &NightOptions,
) -> Result<(Tally, Result<NightEnd>)> {
    let (_worktree, began) = (lock_worktree(cx.store, cx.checkout)?, Instant::now());
    let mut coordinator = Coordinator {
        cx,
        options,
        opener: RunOpener::new(cx)?,
        began,
        has_started: false,
        has_answered: false,
        obstacle: None,
        is_blocked: false,
        tally: Tally::default(),
        streaks: Streaks::default(),
        end: None,
        not_before: began,
        feedback: None,
    };
    let end = coordinator.coordinate(proposer);
    coordinator.opener.finish()?;
    match end {
        Err(error) if !coordinator.has_started => Err(error),
        end => Ok((coordinator.tally, end)),
    }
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
                    self.next_job()
                } else if let Ok(result) = receiver.recv_timeout(TICK) {
                    self.handle(result)
                } else {
                    continue;
                };
                match next {
                    Ok(Some(job)) => {
                        self.has_started = true;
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

    /// The job that comes next, unless the loop has to wait.
    fn next_job(&mut self) -> Result<Option<Job>> {
        let next = match self.opener.look(!self.has_started) {
            Ok(_) if std::mem::take(&mut self.is_blocked) => {
                // The user may be between two commands, as after `git stash`.
                self.not_before = Instant::now() + OBSTACLE_POLL;
                return Ok(None);
            }
            looked => looked.and_then(|(memory, found)| self.opener.next(&memory, found)),
        };
        if next.is_ok() && self.obstacle.take().is_some() {
            self.cx.emit(Event::NightResumed);
        }
        match next {
            Ok(Next::Run(experiment)) => Ok(Some(Job::Run(experiment))),
            Ok(Next::Turn(baseline, head)) => self.turn(*baseline, head).map(Some),
            Ok(Next::Refused(cause)) => self.fail_turn(&cause, false).map(|()| None),
            Err(obstacle) => self.wait_or_end(obstacle).map(|()| None),
        }
    }

    /// Waits for the user to clear an obstacle, if the night has hours to wait in. Otherwise it fails.
    fn wait_or_end(&mut self, obstacle: anyhow::Error) -> Result<()> {
        if !self.has_started || self.options.duration.is_none() {
            return Err(obstacle);
        }
        let message = Some(format!("{obstacle:#}"));
        if message != self.obstacle {
            self.cx.emit(Event::NightPaused(&obstacle));
        }
        (self.obstacle, self.is_blocked) = (message, true);
        self.not_before = Instant::now() + OBSTACLE_POLL;
        Ok(())
    }

    fn turn(&mut self, baseline: Record, head: String) -> Result<Job> {
        let seconds = baseline.training.wall_seconds.unwrap_or_default();
        self.streaks.run_length = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let (memory, choice, claim) = proposal::choose_dimension(self.cx.store)?;
        let assignment =
            Assignment { memory, choice, baseline, head, feedback: self.feedback.take() };
        Ok(Job::Propose(Box::new(Turn { assignment, _claim: claim })))
    }

    /// Acts on a job that has ended, and gives the job that follows from it.
    fn handle(&mut self, result: JobResult) -> Result<Option<Job>> {
        match result {
            JobResult::Proposed(turn, proposal) => {
                let proposal = proposal?;
                self.has_answered |= !matches!(proposal, Proposal::Failed(..));
                match proposal {
                    Proposal::Edit(edit) => {
                        self.opener.pending = Some(edit);
                        return if self.cx.cancel.is_cancelled() {
                            Ok(None)
                        } else {
                            self.next_job()
                        };
                    }
                    Proposal::Pass { why, saved } => {
                        let dimension = turn.assignment.choice.selected();
                        self.cx.emit(Event::AgentPassed { dimension, saved: saved.as_deref() });
                        self.pass(dimension, why.as_ref())?;
                    }
                    Proposal::Refused(cause) => self.fail_turn(&cause, false)?,
                    Proposal::Failed(failure, cause) if self.outlasts(failure) => {
                        self.feedback = turn.assignment.feedback;
                        self.ask_again(&cause, true);
                    }
                    Proposal::Failed(_, cause) => self.fail_turn(&cause, true)?,
                }
            }
            JobResult::Ran(experiment, result) => {
                let (cx, id) = (self.cx, experiment.lease.id);
                // After an error, the run is finished as that of a dead supervisor would be.
                let integrated = result.and_then(move |result| experiment.integrate(cx, &result));
                if integrated.is_err()
                    && let Err(obstacle) = clear_dead(cx.store, Some(cx.checkout), DeadEdit::Undo)
                {
                    self.wait_or_end(obstacle)?;
                }
                self.count_run(id)?;
            }
        }
        Ok(None)
    }

    /// Whether a failure of the proposer is waited out, however often it comes.
    fn outlasts(&self, failure: Failure) -> bool {
        self.has_answered
            && match (failure, self.options.duration) {
                (Failure::Idle, _) | (Failure::Error, None) => false,
                (_, Some(_)) => true,
                (Failure::UsageLimit, None) => self.streaks.failing_for() < usage_limit::LONGEST,
            }
    }

    fn count_run(&mut self, id: u64) -> Result<()> {
        let memory = self.cx.store.read()?;
        let record = memory.get(id)?;
        self.cx.emit(Event::RunEnded(&memory.report_of(record)));
        let (is_experiment, has_verdict) =
            (record.dimension.is_some(), record.state().has_verdict());
        if is_experiment {
            self.feedback = proposal::feedback_on(record);
            if has_verdict { &mut self.tally.experiments } else { &mut self.tally.unfinished }
                .push(id);
        }
        let hint = format!("`duse show {id}` has the reason and the log");
        match record.state() {
            _ if !has_verdict => self.retry(&format!("#{id} has no verdict"), true, |attempts| {
                problem(format!("no run had a verdict in {attempts}"), hint)
            }),
            state if is_experiment => self.streaks.add_verdict(state),
            state if state == State::Keep || record.training.repeat_of.is_some() => {
                self.streaks.clear_failed_turns();
                Ok(())
            }
            _ => Err(problem("the baseline run failed", hint)),
        }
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
        self.streaks.failed_turns += 1;
        if self.streaks.failed_turns > self.options.retries {
            return Err(give_up(counted(self.streaks.failed_turns, "attempt")));
        }
        self.ask_again(cause, may_be_outage);
        Ok(())
    }

    fn ask_again(&mut self, cause: &str, may_be_outage: bool) {
        if !self.cx.cancel.is_cancelled() {
            let pause = if may_be_outage { self.streaks.next_pause() } else { Duration::ZERO };
            self.cx.emit(Event::TurnFailed { cause, pause });
            self.not_before = self.not_before.max(Instant::now() + pause);
        }
    }
}
