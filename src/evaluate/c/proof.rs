//! The proof that a C task accepts its own reference, and rejects the answers that take no work.

use std::time::Duration;

use super::buffers::{Buffer, Contents, Role};
use super::dispute::Dispute;
use super::messages::{Finding, Learned, Request};
use super::reference::{Reference, fault};
use super::side::Call;
use super::steps::Steps;
use super::tolerance::Allowance;
use crate::evaluate::plan::Pattern;

/// The reference's time limit on odd inputs: this many times its usual time, plus the time below.
const SLOWEST: u32 = 100;
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Trivial {
    Zeros,
    Constant,
    Stale,
    Nothing,
    Copy,
}

impl Trivial {
    const ALL: [Self; 5] = [Self::Zeros, Self::Constant, Self::Stale, Self::Nothing, Self::Copy];

    fn name(self) -> &'static str {
        match self {
            Self::Zeros => "zeros",
            Self::Constant => "a constant",
            Self::Stale => "its output for other inputs",
            Self::Nothing => "a kernel that does nothing",
            Self::Copy => "a copy of its input",
        }
    }
}

/// Gives what is learned in each case. An answer is trivial only if it passes in all of them.
pub fn prove(request: &Request, allow_trivial: bool) -> Result<Vec<Learned>, Finding> {
    let mut accepted = if allow_trivial { Vec::new() } else { Trivial::ALL.to_vec() };
    let mut learned = Vec::new();
    for (number, case) in request.cases.iter().enumerate() {
        let proof =
            Reference::start(request, number).and_then(|own| prove_case(own, &mut accepted));
        learned.push(proof.map_err(|finding| finding.reworded(|text| case.locate(text)))?);
    }
    let Some(answer) = accepted.first() else { return Ok(learned) };
    let remedy = if request.tolerance.is_some() { "Tighten `tolerance`, change" } else { "Change" };
    Err(Finding::TaskFault(format!(
        "it would accept {} as the answer. {remedy} the inputs' `range`, or set allow_trivial = true if that is the job",
        answer.name()
    )))
}

/// Leaves in `accepted` the trivial answers that pass in this case too.
fn prove_case(
    mut reference: Reference<'_>,
    accepted: &mut Vec<Trivial>,
) -> Result<Learned, Finding> {
    let allowances = reference.learn_allowances()?;
    let mut contents = reference.draw();
    let Call { outputs: first, sample } = reference.expect(&contents)?;
    let buffers = reference.buffers.iter().zip(&mut contents);
    for (buffer, bytes) in buffers.filter(|(buffer, _)| buffer.role == Role::Output) {
        *bytes = buffer.draw(&mut reference.rng);
    }
    let again = reference.expect(&contents)?.outputs;
    if let Some(difference) = difference(&reference, &first, &again, &allowances) {
        return Err(fault(format!("gives another result on the same inputs: {difference}")));
    }
    keep_accepted(&mut reference, accepted, &first, &allowances)?;
    let is_finite = reference.is_meaningful(&first, true);
    let longest = GRACE + Duration::from_micros(sample.time as u64) * SLOWEST;
    let patterns = patterns_taken(&mut reference, is_finite, longest)?;
    Ok(Learned { allowances, patterns, is_finite })
}

/// Of each group of odd inputs, the first on which the reference gives an answer to hold a
/// candidate to.
fn patterns_taken(
    reference: &mut Reference<'_>,
    is_finite: bool,
    longest: Duration,
) -> Result<Vec<Pattern>, Finding> {
    let mut patterns = Vec::new();
    for group in &reference.request.plan.patterns {
        for pattern in group {
            if let Some(contents) = reference.draw_odd(pattern)
                && let Some(outputs) = reference.try_call(&contents, longest)?
                && reference.is_meaningful(&outputs, is_finite)
            {
                patterns.push(pattern.clone());
                break;
            }
        }
    }
    Ok(patterns)
}

/// Says how `actual` is wrong, if it is.
fn difference(
    reference: &Reference<'_>,
    expected: &[Vec<u8>],
    actual: &[Vec<u8>],
    held_to: &[Allowance],
) -> Option<String> {
    let mut outputs = reference.outputs().zip(expected).zip(actual).zip(held_to);
    outputs.find_map(|(((buffer, expected), actual), allowance)| {
        fault_of(buffer, expected, actual, *allowance)
    })
}

fn fault_of(
    buffer: &Buffer,
    expected: &[u8],
    actual: &[u8],
    allowance: Allowance,
) -> Option<String> {
    let dispute = Dispute::of(buffer, expected, actual, allowance);
    dispute.map(|dispute| dispute.describe()).or_else(|| allowance.bias(buffer, expected, actual))
}

/// Tries the trivial answers on new inputs, and drops those that fail. `first` is an earlier output.
fn keep_accepted(
    reference: &mut Reference<'_>,
    accepted: &mut Vec<Trivial>,
    first: &Contents,
    allowances: &[Allowance],
) -> Result<(), Finding> {
    let plan = &reference.request.plan;
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let mut steps = Vec::from_iter(
        reference.outputs().zip(allowances).map(|(buffer, own)| Steps::new(buffer, *own, plan)),
    );
    // One draw proves little for an output of a few booleans.
    for _ in 0..plan.sample {
        if accepted.is_empty() {
            break;
        }
        let contents = reference.draw();
        let (expected, before) =
            (reference.expect(&contents)?.outputs, reference.on_entry(&contents));
        let passes =
            |answer: &[Vec<u8>]| difference(reference, &expected, answer, allowances).is_none();
        accepted.retain(|answer| match answer {
            Trivial::Zeros => passes(&filled(reference, first, |_| 0.0)),
            Trivial::Constant => passes(&filled(reference, first, mean)),
            Trivial::Stale => passes(first),
            Trivial::Nothing => {
                let mut outputs = steps.iter_mut().zip(before).zip(&expected);
                passes(before)
                    && outputs.all(|((steps, before), wanted)| {
                        steps.check(before, wanted, before).is_none()
                    })
            }
            Trivial::Copy => is_copy_of_input(reference, &expected, &contents, allowances),
        });
    }
    Ok(())
}

/// Outputs that each hold one value, which follows from those in `outputs`.
fn filled(
    reference: &Reference<'_>,
    outputs: &Contents,
    value: impl Fn(&[f64]) -> f64,
) -> Contents {
    let fill = |(buffer, bytes): (&Buffer, &Vec<u8>)| {
        let value = value(&buffer.element.decode(bytes));
        buffer.element.encode(buffer.count(), |_| value)
    };
    reference.outputs().zip(outputs).map(fill).collect()
}

/// Whether each output is what another buffer held on entry.
fn is_copy_of_input(
    reference: &Reference<'_>,
    expected: &Contents,
    contents: &Contents,
    held_to: &[Allowance],
) -> bool {
    reference.outputs().zip(expected).zip(held_to).all(|((output, expected), allowance)| {
        reference.buffers.iter().zip(contents).any(|(input, bytes)| {
            let comparable = input.role.is_drawn()
                && !std::ptr::eq(input, output)
                && input.element == output.element
                && input.count() == output.count();
            comparable && fault_of(output, expected, bytes, *allowance).is_none()
        })
    })
}
