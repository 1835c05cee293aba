//! The status in words, for the terminal and for the live page.

use serde::Serialize;

use super::{LoopStatus, Phase, RunStatus, Status, seconds_since};
use crate::night::activity::{QueuedEdit, Stage, TurnActivity};
use crate::report::night::NightSummary;
use crate::report::wording::duration;
use crate::support::numbers::counted;
use crate::support::text::one_line;

const CHANGE_WIDTH: usize = 70;
const REASON_WIDTH: usize = 300;
/// The most entries of a list that has no natural end, so that all fits on one screen.
const MOST_LISTED: usize = 8;
const OTHER_WORK: &str = "`duse verify` or another command is at work in this worktree";

/// What is said of one night, or of what runs outside any.
#[derive(Serialize)]
pub struct Panel<'a> {
    pub heading: String,
    /// What keeps the loop or its agent waiting.
    pub warnings: Vec<(&'static str, String)>,
    pub slots: Vec<Slot<'a>>,
    pub facts: Vec<(&'static str, String)>,
}

/// A device with its run, or a run on no named device.
#[derive(Serialize)]
pub struct Slot<'a> {
    pub name: String,
    pub change: String,
    pub progress: Option<String>,
    pub run: Option<&'a RunStatus>,
}

impl Status {
    pub fn panels(&self) -> Vec<Panel<'_>> {
        let mut left = Vec::from_iter(&self.runs);
        let mut panels = Vec::new();
        for night in &self.nights {
            let runs = left.extract_if(.., |run| run.night == Some(night.id)).collect();
            let running = self.loops.iter().find(|own| own.activity.night == night.id);
            panels.push(self.night_panel(night, running, runs));
        }
        if panels.is_empty() || !left.is_empty() {
            let heading = match (self.is_searching, self.is_running, panels.is_empty()) {
                (true, ..) => "A search is running",
                (_, _, false) => "Other open records",
                (_, true, _) if left.is_empty() => OTHER_WORK,
                (_, true, _) => "An experiment is running",
                (_, false, _) => "Nothing is running",
            };
            let mut panel = Panel::new(heading.to_owned());
            panel.add_runs(left);
            panel.facts.extend(self.summary.clone().map(|summary| ("so far", summary)));
            panels.push(panel);
        }
        panels
    }

    fn night_panel<'a>(
        &self,
        night: &NightSummary,
        running: Option<&LoopStatus>,
        mut runs: Vec<&'a RunStatus>,
    ) -> Panel<'a> {
        let branch = night.branch.as_ref().map(|name| format!(" on {}", one_line(name, 60)));
        let name = format!("{}{}", night.name(), branch.unwrap_or_default());
        let mut panel = Panel::new(match running {
            Some(running) => format!("{name}: {}", loop_state(running)),
            None if self.is_running && runs.is_empty() => format!("{name}: {OTHER_WORK}"),
            None if self.is_running => format!("{name}: `duse try` is running"),
            None => format!("Nothing is running. {name} was the last"),
        });
        if let Some(LoopStatus { activity, .. }) = running {
            for device in &activity.devices {
                let run = runs.extract_if(.., |run| Some(run.id) == device.run).next();
                let name = device.name.as_deref();
                panel.slots.push(match (run, device.run) {
                    (Some(run), _) => Slot::of(name, run),
                    (None, Some(id)) => Slot::without_run(name, format!("#{id}")),
                    (None, None) => {
                        Slot::without_run(name, between_runs(activity.stage).to_owned())
                    }
                });
            }
            for (label, why) in [("blocked", &activity.obstacle), ("paused", &activity.agent_pause)]
            {
                panel.warnings.extend(why.as_ref().map(|why| (label, one_line(why, REASON_WIDTH))));
            }
            panel.add_list("agent", activity.turns.iter().map(turn));
            panel.add_list("queued", activity.queue.iter().map(queued));
        }
        panel.add_runs(runs);
        panel.facts.push((if self.is_running { "so far" } else { "result" }, night.sentence()));
        panel.facts.extend(night.spending_line().map(|line| ("spent", line)));
        panel
    }

    pub fn text(&self) -> String {
        Vec::from_iter(self.panels().iter().map(Panel::text)).join("\n")
    }
}

fn loop_state(LoopStatus { activity, seconds_left }: &LoopStatus) -> String {
    let mut text = match activity.stage {
        Stage::Experiments => "a loop is running",
        Stage::Preparing => "a loop is preparing its devices",
        Stage::Verifying => "a loop is verifying the gain",
    }
    .to_owned();
    text.extend(seconds_left.map(|seconds| format!(", {} left", duration(seconds))));
    let done = |max| format!(", {} of {} done", activity.experiments, counted(max, "experiment"));
    text.extend(activity.max.map(done));
    text
}

