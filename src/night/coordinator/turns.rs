//! The agent's side of a night: its turns in flight, what they cost, and when to ask again.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::options::{NightEnd, NightOptions};
use super::streaks::{BadEdits, Failures};
use crate::llm::{Usage, usage_limit};
use crate::memory::Private;
use crate::night::NightContext;
use crate::night::activity::TurnActivity;
use crate::night::proposal::Failure;
use crate::os::files::shown;
use crate::record::TurnCost;
use crate::record::event::Event;
use crate::support::error::{misuse, problem};
use crate::support::numbers::counted;
use crate::support::text::{now, one_line};

/// The agent is out of ideas once it has passed this often in a row for each dimension.
const PASSES_PER_DIMENSION: usize = 3;
/// The newest answers by which the length of a turn is foreseen.
const RECENT_TURNS: usize = 8;

pub struct Turns<'a> {
    cx: NightContext<'a>,
    options: &'a NightOptions,
    /// Each turn in flight, known by the moment at which it began.
    pub running: Vec<(Instant, TurnActivity)>,
    /// What the next turn is told of earlier edits.
    pub feedback: Vec<String>,
    pub bad_edits: BadEdits,
    failures: Failures,
    /// The passes in a row.
    pub passes: usize,
    /// How long a run takes, by which the pauses go.
    pub run_length: Duration,
    /// What all turns have used, at the user's prices.
    pub usage: Usage,
    /// How long each turn took that gave an answer.
    lengths: Vec<Duration>,
    /// How many turns have cost something.
    paid: usize,
    pause: Option<Pause>,
    most_passes: usize,
}

/// The pause after the last failure.
struct Pause {
    began: Instant,
    ends: Instant,
    cause: String,
}

impl<'a> Turns<'a> {
    pub fn new(cx: NightContext<'a>, options: &'a NightOptions) -> Self {
        Self {
            cx,
            options,
            running: Vec::new(),
            feedback: Vec::new(),
            bad_edits: BadEdits::default(),
            failures: Failures::default(),
            passes: 0,
            run_length: Duration::ZERO,
            paid: 0,
            usage: Usage::default(),
            lengths: Vec::new(),
            pause: None,
            most_passes: usize::MAX,
        }
    }

    /// Why the agent is not asked for now.
    pub fn pause_cause(&self) -> Option<&str> {
        let pause = self.pause.as_ref().filter(|pause| Instant::now() < pause.ends);
        pause.map(|pause| pause.cause.as_str())
    }

    /// Why the agent is asked no more.
    pub fn end(&self) -> Option<NightEnd> {
        let passes = self.passes;
        let out_of_ideas = (passes >= self.most_passes).then_some(NightEnd::OutOfIdeas { passes });
        out_of_ideas.or((!self.can_afford(1)).then_some(NightEnd::CostReached))
    }

    pub fn may_begin(&self) -> bool {
        self.end().is_none()
            && self.pause_cause().is_none()
            && self.can_afford(self.running.len() + 1)
    }

    /// Whether so many more turns of the usual cost stay within the cap. The first runs alone, since
    /// it shows what a turn costs.
    fn can_afford(&self, turns: usize) -> bool {
        let Some(cap) = self.options.caps.max_cost else { return true };
        let spent = self.usage.cost.unwrap_or_default();
        let usual = self.usual_cost().unwrap_or_default();
        // The slack is for the rounding of a cap that is a whole number of turns.
        (turns == 1 || !self.lengths.is_empty())
            && spent + turns as f64 * usual <= cap * (1.0 + 1e-9)
    }

    fn usual_cost(&self) -> Option<f64> {
        self.usage.cost.map(|spent| spent / self.paid.max(1) as f64)
    }

    /// How long the next turn is likely to take.
    pub fn usual_length(&self) -> Duration {
        let recent = &self.lengths[self.lengths.len().saturating_sub(RECENT_TURNS)..];
        recent.iter().sum::<Duration>().checked_div(recent.len() as u32).unwrap_or_default()
    }

    /// Whether a turn is due to end within `margin` of now.
    pub fn is_one_due(&self, margin: Duration) -> bool {
        let usual = self.usual_length();
        self.running.iter().any(|(began, _)| began.elapsed().abs_diff(usual) < margin)
    }

    pub fn begin(&mut self, dimension: &str) -> Instant {
        let began = Instant::now();
        self.running.push((began, TurnActivity { dimension: dimension.to_owned(), began: now() }));
        began
    }

