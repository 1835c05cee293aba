//! Taking the candidate that is attached to a judge through a task's cases.

use serde::de::DeserializeOwned;

use super::attribution;
use super::messages::{Checked, Fault, Request};
use super::workers::{ResidentJudge, StepFailure};
use crate::evaluate::cutoff::Cutoff;
use crate::evaluate::{Measured, Measurement, RejectionKind, Survey, diagnosis};
use crate::os::process::fork_server::Fork;
use crate::os::process::limits::{Limits, Watch};
use crate::policy::roofline::{Demand, Roofline};
use crate::policy::timing;
use crate::record::Launch;

/// A reference that is so many times as fast as a limit shows that limit to be false.
const BEYOND_LIMIT: f64 = 1.25;

pub struct Trial<'a> {
    judge: &'a ResidentJudge,
    runner: &'a Fork,
    limits: Limits,
    watch: Watch,
    /// The case that the judge is at.
    case: usize,
    /// Whether a diagnosis has left the judge in the middle of a request, or broken it.
    pub has_lost_judge: bool,
}

impl<'a> Trial<'a> {
    pub fn new(judge: &'a ResidentJudge, runner: &'a Fork, limits: Limits) -> Self {
        let watch = judge.watch(Some(runner), limits);
        Self { judge, runner, limits, watch, case: 0, has_lost_judge: false }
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

    /// Makes a request that no verdict rests on, with a time limit of its own. A failure gives the
    /// empty answer, unless the judge found a wrong result on the way.
    fn ask_aside<T: DeserializeOwned + Default>(
        &mut self,
        case: usize,
        request: &Request<'_>,
    ) -> Result<T, StepFailure> {
        if self.has_lost_judge {
            return Ok(T::default());
        }
        self.watch = self.judge.watch(Some(self.runner), self.limits);
        let answer = self.ask(case, request);
        match &answer {
            Ok(_) | Err(StepFailure::Fault(Fault::CandidateLost)) => {}
            Err(StepFailure::Fault(Fault::Rejected(rejection))) => {
                if rejection.kind != RejectionKind::Crash {
                    return answer;
                }
            }
            Err(_) => self.has_lost_judge = true,
        }
        Ok(answer.unwrap_or_default())
    }

    fn cases(&self) -> std::ops::Range<usize> {
        0..self.judge.facts.cases.len()
    }

    fn slowest(&self, time_of: impl Fn(usize) -> f64) -> Option<usize> {
        self.cases().max_by(|&one, &other| time_of(one).total_cmp(&time_of(other)))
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
            false => {
                cutoff.limit(self.limits, checks.len(), |limits| self.time_within(wanted, limits))
            }
        }?;
        let clock: Option<f64> = self.ask(self.case, &Request::ClockRate)?;
        measured.sm_clock_mhz = clock.map(f64::round);
        if wanted.is_export {
            measured.takes_outputs = self.ask(0, &Request::CheckExport)?;
            return Ok(measured);
        }
        // The traces come last, because the profiler slows down the launches that follow it.
        let slowest = self.slowest(|case| measured.cases[case].gen_time);
        let (mut shares, mut listed) = (Vec::new(), None);
        for (case, checked) in checks.iter().enumerate() {
            let is_traced = checked.has_kernel && checked.uses_framework;
            let launches: Vec<Launch> =
                if is_traced { self.ask(case, &Request::Trace { case })? } else { Vec::new() };
            shares.push(attribution::own_share(checked, &launches));
            if is_traced && Some(case) == slowest {
                listed = Some(launches);
            }
        }
        // Each case counts the same, as it does in the geometric mean.
        measured.own_share =
            shares.into_iter().sum::<Option<f64>>().map(|sum| sum / checks.len() as f64);
        measured.framework_only =
            attribution::is_framework_only(measured.own_share, &measured.timing);
        // No model is shown a trial that has lost.
        let leads = wanted.best_time.is_none_or(|best| measured.timing.gen_time < best);
        if let Some(case) = slowest.filter(|_| wanted.diagnoses && leads) {
            let launches =
                listed.map_or_else(|| self.ask_aside(case, &Request::Trace { case }), Ok)?;
            measured.diagnosis.launches = diagnosis::listed(launches);
            let sentences: Vec<String> =
                self.ask_aside(case, &Request::DescribeKernels { case })?;
            measured.diagnosis.compiler = diagnosis::fitting(sentences);
        }
        Ok(measured)
    }

    /// Surveys the task with a runner that holds a second reference.
    pub fn survey(&mut self, is_interpreted: bool) -> Result<Survey, StepFailure> {
        let (mut survey, cases) = (Survey::default(), &self.judge.facts.cases);
        if !is_interpreted {
            let rooflines = self.cases().map(|case| {
                let roofline = self.ask_aside(case, &Request::Roofline { case }).ok().flatten()?;
                unless_beaten(roofline, cases[case].base_time)
            });
            survey.rooflines = rooflines.collect::<Option<_>>().unwrap_or_default();
        }
        if let Some(case) = self.slowest(|case| cases[case].base_time) {
            let launches = self.ask_aside(case, &Request::Trace { case })?;
            survey.reference.launches = diagnosis::listed(launches);
        }
        Ok(survey)
    }
}

/// Leaves out a limit that the reference itself passes, as it may by Winograd's convolution.
fn unless_beaten(roofline: Roofline, base_time: f64) -> Option<Roofline> {
    let holds = |demand: &Demand| demand.time() <= BEYOND_LIMIT * base_time;
    let arithmetic = roofline.arithmetic.filter(holds);
    holds(&roofline.memory).then_some(Roofline { arithmetic, ..roofline })
}
