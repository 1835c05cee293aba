//! One task, on a thread of its own: generate a candidate, then have it judged.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use xxhash_rust::xxh3::xxh3_128;

use super::generate::Writer;
use crate::evaluate::{Judge, Verdict};

pub struct Done {
    pub id: u64,
    pub source: Option<String>,
    /// An error stops the search.
    pub verdict: Result<Verdict>,
}

/// The first task that produced each piece of code.
#[derive(Default)]
pub struct Seen(Mutex<HashMap<u128, u64>>);

impl Seen {
    fn earlier_than(&self, id: u64, source: &str) -> Option<u64> {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Some(*seen.entry(xxh3_128(source.trim().as_bytes())).or_insert(id))
            .filter(|first| *first != id)
    }
}

pub fn work(id: u64, write: Writer, judge: &dyn Judge, seen: &Seen) -> Done {
    let mut source = None;
    let attempt = AssertUnwindSafe(|| {
        let code = match write() {
            Ok(code) => source.insert(code),
            Err(reason) => return Ok(Verdict::Rejected(reason)),
        };
        match seen.earlier_than(id, code) {
            Some(first) => Ok(Verdict::Rejected(format!("a duplicate of #{first}"))),
            None => judge.judge(code.as_bytes()),
        }
    });
    // The controller waits for every task, so even a panic has to answer.
    let verdict = catch_unwind(attempt).unwrap_or_else(|_| Err(anyhow!("task {id} panicked")));
    Done { id, source, verdict }
}
