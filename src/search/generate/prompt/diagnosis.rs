//! Sentences on where a kernel's time goes, and on how much of it could still be saved.

use crate::evaluate::Survey;
use crate::memory::{Family, Memory};
use crate::policy::roofline::{self, Demand};
use crate::record::{Diagnosis, Launch, Record, State};
use crate::search::ending::limit_for;
use crate::support::numbers::{counted, microseconds};
use crate::support::text::{excerpt, one_line};
use crate::tune::effects::{self, Effect};
use crate::tune::knobs::{self, Space};

const LAUNCHES_SHOWN: usize = 8;
const KNOBS_SHOWN: usize = 8;
const FAULTS_SHOWN: usize = 3;
/// The least share of the time by which a knob matters, beside the uncertainty of two times.
const LEAST_EFFECT: f64 = 0.03;

/// The reference's diagnosis, and the device's limits for the task.
pub fn of_reference(Survey { reference, rooflines }: &Survey) -> Vec<String> {
    let mut sentences = findings(reference, rooflines.len());
    let only = Some(&rooflines[..]).filter(|cases| cases.len() == 1).map(|cases| cases[0]);
    let figures = |demand: Option<Demand>, amount: &str, rate: &str| {
        let figures = demand.map(|own| {
            format!(" ({:.3} {amount} at {:.1} {rate})", own.amount / 1e6, own.rate / 1e3)
        });
        figures.unwrap_or_default()
    };
    sentences.extend(roofline::memory_time(rooflines).map(|time| {
        format!(
            "Reading and writing the data once takes {} us at the device's measured bandwidth{}.",
            microseconds(time),
            figures(only.map(|own| own.memory), "MB", "GB/s")
        )
    }));
    sentences.extend(roofline::arithmetic_time(rooflines).map(|time| {
        format!(
            "The reference's arithmetic takes {} us at the device's measured peak{}.",
            microseconds(time),
            figures(only.and_then(|own| own.arithmetic), "MFLOP", "GFLOP/s")
        )
    }));
    sentences
}

/// A kernel's diagnosis, and how near it is to the limits.
pub fn of_kernel(record: &Record, memory: &Memory, survey: &Survey) -> Vec<String> {
    let cases = record.kernel.cases.as_ref().map_or(1, Vec::len);
    let diagnosis = record.kernel.diagnosis.as_ref();
    let mut sentences = diagnosis.map(|own| findings(own, cases)).unwrap_or_default();
    let share = |least: Option<f64>, of: &str| {
        Some(format!("{:.0}% of the measured {of}", 100.0 * least? / record.value?))
    };
    let shares = [
        share(roofline::memory_time(&survey.rooflines), "bandwidth"),
        share(roofline::arithmetic_time(&survey.rooflines), "arithmetic peak"),
    ];
    let shares = Vec::from_iter(shares.into_iter().flatten());
    sentences
        .extend((!shares.is_empty()).then(|| format!("It reaches {}.", shares.join(", and "))));
    sentences.extend(limit_for(record, memory, survey).map(|limit| {
        let (least, bound) = (microseconds(limit.least_time), limit.bound);
        match limit.is_reached() {
            true => format!("It is at the limit of {least} us that {bound} sets."),
            false => format!(
                "No kernel gets below about {least} us, by {bound}, so at most {:.1}x is left to gain.",
                1.0 / limit.share
            ),
        }
    }));
    sentences
}

fn findings(diagnosis: &Diagnosis, cases: usize) -> Vec<String> {
    let mut sentences = Vec::from_iter(time_spent(&diagnosis.launches, cases));
    sentences.extend(diagnosis.compiler.iter().cloned());
    sentences.extend(
        diagnosis.evaluator.iter().map(|text| format!("The task's evaluator says: {text}")),
    );
    sentences
}

fn time_spent(launches: &[Launch], cases: usize) -> Option<String> {
    let total = Some(launches.iter().map(|own| own.time).sum::<f64>()).filter(|own| *own > 0.0)?;
    let part = |time: f64, place: String| {
        format!("{} us ({:.0}%) in {place}", microseconds(time), 100.0 * time / total)
    };
    let (longest, others) = launches.split_at(launches.len().min(LAUNCHES_SHOWN));
    let mut parts = Vec::from_iter(longest.iter().map(|Launch { name, time, is_own }| {
        let name = one_line(name, 100);
        part(*time, if *is_own { name } else { format!("PyTorch's {name}") })
    }));
    let rest = others.iter().map(|own| own.time).sum();
    parts.extend((!others.is_empty()).then(|| part(rest, format!("{} more", others.len()))));
    let case = if cases > 1 { " of the slowest case" } else { "" };
    Some(format!("One traced call{case} spent {}.", parts.join(", ")))
}

/// What the tuner has found out about a kernel's knobs.
pub fn of_knobs(record: &Record, family: Option<&Family<'_>>, memory: &Memory) -> Vec<String> {
    let written = family.and_then(Family::newest_written).unwrap_or(record);
    let (space, faults) = Space::read(&memory.source_of(written).unwrap_or_default());
    let unread = |fault: &String| format!("A comment for the tuner is faulty, in {fault}.");
    let mut sentences = Vec::from_iter(faults.iter().take(FAULTS_SHOWN).map(unread));
    let Some(family) = family else {
        sentences.push("It has no knobs, so its constants are not tuned.".to_owned());
        return sentences;
    };
    let trials = Vec::from_iter(family.trials().filter(|trial| trial.state().has_verdict()));
    sentences.push(match trials.len() {
        0 => "Its knobs are not tuned yet.".to_owned(),
        count => format!(
            "Its knobs have the best values that {} found, among {}.",
            counted(count, "trial"),
            counted(space.size(), "combination")
        ),
    });
    let margin = 1.0 + LEAST_EFFECT + 2.0 * record.kernel.uncertainty.unwrap_or(0.0);
    let (strong, weak): (Vec<_>, Vec<_>) =
        effects::of(&space, family).into_iter().partition(|effect| effect.factor > margin);
    sentences.extend(strong.iter().take(KNOBS_SHOWN).map(describe_effect));
    let weak = Vec::from_iter(weak.iter().take(KNOBS_SHOWN).map(|effect| effect.knob));
    sentences.extend(
        (!weak.is_empty())
            .then(|| format!("Changing {} made no clear difference.", weak.join(" or "))),
    );
    let failed = Vec::from_iter(trials.iter().filter(|trial| trial.state() == State::Crash));
    sentences.extend(failed.last().map(|trial| {
        format!(
            "{} failed, which a `tune-if:` may prevent. The last had {}: {}",
            counted(failed.len(), "trial"),
            one_line(&knobs::describe(trial).unwrap_or_default(), 200),
            excerpt(trial.reason.as_deref().unwrap_or_default(), 300)
        )
    }));
    sentences
}

fn describe_effect(Effect { knob, best, worst, factor, is_at_an_end }: &Effect<'_>) -> String {
    let beyond = if *is_at_an_end {
        " That is the end of its list, so a value beyond it may be better."
    } else {
        ""
    };
    format!("{knob} matters: {worst} took {factor:.2}x as long as {best}.{beyond}")
}
