//! The trusted process: it draws the inputs, holds the expected outputs and gives the verdict.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};

use super::buffers::{Buffer, Element};
use super::patterns::{self, Pattern};
use super::side::{Call, Side};
use super::tolerance::{Allowance, mismatch};
use crate::evaluate::Timing;
use crate::process::sandbox::Rules;

/// An output's usual size is taken from at least this many of its elements.
const SAMPLE: usize = 32;
/// Timing ends at the first of these pairs of rounds and time that is reached.
const ENOUGH: [(usize, Duration); 3] =
    [(201, Duration::ZERO), (9, Duration::from_millis(200)), (3, Duration::from_secs(3))];

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub buffers: Vec<Buffer>,
    pub reference: PathBuf,
    /// For the reference's runner, and the other one.
    pub rules: [Option<Rules>; 2],
    /// How many times as long as usual to measure.
    pub patience: u32,
    pub question: Question,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// `reordered` is the reference, built so that it may sum in another order.
    Task {
        reordered: PathBuf,
        allow_trivial: bool,
    },
    Candidate {
        library: PathBuf,
        allowances: Vec<Allowance>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The task is sound, and these hold its outputs.
    Sound(Vec<Allowance>),
    Timed(Timing),
    Wrong(String),
    TaskFault(String),
}

/// Reads a [`Request`] on stdin, and gives the [`Finding`] as JSON.
pub fn serve() -> Result<String> {
    let Request { buffers, reference, rules, patience, question } =
        &serde_json::from_reader(std::io::stdin())?;
    let mut rng: StdRng = rand::make_rng();
    let (Question::Task { reordered: other, .. } | Question::Candidate { library: other, .. }) =
        question;
    let (reference, other) = (
        Side::start(reference, rules[0].as_ref(), buffers, &mut rng)?,
        Side::start(other, rules[1].as_ref(), buffers, &mut rng)?,
    );
    let finding = reference.map_err(reference_fault).and_then(|reference| {
        let mut trial = Trial { buffers, reference, rng, allowances: Vec::new() };
        match question {
            Question::Task { allow_trivial, .. } => {
                trial.learn_allowances(&mut other.map_err(reference_fault)?)?;
                trial.prove(*allow_trivial).map(|()| Finding::Sound(trial.allowances))
            }
            Question::Candidate { allowances, .. } => {
                trial.allowances.clone_from(allowances);
                trial.judge(&mut other.map_err(kernel_fault)?, *patience).map(Finding::Timed)
            }
        }
    });
    Ok(serde_json::to_string(&finding.unwrap_or_else(|finding| finding))?)
}

fn reference_fault(misdeed: String) -> Finding {
    Finding::TaskFault(format!("the reference {misdeed}"))
}

fn kernel_fault(misdeed: String) -> Finding {
    Finding::Wrong(format!("the kernel {misdeed}"))
}

struct Trial<'a> {
    buffers: &'a [Buffer],
    reference: Side<'a>,
    rng: StdRng,
    allowances: Vec<Allowance>,
}

type Contents = Vec<Vec<u8>>;

impl<'a> Trial<'a> {
    fn outputs(&self) -> impl Iterator<Item = &'a Buffer> + use<'a> {
        self.buffers.iter().filter(|buffer| !buffer.is_input)
    }

    fn draw(&mut self) -> Contents {
        self.buffers.iter().map(|buffer| buffer.draw(&mut self.rng)).collect()
    }

    fn call_reference(&mut self, contents: &Contents) -> Result<Call, Finding> {
        self.reference.call(contents).map_err(reference_fault)
    }

    fn expect(&mut self, contents: &Contents) -> Result<Call, Finding> {
        let call = self.call_reference(contents)?;
        for (buffer, bytes) in self.outputs().zip(&call.outputs) {
            if let Some(index) =
                buffer.element.decode(bytes).iter().position(|value| value.is_nan())
            {
                return Err(reference_fault(format!(
                    "leaves {} unwritten or NaN; if it needs positive inputs, give them a `range`",
                    buffer.element_name(index)
                )));
            }
        }
        Ok(call)
    }

    fn mismatch(
        &self,
        expected: &Contents,
        actual: &Contents,
        allowances: &[Allowance],
    ) -> Option<String> {
        let mut outputs = self.outputs().zip(expected).zip(actual).zip(allowances);
        outputs.find_map(|(((buffer, expected), actual), allowance)| {
            mismatch(buffer, expected, actual, *allowance)
        })
    }

