//! One task, on a thread of its own: get a candidate, have it judged, and send a failure back.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::generate::{Draft, Writer};
use super::judge::Judge;
use crate::evaluate::{Candidate, Measured, Rejection, RejectionKind, Verdict};
use crate::memory::Memory;
use crate::record::Record;
use crate::support::sync::{catch_panic, lock};
use crate::support::text::excerpt;

pub enum TaskEnd {
    /// A correct kernel, with the moment at which its judging began.
    Correct(Measured, Instant),
    Failed(Rejection),
    /// The run stopped before the task had a verdict.
    CutShort,
    /// The machine or the task is broken, which stops the search and voids the latest failures.
    Broken(anyhow::Error),
    /// Any other error, which stops the search.
    Error(anyhow::Error),
}

pub struct TaskResult {
    pub id: u64,
    pub candidate: Option<Candidate>,
    pub delta: Option<String>,
    /// The last lesson that any of the task's replies gave.
    pub lesson: Option<String>,
    pub end: TaskEnd,
}

impl TaskResult {
    pub fn cut_short(id: u64) -> Self {
        Self { id, candidate: None, delta: None, lesson: None, end: TaskEnd::CutShort }
    }
}

/// The first task that produced each piece of code, and why that code failed if it did.
#[derive(Default)]
pub struct SeenCode(Mutex<HashMap<u128, (u64, Option<String>)>>);

impl SeenCode {
    pub fn in_memory(memory: &Memory) -> Self {
        let seen = Self::default();
        // The tuner may try again what it timed before the task or the device changed.
        let counts = |own: &&Record| {
            own.state().has_verdict() && (own.is_current() || own.kernel.family.is_none())
        };
        for record in memory.records.iter().filter(counts) {
            if let Some(code) = memory.source_of(record) {
                seen.claim(record.id, &code);
            }
        }
        seen
    }

    /// Notes a task's code, and gives the reason to reject it if it came before.
    fn claim(&self, id: u64, code: &str) -> Option<String> {
        let mut seen = lock(&self.0);
        let earlier = seen.get(&hash(code)).map(|(first, failure)| {
            format!(
                "a duplicate of {}{}",
                if *first == id { "its earlier attempt".to_owned() } else { format!("#{first}") },
                failure
                    .as_ref()
                    .map(|reason| format!(", which failed: {reason}"))
                    .unwrap_or_default()
            )
        });
        seen.entry(hash(code)).or_insert((id, None));
        earlier
    }

    fn note_failure(&self, code: &str, reason: &str) {
        let mut seen = lock(&self.0);
        seen.entry(hash(code)).and_modify(|(_, failure)| *failure = Some(excerpt(reason, 1000)));
    }
}

fn hash(code: &str) -> u128 {
    xxh3_128(code.trim().as_bytes())
}

pub fn work(id: u64, mut writer: Writer, judge: &dyn Judge, seen: &SeenCode) -> TaskResult {
    let mut done = TaskResult::cut_short(id);
    let end = catch_panic(&format!("task {id}"), || {
        attempt_and_repair(&mut done, &mut writer, judge, seen)
    });
    TaskResult { end: end.unwrap_or_else(TaskEnd::Error), ..done }
}

fn attempt_and_repair(
    done: &mut TaskResult,
    writer: &mut Writer,
    judge: &dyn Judge,
    seen: &SeenCode,
) -> Result<TaskEnd> {
    let unusable = |reason| Rejection::new(RejectionKind::Unusable, reason);
    let mut failure: Option<Rejection> = None;
    for _ in 0..=writer.repairs {
        let candidate = match (writer.draft)(failure.as_ref().map(|own| own.message.as_str()))? {
            Draft::Withheld => return Ok(TaskEnd::CutShort),
            Draft::Refused(reason) => {
                let earlier = failure.map(|earlier| format!("{earlier}\nThen "));
                return Ok(TaskEnd::Failed(unusable(earlier.unwrap_or_default() + &reason)));
            }
            Draft::Unusable(reason, notes) => {
                done.lesson = notes.lesson.or(done.lesson.take());
                failure = Some(unusable(reason));
                continue;
            }
            Draft::Code(candidate, notes) => {
                done.delta = notes.summary.or(done.delta.take());
                done.lesson = notes.lesson.or(done.lesson.take());
                done.candidate.insert(candidate)
            }
        };
        failure = seen.claim(done.id, &candidate.code).map(unusable);
        if failure.is_none() {
            let began = Instant::now();
            match judge.judge(candidate, writer.best_time) {
                Ok(Verdict::Correct(measured)) => return Ok(TaskEnd::Correct(measured, began)),
                Ok(Verdict::Rejected(rejection))
                    if rejection.kind == RejectionKind::Interrupted =>
                {
                    return Ok(TaskEnd::CutShort);
                }
                Ok(Verdict::Rejected(rejection)) => {
                    seen.note_failure(&candidate.code, &failure.insert(rejection).message)
                }
                Err(error) => return Ok(TaskEnd::Broken(error)),
            }
        }
    }
    Ok(TaskEnd::Failed(failure.unwrap_or_else(|| unusable(String::new()))))
}
