//! Sentences on where a kernel's time goes, and on how much of it could still be saved.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::evaluate::{Facts, Survey};
use crate::memory::{Family, Memory};
use crate::policy::roofline::{self, Bound, Demand, Limit};
use crate::record::{Diagnosis, Launch, Record, State};
use crate::search::limit::limit_for;
use crate::support::numbers::{counted, microseconds};
use crate::support::text::{compile, excerpt, one_line};
use crate::tune::effects::{self, Effect};
use crate::tune::knobs::{self, Space};

const CASES_SHOWN: usize = 16;
const KNOBS_SHOWN: usize = 8;
const FAULTS_SHOWN: usize = 3;
/// The least share of the time by which a knob matters, beside the uncertainty of two times.
const LEAST_EFFECT: f64 = 0.03;

static LINES: LazyLock<Regex> = LazyLock::new(|| compile(r"\blines? [0-9]+((, | and )[0-9]+)*"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| compile("[0-9]+"));

/// The reference's diagnosis, and the device's limits for the task.
pub fn of_reference(Survey { reference, rooflines }: &Survey, facts: &Facts) -> Vec<String> {
    let code = facts.files.values().next().map_or("", String::as_str);
    let mut sentences = findings(reference, code, facts.cases.len());
    // What PyTorch's operations leave of a reference's time is its Python.
    sentences.iter_mut().for_each(|own| *own = own.replace("in its own code", "in Python"));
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
    if facts.has_c_threads() && !rooflines.is_empty() {
        sentences.push("These limits are for all cores together.".into());
    }
    sentences
}

/// A kernel's diagnosis, and how near it is to the limits.
pub fn of_kernel(record: &Record, code: &str, memory: &Memory, survey: &Survey) -> Vec<String> {
    let cases = record.kernel.cases.as_ref().map_or(1, Vec::len);
    let diagnosis = record.kernel.diagnosis.as_ref();
    let mut sentences = diagnosis.map(|own| findings(own, code, cases)).unwrap_or_default();
    let share = |(least, bound): (Option<f64>, Bound)| {
        Some(format!("{:.0}% of {bound}", 100.0 * Limit::new(least?, bound, record.value?)?.share))
    };
    let shares = [
        (roofline::memory_time(&survey.rooflines), Bound::Bandwidth),
        (roofline::arithmetic_time(&survey.rooflines), Bound::Arithmetic),
    ];
    let shares = Vec::from_iter(shares.into_iter().filter_map(share));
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
    let each_case = record.kernel.cases.iter().flatten().zip(&survey.rooflines).zip(1..);
    sentences.extend(each_case.take(CASES_SHOWN).filter_map(|((case, roofline), number)| {
        let Limit { share, bound, .. } = Limit::of(&[*roofline], case.gen_time)?;
        Some(format!("Case {number} reaches {:.0}% of its limit, which is {bound}.", 100.0 * share))
    }));
    sentences
}

fn findings(diagnosis: &Diagnosis, code: &str, cases: usize) -> Vec<String> {
    let mut sentences = Vec::from_iter(time_spent(&diagnosis.launches, cases));
    sentences.extend(diagnosis.compiler.iter().map(|own| with_quoted_lines(own, code)));
    sentences.extend(
        diagnosis.evaluator.iter().map(|text| format!("The task's evaluator says: {text}")),
    );
    sentences
}

/// Adds the text of each line that a sentence names, since the code in a prompt has no line numbers.
fn with_quoted_lines(sentence: &str, code: &str) -> String {
    let quote = |number: &Captures<'_>| {
        let index = number[0].parse().ok().and_then(|own: usize| own.checked_sub(1));
        let text = index.and_then(|index| code.lines().nth(index));
        text.map_or(number[0].to_owned(), |text| {
            format!("{} (`{}`)", &number[0], one_line(text, 60))
        })
    };
    let quote_all = |lines: &Captures<'_>| NUMBER.replace_all(&lines[0], quote).into_owned();
    LINES.replace_all(sentence, quote_all).into_owned()
}

fn time_spent(launches: &[Launch], cases: usize) -> Option<String> {
    let total = Some(launches.iter().map(|own| own.time).sum::<f64>()).filter(|own| *own > 0.0)?;
    let part = |Launch { name, time, is_own }: &Launch| {
        let whose = if *is_own || name.contains("PyTorch") { "" } else { "PyTorch's " };
        format!("{:.0}% ({} us) in {whose}{name}", 100.0 * time / total, microseconds(*time))
    };
    let parts = Vec::from_iter(launches.iter().map(part));
    let case = if cases > 1 { " of the slowest case" } else { "" };
    Some(format!("One traced call{case} spent {}.", parts.join(", ")))
}

/// What the tuner has found out about a kernel's knobs.
pub fn of_knobs(record: &Record, family: Option<&Family<'_>>, space: &Space) -> Vec<String> {
    let unread = |fault: &String| format!("A comment for the tuner is faulty, in {fault}.");
    let mut sentences = Vec::from_iter(space.faults.iter().take(FAULTS_SHOWN).map(unread));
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
        effects::of(space, family).into_iter().partition(|effect| effect.factor > margin);
    sentences.extend(strong.iter().take(KNOBS_SHOWN).map(describe_effect));
    let weak = Vec::from_iter(weak.iter().take(KNOBS_SHOWN).map(|effect| effect.knob));
    sentences.extend(
        (!weak.is_empty())
            .then(|| format!("Changing {} made no clear difference.", weak.join(" or "))),
    );
    let cut = Vec::from_iter(trials.iter().filter(|trial| trial.state() == State::Aborted));
    sentences.extend(cut.last().map(|trial| {
        format!(
            "{} ran far too long. The last had {}.",
            counted(cut.len(), "trial"),
            values_of(trial)
        )
    }));
    let failed = Vec::from_iter(trials.iter().filter(|trial| trial.state() == State::Crash));
    sentences.extend(failed.last().map(|trial| {
        format!(
            "{} failed, which a `tune-if:` may prevent. The last had {}: {}",
            counted(failed.len(), "trial"),
            values_of(trial),
            excerpt(trial.reason.as_deref().unwrap_or_default(), 300)
        )
    }));
    sentences
}

fn values_of(trial: &Record) -> String {
    one_line(&knobs::describe(trial).unwrap_or_default(), 200)
}

fn describe_effect(Effect { knob, best, worst, factor, is_at_an_end }: &Effect<'_>) -> String {
    let beyond = if *is_at_an_end {
        " That is the end of its list, so a value beyond it may be better."
    } else {
        ""
    };
    format!("{knob} matters: with {worst} it took {factor:.2}x as long as with {best}.{beyond}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_name_each_launch_and_quote_the_lines_that_the_compiler_means() {
        let launch = |name: &str, time, is_own| Launch { name: name.to_owned(), time, is_own };
        let diagnosis = Diagnosis {
            launches: vec![launch("aten::mm", 30.0, false), launch("gelu_kernel", 10.0, true)],
            compiler: vec!["Each loop at lines 1, 2 and 9 uses 32-byte vectors.".to_owned()],
            ..Diagnosis::default()
        };
        assert_eq!(
            findings(&diagnosis, "for (i)\n  for (j)\n", 2),
            [
                "One traced call of the slowest case spent 75% (30.00 us) in PyTorch's aten::mm, 25% (10.00 us) in gelu_kernel.",
                "Each loop at lines 1 (`for (i)`), 2 (`for (j)`) and 9 uses 32-byte vectors."
            ]
        );
    }
}
