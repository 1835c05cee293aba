//! Taking the candidate that is attached to a judge through a task's cases.

use serde::de::DeserializeOwned;

use super::attribution;
use super::messages::{Checked, Request};
use super::workers::{ResidentJudge, StepFailure};
use crate::evaluate::cutoff::Cutoff;
use crate::evaluate::{Measured, Measurement};
use crate::os::process::fork_server::Fork;
use crate::os::process::limits::{Limits, Watch};
use crate::policy::timing;
use crate::record::Launch;

pub struct Trial<'a> {
    judge: &'a ResidentJudge,
    runner: &'a Fork,
    limits: Limits,
    watch: Watch,
    /// The case that the judge is at.
    case: usize,
}

impl<'a> Trial<'a> {
    pub fn new(judge: &'a ResidentJudge, runner: &'a Fork, limits: Limits) -> Self {
        Self { judge, runner, limits, watch: judge.watch(Some(runner), limits), case: 0 }
    }

    pub fn attach(&mut self) -> Result<(), StepFailure> {
        self.judge.attach(self.runner, &mut self.watch)
    }

    /// What goes before the reason for a failure, to say which case it was in.
    pub fn place(&self) -> String {
        let cases = &self.judge.facts.cases;
        match cases.len() {
            1 => String::new(),
            count => format!("in case {} of {count} ({}), ", self.case + 1, cases[self.case].label),
        }
    }

    /// Makes a request about one case. Each case has the whole time limit.
    fn ask<T: DeserializeOwned>(
        &mut self,
        case: usize,
        request: &Request<'_>,
    ) -> Result<T, StepFailure> {
        if std::mem::replace(&mut self.case, case) != case {
            self.watch = self.judge.watch(Some(self.runner), self.limits);
        }
        self.judge.ask(request, &mut self.watch)
    }

    fn cases(&self) -> std::ops::Range<usize> {
        0..self.judge.facts.cases.len()
    }

    pub fn time(&mut self, wanted: &Measurement) -> Result<Measured, StepFailure> {
        wanted.time(&self.judge.facts.labels(), |case| self.ask(case, &Request::Time { case }))
    }

    /// The same within limits that may be shorter than the usual ones, and then hold for all cases
    /// together. The checks have made each first call, so nothing is compiled here.
    fn time_within(
        &mut self,
        wanted: &Measurement,
        limits: Limits,
    ) -> Result<Measured, StepFailure> {
        if limits.time == self.limits.time {
            return self.time(wanted);
        }
        let mut watch = self.judge.watch(Some(self.runner), limits);
        wanted.time(&self.judge.facts.labels(), |case| {
            self.case = case;
            self.judge.ask(&Request::Time { case }, &mut watch)
        })
    }

    /// Makes so many timed rounds of each case, where the times hardly matter.
    pub fn time_briefly(&mut self, rounds: usize) -> Result<Measured, StepFailure> {
        let cases = self.cases();
        let time = |case| {
            let made = (0..rounds).map(|_| self.ask(case, &Request::Time { case }));
            Ok(timing::summarise(&made.collect::<Result<Vec<_>, StepFailure>>()?))
        };
        let timings = cases.map(time).collect::<Result<Vec<_>, StepFailure>>()?;
        let mut measured = Measured::of_cases(&self.judge.facts.labels(), &timings);
        measured.timing.is_busy = false;
        Ok(measured)
    }

    /// Checks every case, and only then times and traces them.
    pub fn measure(
        &mut self,
        wanted: &Measurement,
        cutoff: &Cutoff,
        is_interpreted: bool,
    ) -> Result<Measured, StepFailure> {
        let mut order = Vec::from_iter(self.cases());
        if wanted.is_export {
            // Its user may call the cases in any order.
            order.reverse();
        }
        let checks = order.into_iter().map(|case| self.ask(case, &Request::Check { case }));
        let checks: Vec<Checked> = checks.collect::<Result<_, _>>()?;
        // The interpreter's times mean nothing, so no more is spent on them, and no doubt is raised.
        let mut measured = match is_interpreted {
            true => self.time_briefly(3),
            false => cutoff.limit(self.limits, |limits| self.time_within(wanted, limits)),
        }?;
        let clock: Option<f64> = self.ask(self.case, &Request::ClockRate)?;
        measured.sm_clock_mhz = clock.map(f64::round);
        if wanted.is_export {
            measured.takes_outputs = self.ask(0, &Request::CheckExport)?;
            return Ok(measured);
        }
        // The traces come last, because the profiler slows down the launches that follow it.
        let time_of = |case: &usize| measured.cases[*case].gen_time;
        let slowest = self.cases().max_by(|one, other| time_of(one).total_cmp(&time_of(other)));
        let mut shares = Vec::new();
        for (case, checked) in checks.iter().enumerate() {
            let is_listed = Some(case) == slowest;
            let is_traced =
                (wanted.diagnoses && is_listed) || (checked.has_kernel && checked.uses_framework);
            let launches: Vec<Launch> =
                if is_traced { self.ask(case, &Request::Trace { case })? } else { Vec::new() };
            shares.push(attribution::own_share(checked, &launches));
            if is_listed {
                measured.diagnosis.launches = launches;
            }
        }
        // Each case counts the same, as it does in the geometric mean.
        measured.own_share =
            shares.into_iter().sum::<Option<f64>>().map(|sum| sum / checks.len() as f64);
        measured.framework_only =
            attribution::is_framework_only(measured.own_share, &measured.timing);
        Ok(measured)
    }
}
