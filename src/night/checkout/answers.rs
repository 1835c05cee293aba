//! What git has said of objects that were named by their hashes. That never changes, and a round
//! of the loop asks the same things many times.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::os::git::Git;
use crate::support::sync::lock;

/// The most bytes that are held. Past that, all are forgotten.
const MOST_BYTES: usize = 16 << 20;

/// Its clones share their answers.
#[derive(Clone, Debug, Default)]
pub struct Answers(Arc<Mutex<Held>>);

#[derive(Debug, Default)]
struct Held {
    by_command: HashMap<String, Arc<[u8]>>,
    bytes: usize,
}

impl Answers {
    /// The output of a git command that depends on nothing but the `objects` that it names.
    pub fn ask(&self, git: &Git, arguments: &[&str], objects: &[&str]) -> Result<Arc<[u8]>> {
        let command = arguments.join("\0");
        if let Some(answer) = lock(&self.0).by_command.get(&command) {
            return Ok(Arc::clone(answer));
        }
        let answer = Arc::<[u8]>::from(git.feed(arguments, b"")?);
        if objects.iter().all(|name| is_hash(name)) {
            let mut held = lock(&self.0);
            if held.bytes > MOST_BYTES {
                *held = Held::default();
            }
            held.bytes += command.len() + answer.len();
            held.by_command.insert(command, Arc::clone(&answer));
        }
        Ok(answer)
    }
}

pub fn is_hash(name: &str) -> bool {
    name.len() >= 40 && name.chars().all(|c| c.is_ascii_hexdigit())
}