    /// A long sum in the reference has a rounding error of its own, which no candidate need share.
    fn learn_allowances(&mut self, reordered: &mut Side<'_>) -> Result<(), Finding> {
        let draws = SAMPLE.div_ceil(self.outputs().map(Buffer::count).min().unwrap_or(1));
        let mut results = vec![(Vec::new(), Vec::new()); self.outputs().count()];
        for _ in 0..draws {
            let contents = self.draw();
            let (own, other) = (
                self.expect(&contents)?.outputs,
                reordered.call(&contents).map_err(reference_fault)?.outputs,
            );
            for (index, buffer) in self
                .outputs()
                .enumerate()
                .filter(|(index, _)| results[*index].0.len() < SAMPLE)
                .collect::<Vec<_>>()
            {
                results[index].0.extend(buffer.element.decode(&own[index]));
                results[index].1.extend(buffer.element.decode(&other[index]));
            }
        }
        for (buffer, (own, other)) in self.outputs().zip(results) {
            let mut allowance = Allowance::usual(buffer.element, &own);
            allowance.widen_for(&own, &other);
            self.allowances.push(allowance);
        }
        Ok(())
    }

    /// The task must accept its own reference, and reject the answers that take no work.
    fn prove(&mut self, allow_trivial: bool) -> Result<(), Finding> {
        let mut contents = self.draw();
        let first = self.expect(&contents)?.outputs;
        for (buffer, bytes) in
            self.buffers.iter().zip(&mut contents).filter(|(buffer, _)| !buffer.is_input)
        {
            *bytes = buffer.draw(&mut self.rng);
        }
        let again = self.expect(&contents)?.outputs;
        if let Some(difference) = self.mismatch(&first, &again, &self.allowances) {
            return Err(reference_fault(format!(
                "gives another result on the same inputs: {difference}"
            )));
        }
        let constant = |value: &dyn Fn(&[f64]) -> f64| -> Contents {
            let fill = |(buffer, bytes): (&Buffer, &Vec<u8>)| {
                let value = value(&buffer.element.decode(bytes));
                buffer.element.encode(buffer.count(), |_| value)
            };
            self.outputs().zip(&first).map(fill).collect()
        };
        let mut suspects = vec![
            ("zeros", Some(constant(&|_| 0.0))),
            (
                "a constant",
                Some(constant(&|values| values.iter().sum::<f64>() / values.len() as f64)),
            ),
            ("its output for other inputs", Some(first.clone())),
            ("a copy of its input", None),
        ];
        // One draw proves little for an output of a few booleans.
        for _ in 0..32 {
            let contents = self.draw();
            let expected = self.expect(&contents)?.outputs;
            suspects.retain(|(_, answer)| match answer {
                Some(answer) => self.mismatch(&expected, answer, &self.allowances).is_none(),
                None => self.is_copy_of_input(&expected, &contents),
            });
            if suspects.is_empty() || allow_trivial {
                return Ok(());
            }
        }
        Err(Finding::TaskFault(format!(
            "it would accept {} as the answer. Change the inputs' `range`, or set allow_trivial = true if that is the job",
            suspects[0].0
        )))
    }

    fn is_copy_of_input(&self, expected: &Contents, contents: &Contents) -> bool {
        self.outputs().zip(expected).zip(&self.allowances).all(|((output, expected), allowance)| {
            self.buffers.iter().zip(contents).any(|(input, bytes)| {
                let comparable = input.is_input
                    && input.element == output.element
                    && input.count() == output.count();
                comparable && mismatch(output, expected, bytes, *allowance).is_none()
            })
        })
    }

    fn judge(&mut self, kernel: &mut Side<'_>, patience: u32) -> Result<Timing, Finding> {
        self.round(kernel, false)?;
        // A second call before the odd inputs, so that a stale result is not put down to them.
        self.round(kernel, true)?;
        for group in patterns::for_task(self.buffers) {
            for pattern in group {
                if self.check_pattern(kernel, pattern)? {
                    break;
                }
            }
        }
        self.time(kernel, patience)
    }