/// What a device does while no record runs on it.
fn between_runs(stage: Stage) -> &'static str {
    match stage {
        Stage::Experiments => "idle",
        Stage::Preparing => "being prepared",
        Stage::Verifying => "verifying",
    }
}

fn turn(TurnActivity { dimension, began }: &TurnActivity) -> String {
    let time = seconds_since(began).map(|seconds| format!(" for {}", duration(seconds)));
    format!("[{}] working{}", one_line(dimension, 30), time.unwrap_or_default())
}

fn queued(edit: &QueuedEdit) -> String {
    change(Some(&edit.dimension), &edit.delta, edit.rerun_of)
}

fn change(dimension: Option<&str>, delta: &str, rerun_of: Option<u64>) -> String {
    let dimension = dimension.map(|name| format!("[{}] ", one_line(name, 30))).unwrap_or_default();
    let again = rerun_of.map(|id| format!(" (the win #{id} again)")).unwrap_or_default();
    format!("{dimension}{}{again}", one_line(delta, CHANGE_WIDTH))
}

impl<'a> Panel<'a> {
    fn new(heading: String) -> Self {
        Self { heading, warnings: Vec::new(), slots: Vec::new(), facts: Vec::new() }
    }

    fn add_runs(&mut self, runs: Vec<&'a RunStatus>) {
        let shown = runs.iter().take(MOST_LISTED);
        self.slots.extend(shown.map(|run| Slot::of(run.device.as_deref(), run)));
        if runs.len() > MOST_LISTED {
            self.facts.insert(0, ("also", counted(runs.len() - MOST_LISTED, "open record")));
        }
    }

    fn add_list(&mut self, label: &'static str, entries: impl ExactSizeIterator<Item = String>) {
        let more = entries.len().saturating_sub(MOST_LISTED);
        let mut lines = Vec::from_iter(entries.take(MOST_LISTED));
        lines.extend((more > 0).then(|| format!("and {more} more")));
        self.facts.extend((!lines.is_empty()).then(|| (label, lines.join("\n"))));
    }

    fn text(&self) -> String {
        let slots = self.slots.iter().map(|Slot { name, change, progress, .. }| {
            let progress = progress.as_ref().map(|own| format!("\n{own}")).unwrap_or_default();
            (name.as_str(), format!("{change}{progress}"))
        });
        let rows = self.warnings.iter().cloned().chain(slots).chain(self.facts.iter().cloned());
        let rows = Vec::from_iter(rows);
        let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
        let indent = format!("\n{:width$}  ", "");
        let row = |(label, text): &(&str, String)| {
            format!("{label:width$}  {}\n", text.replace('\n', &indent))
        };
        format!("{}\n{}", self.heading, String::from_iter(rows.iter().map(row)))
    }
}

impl<'a> Slot<'a> {
    fn without_run(device: Option<&str>, change: String) -> Self {
        let name = device.map_or("run".to_owned(), |name| format!("device {}", one_line(name, 20)));
        Self { name, change, progress: None, run: None }
    }

    fn of(device: Option<&str>, run: &'a RunStatus) -> Self {
        let change = change(run.dimension.as_deref(), &run.delta, run.rerun_of);
        let slot = Self::without_run(device, format!("#{} {change}", run.id).trim_end().to_owned());
        Self { progress: Some(progress(run)), run: Some(run), ..slot }
    }
}

fn progress(run: &RunStatus) -> String {
    let time = duration(run.seconds.unwrap_or_default());
    match run.phase {
        Phase::Queued => "waits in Slurm's queue".to_owned(),
        Phase::InSearch => format!("being written or judged, for {time}"),
        Phase::Open => format!("opened {time} ago, and not supervised by duse"),
        Phase::Abandoned => "its duse has died; `duse wait` closes it".to_owned(),
        Phase::Training => {
            let mut text = time;
            text.extend(run.share.map(|share| format!(", {:.0}% of the budget", 100.0 * share)));
            text +=
                &run.loss.map_or(", no loss yet".to_owned(), |loss| format!(", loss {loss:.4}"));
            let baseline = run.baseline_loss.zip(run.compared_with);
            text.extend(baseline.map(|(loss, id)| format!(" against {loss:.4} in #{id}")));
            text
        }
    }
}
