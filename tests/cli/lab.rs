//! A repository whose trainer prints the sum of two settings, for tests of git and of verdicts.

use std::fmt::Display;

use serde_json::Value;

use crate::common::Folder;

/// Prints V + W. It runs `~/before` and `~/after` once, if they exist, around reading its settings.
const TRAINER: &str = r#"once() { [ ! -e ~/$1 ] || { mv ~/$1 ~/$1.now; sh ~/$1.now >> ~/user.log 2>&1; }; }
once before; . ./cfg.sh; . ./more.sh; once after
echo ---; echo val_bpb: $(awk "BEGIN { print $V + $W }")
"#;

/// Defines `await COMMAND`, which waits until that succeeds, and fails after a minute.
pub const AWAIT: &str =
    r#"await() { for _ in $(seq 3000); do eval "$1" && return; sleep 0.02; done; exit 9; }"#;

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

    /// The same with the noise measured, which a loop would do first.
    pub fn lab_for_loop(more: &str) -> Self {
        let folder = Self::lab(more);
        folder.sh("duse try --repeat && duse try --repeat").exits(0);
        folder
    }

    /// Has the user run a script during the next run, before the trainer reads its settings.
    pub fn during_run(&self, script: &str) {
        self.write("../before", script);
    }

    /// Installs `agent`, which makes an edit, while the user runs a script in the work tree.
    pub fn agent_beside(&self, user: &str, edit: &str) {
        self.install(
            "agent",
            &format!("(cd ~/work\n{user}\n) >> ~/user.log 2>&1\n{edit}\necho change"),
        );
    }

    /// Installs `agent`, which does `turns[n]` on its nth call, and keeps each prompt as `~/promptN`.
    pub fn agent_of_turns(&self, turns: impl IntoIterator<Item = impl Display>) {
        let cases: String = turns
            .into_iter()
            .zip(1..)
            .map(|(turn, number)| format!("{number}) {turn};;\n"))
            .collect();
        let count = "turn=1; until mkdir ~/turn$turn 2> /dev/null; do turn=$((turn + 1)); done";
        let keep = "echo >> ~/turns; cat > ~/read$turn; mv ~/read$turn ~/prompt$turn";
        self.install("agent", &format!("{AWAIT}\n{count}\n{keep}\ncase $turn in\n{cases}esac\n"));
    }

    /// The records without the baselines and their repeats.
    pub fn experiments(&self) -> Vec<Value> {
        self.records().into_iter().filter(|record| !record["dimension"].is_null()).collect()
    }

    /// The result that the code of a commit gives.
    #[track_caller]
    pub fn value_of(&self, commit: &str) -> f64 {
        let code = format!("git show {commit}:cfg.sh {commit}:more.sh");
        let script = format!("eval \"$({code})\"; awk \"BEGIN {{ print $V + $W }}\"");
        self.sh(&script).exits(0).stdout.trim().parse().unwrap()
    }

    /// Checks that the commit of every keep gives its value.
    #[track_caller]
    pub fn assert_keeps_are_true(&self) {
        for keep in self.records().iter().filter(|record| record["status"] == "keep") {
            assert_eq!(keep["val_bpb"], self.value_of(keep["commit"].as_str().unwrap()), "{keep}");
        }
    }

    /// A copy of this folder, which is quicker than setting one up.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        self.sh(&format!("cp -a . {}", copy.path.display())).exits(0);
        copy
    }

    pub fn last_record(&self) -> Value {
        self.records().pop().unwrap()
    }
}