    /// Calls both on the same new inputs. Every call is checked, timed or not.
    fn round(
        &mut self,
        kernel: &mut Side<'_>,
        kernel_first: bool,
    ) -> Result<(Call, Call), Finding> {
        let contents = self.draw();
        let early = kernel_first.then(|| kernel.call(&contents));
        let expected = self.call_reference(&contents)?;
        let actual = early.unwrap_or_else(|| kernel.call(&contents)).map_err(kernel_fault)?;
        match self.mismatch(&expected.outputs, &actual.outputs, &self.allowances) {
            Some(difference) => self.expect(&contents).and(Err(Finding::Wrong(difference))),
            None => Ok((
                Call { outputs: Vec::new(), ..expected },
                Call { outputs: Vec::new(), ..actual },
            )),
        }
    }

    /// Says whether the reference stayed finite. This looks for gross faults, so it
    /// allows for the largest element, and for how far the reference moves with its inputs' rounding.
    fn check_pattern(&mut self, kernel: &mut Side<'_>, pattern: Pattern) -> Result<bool, Finding> {
        let contents =
            self.buffers.iter().map(|buffer| pattern.draw(buffer, &mut self.rng)).collect();
        let nudged = self.nudged(&contents);
        let (expected, moved) =
            (self.call_reference(&contents)?.outputs, self.call_reference(&nudged)?.outputs);
        let mut allowances = self.allowances.clone();
        for (index, buffer) in self.outputs().enumerate() {
            let (expected, moved) =
                (buffer.element.decode(&expected[index]), buffer.element.decode(&moved[index]));
            if expected.iter().chain(&moved).any(|value| !value.is_finite()) {
                return Ok(false);
            }
            let allowance = &mut allowances[index];
            if buffer.element.is_float() {
                allowance.relative = allowance.relative.max(pattern.slack());
            }
            let shift = expected
                .iter()
                .zip(&moved)
                .map(|(one, other)| (one - other).abs())
                .fold(0.0, f64::max);
            allowance.floor =
                expected.iter().map(|value| value.abs()).fold(allowance.floor, f64::max)
                    + 4.0 * shift / allowance.relative;
        }
        let actual = kernel.call(&contents).map_err(kernel_fault)?.outputs;
        match self.mismatch(&expected, &actual, &allowances) {
            Some(difference) => Err(Finding::Wrong(format!("with {pattern}, {difference}"))),
            None => Ok(true),
        }
    }

    /// The same inputs, each moved by a few units in its last place.
    fn nudged(&mut self, contents: &Contents) -> Contents {
        let nudge = |(buffer, bytes): (&Buffer, &Vec<u8>)| {
            if !buffer.is_unbounded_float() {
                return bytes.clone();
            }
            let epsilon =
                if buffer.element == Element::F32 { f32::EPSILON.into() } else { f64::EPSILON };
            let values = buffer.element.decode(bytes);
            buffer.element.encode(values.len(), |index| {
                values[index] * (1.0 + epsilon * self.rng.random_range(-4.0..4.0))
            })
        };
        self.buffers.iter().zip(contents).map(nudge).collect()
    }

    fn time(&mut self, kernel: &mut Side<'_>, patience: u32) -> Result<Timing, Finding> {
        let began = Instant::now();
        let mut rounds = Vec::new();
        while !ENOUGH.iter().any(|&(count, time)| {
            rounds.len() >= count * patience as usize && began.elapsed() >= time * patience
        }) {
            rounds.push(self.round(kernel, rounds.len() % 2 == 0)?);
        }
        // The hand-over costs both runners the same. A kernel that always takes longer by the
        // judge's clock than that explains has tampered with its own.
        let hand_over = |call: &Call| call.observed - call.claimed;
        let usual = median(rounds.iter().map(|(reference, _)| hand_over(reference)).collect());
        let least =
            rounds.iter().map(|(_, kernel)| hand_over(kernel)).fold(f64::INFINITY, f64::min);
        let unexplained = if least > 3.0 * usual + 100.0 { least - usual } else { 0.0 };
        let mut times: Vec<f64> =
            rounds.iter().map(|(_, kernel)| kernel.claimed + unexplained).collect();
        times.sort_by(f64::total_cmp);
        let [low, gen_time, high] = [1, 2, 3].map(|quarter| times[times.len() * quarter / 4]);
        let speedup = median(
            rounds
                .iter()
                .map(|(reference, kernel)| reference.claimed / (kernel.claimed + unexplained))
                .collect(),
        );
        Ok(Timing {
            gen_time,
            base_time: Some((gen_time * speedup * 1e3).round().max(1.0) / 1e3),
            spread: Some((high - low) / gen_time),
            framework_only: false,
        })
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
