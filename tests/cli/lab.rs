//! A repository whose trainer prints the sum of two settings, for tests of git and of verdicts.

use std::process::Child;

use serde_json::Value;

use crate::common::{Folder, eventually};

/// Prints V + W. If `~/hold` exists, it first says so with `~/held`, and waits until that is gone.
pub const TRAINER: &str = r#"if [ -e ~/hold ]; then touch ~/held; while [ -e ~/hold ]; do sleep 0.02; done; fi
. ./cfg.sh; . ./more.sh
echo ---; echo val_bpb: $(awk "BEGIN { print $V + $W }")
"#;

impl Folder {
    /// Set up and committed on `main`, with the branch `night` checked out. `more` ends the trainer.
    pub fn unmeasured_lab(more: &str) -> Self {
        let folder = Self::new();
        for (name, text) in [("cfg.sh", "V=2.0"), ("more.sh", "W=0"), ("README.md", "# Lab")] {
            folder.set(name, text);
        }
        folder.write("train.sh", format!("{TRAINER}{more}\n"));
        folder.git("init -q -b main && duse init --command 'sh train.sh' --budget 60");
        folder.git("add -A && git commit -qm start && git checkout -qb night");
        folder
    }

    /// The same with a baseline of 2.0.
    pub fn lab(more: &str) -> Self {
        let folder = Self::unmeasured_lab(more);
        folder.ok("try -m baseline");
        folder
    }

    /// Makes a file hold one line.
    pub fn set(&self, name: &str, line: &str) {
        self.write(name, format!("{line}\n"));
    }

    #[track_caller]
    pub fn line(&self, name: &str) -> String {
        self.read(name).trim_end().to_owned()
    }

    /// Tries a new `cfg.sh`, and gives the record.
    #[track_caller]
    pub fn attempt(&self, cfg: &str, flags: &str) -> Value {
        self.set("cfg.sh", cfg);
        self.json(&format!("try -d optimizer -m '{cfg}' {flags}"))
    }

    /// Starts a command, and returns once its trainer or its agent waits for `release`.
    pub fn start_held(&self, line: &str) -> Child {
        self.write("../hold", "");
        let child = self.start(line);
        eventually(|| self.has("../held"));
        child
    }

    pub fn release(&self) {
        self.sh("rm -f ~/hold ~/held").exits(0);
    }

    pub fn last_record(&self) -> Value {
        self.records().pop().unwrap()
    }
}
