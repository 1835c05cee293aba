use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use serde_json::Value;

pub const DUSE: &str = env!("CARGO_BIN_EXE_duse");

/// An empty working folder, with a temporary folder of its own beside it.
pub struct Folder {
    root: tempfile::TempDir,
    pub path: PathBuf,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Ran {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.stdout)?;
        if !self.stderr.is_empty() {
            write!(formatter, "--- stderr\n{}", self.stderr)?;
        }
        if self.code != 0 { writeln!(formatter, "--- exit {}", self.code) } else { Ok(()) }
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{self}"))
    }
}

impl Folder {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().canonicalize().unwrap().join("work");
        for name in ["work", "tmp", "bin"] {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        Self { root, path }
    }

    /// With a baseline of 1.0 as record 1.
    pub fn with_baseline() -> Self {
        let folder = Self::new();
        folder.ok("log -m baseline --val-bpb 1.0");
        folder
    }

    pub fn command(&self, program: &str) -> Command {
        let bin = self.root.path().join("bin");
        let built = Path::new(DUSE).parent().unwrap();
        let path =
            format!("{}:{}:{}", bin.display(), built.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.current_dir(&self.path).stdin(Stdio::null()).env_clear().env("PATH", path);
        command.env("TMPDIR", self.root.path().join("tmp")).env("HOME", self.root.path());
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("DUSE_LOCK_DIR", self.root.path().join("tmp"));
        command.envs(std::env::var_os("SLURM_CONF").map(|file| ("SLURM_CONF", file)));
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        command
    }

    /// Puts a stand-in program first on the PATH.
    pub fn install(&self, name: &str, script: &str) {
        self.write(&format!("../bin/{name}"), format!("#!/bin/sh\n{script}"));
        self.sh(&format!("chmod +x ../bin/{name}")).exits(0);
    }

    fn duse(&self, line: &str) -> Command {
        let mut command = self.command(DUSE);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.duse(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("--json {line}")).json()
    }

    pub fn start(&self, line: &str) -> Child {
        self.duse(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.command("sh").args(["-c", script]).output().unwrap().into()
    }

    /// Each command with its output, for a snapshot.
    pub fn transcript(&self, lines: &[&str]) -> String {
        lines.iter().map(|line| format!("$ duse {line}\n{}\n", self.run(line))).collect()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }

    pub fn records_in(&self, folder: &str) -> Vec<Value> {
        serde_json::from_str(&self.read(&format!("{folder}/experiments.json"))).unwrap()
    }

    pub fn records(&self) -> Vec<Value> {
        self.records_in(".")
    }

    /// Waits until a script has written a process id to the file.
    #[track_caller]
    pub fn pid_in(&self, name: &str) -> u32 {
        let read = || fs::read_to_string(self.path.join(name)).ok()?.trim().parse().ok();
        eventually(|| read().is_some());
        read().unwrap()
    }
}

pub fn column(records: &[Value], key: &str) -> Value {
    records.iter().map(|record| record[key].clone()).collect()
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_ends(pid: u32) {
    eventually(|| duse::os::process::tree::Process::find(pid).is_none());
}

/// The stock trainer's progress lines up to a percentage, with a summary if that is 100.
pub fn stock_log(scale: f64, upto: u32) -> String {
    let line = |step: u32| {
        let loss =
            if step == 0 { 1.0 } else { scale } * (3.0 + 4.0 * (-f64::from(step) / 25.0).exp());
        format!(
            "\rstep {step:05} ({step}.0%) | loss: {loss:.6} | mfu: 40.0% | remaining: {}s    ",
            300 - 3 * step
        )
    };
    let summary = format!("\n---\nval_bpb:          {scale:.6}\npeak_vram_mb:     45060.2\n");
    (0..=upto).map(line).chain((upto == 100).then_some(summary)).collect()
}

/// A task whose time is the sum of two knobs with values up to `most`. `before` runs first, in the
/// task's own folder and not in its copy.
pub fn write_sum_task(folder: &Folder, most: u32, before: &str) {
    let values = (1..=most).map(|value| value.to_string()).collect::<Vec<_>>().join(" ");
    folder.write(
        "task/task.toml",
        "name = \"sum\"\nstarter = \"kernel.c\"\nevaluator = \"sh measure.sh\"\n",
    );
    folder.write(
        "task/kernel.c",
        format!("#define A {most} // tune: {values}\n#define B {most} // tune: {values}\n"),
    );
    let sum =
        r#"awk '{ sum += $3 } END { print "{\"gen_time\": " sum ", \"base_time\": 60}" }' "$1""#;
    folder
        .write("task/measure.sh", format!("cd {}/task\n{before}\n{sum}\n", folder.path.display()));
}