    /// Counts a turn that has ended, and gives what it took.
    pub fn finish(&mut self, began: Instant, usage: Usage, has_answered: bool) -> TurnCost {
        if let Some(index) = self.running.iter().position(|(own, _)| *own == began) {
            self.running.remove(index);
        }
        let (mut usage, length) = (self.options.caps.priced(usage), began.elapsed());
        if usage.is_estimated && !has_answered {
            // An agent that was ended in the middle of its work has not said what that cost.
            usage.cost = usage.cost.or(self.usual_cost());
        }
        self.paid += usize::from(usage.cost.is_some_and(|cost| cost > 0.0));
        self.usage += usage;
        self.lengths.extend(has_answered.then_some(length));
        let Usage { input_tokens, output_tokens, cost, is_estimated: usage_estimated, .. } = usage;
        TurnCost {
            seconds: length.as_millis() as f64 / 1e3,
            input_tokens,
            output_tokens,
            cost,
            usage_estimated,
        }
    }

    /// Fails if there is a cap on money, and the agent's answers do not say what they cost.
    pub fn ensure_cost_is_known(&self) -> Result<()> {
        if self.lengths.is_empty() || self.options.caps.can_apply_to(self.usage) {
            return Ok(());
        }
        Err(misuse(
            "--max-cost cannot hold, because the agent does not say what a turn costs",
            "add --input-price and --output-price",
        ))
    }

    /// Counts a pass, in a night that allows so many dimensions.
    pub fn add_pass(&mut self, dimensions: usize) {
        self.failures.clear();
        (self.passes, self.most_passes) = (self.passes + 1, PASSES_PER_DIMENSION * dimensions);
    }

    /// Counts an edit that gets its run.
    pub fn add_edit(&mut self) {
        self.failures.clear();
        (self.passes, self.bad_edits.refused) = (0, 0);
    }

    /// Whether a failure is waited out, however often it comes. An agent that has never answered
    /// is more likely set up wrongly, unless it names a limit and the tuner can fill in.
    pub fn outlasts(&self, failure: Failure, has_tuner: bool) -> bool {
        (!self.lengths.is_empty() || has_tuner && failure == Failure::UsageLimit)
            && match (failure, self.options.duration) {
                (Failure::Idle, _) | (Failure::Error, None) => false,
                (_, Some(_)) => true,
                (Failure::UsageLimit, None) => self.failures.duration() < usage_limit::LONGEST,
            }
    }

    /// Tells the next turn why an edit got no run.
    pub fn send_back(&mut self, cause: &str) {
        self.feedback.push(format!("It led to no experiment: {cause}"));
    }

    /// Counts a turn that gave nothing to run. One that `may_be_outage` is followed by a pause.
    pub fn fail(&mut self, began: Instant, cause: &str, may_be_outage: bool) -> Result<()> {
        self.send_back(cause);
        if self.cx.cancel.is_cancelled() {
            return Ok(());
        }
        self.failures.count += usize::from(!self.began_before_last_failure(began));
        if self.failures.count > self.options.retries {
            let attempts = counted(self.failures.count, "attempt");
            let turns = self.cx.store.path(Private::AgentTurns);
            return Err(problem(
                format!("the agent gave nothing to run in {attempts}. The last time, {cause}"),
                format!("its prompts and replies are in {}", shown(&turns)),
            ));
        }
        self.ask_again(began, cause, may_be_outage);
        Ok(())
    }

    pub fn ask_again(&mut self, began: Instant, cause: &str, may_be_outage: bool) {
        if self.cx.cancel.is_cancelled() {
            return;
        }
        let now = Instant::now();
        if !self.began_before_last_failure(began) {
            let pause = may_be_outage.then(|| self.failures.next_pause(self.run_length));
            let ends = now + pause.unwrap_or_default();
            self.pause = Some(Pause { began: now, ends, cause: one_line(cause, 200) });
        }
        let until = self.pause.as_ref().map_or(now, |pause| pause.ends);
        self.cx.emit(Event::TurnFailed { cause, pause: until.saturating_duration_since(now) });
    }

    /// Turns that fail side by side, as in an outage, count as one attempt.
    fn began_before_last_failure(&self, began: Instant) -> bool {
        self.pause.as_ref().is_some_and(|pause| began < pause.began)
    }
}
