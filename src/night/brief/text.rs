//! The brief as text.

use std::collections::{BTreeMap, HashSet};

use super::{Brief, Score, Tuner, is_try_in};
use crate::memory::describe::{dimension, pass_line, pins_and_bans, rescue_line, suspect_gains};
use crate::memory::{Note, View};
use crate::record::{State, TUNING};
use crate::support::numbers::{counted, number};
use crate::support::table::table;
use crate::support::text::{as_data, one_line};

/// The most characters of a brief. That leaves room within 6,000 for the line that names the next
/// command.
const LONGEST: usize = 5600;

/// How much a brief says of each thing.
#[derive(Clone, Copy)]
struct Detail {
    /// The most characters of a description.
    width: usize,
    has_hypotheses: bool,
    /// Each list is cut to its length divided by this.
    divisor: usize,
}

impl Detail {
    fn first<T>(self, items: &[T]) -> &[T] {
        &items[..items.len().div_ceil(self.divisor)]
    }

    fn last<T>(self, items: &[T]) -> &[T] {
        &items[items.len() - self.first(items).len()..]
    }
}

impl Brief<'_> {
    /// The brief as text. Descriptions and lists are cut shorter until the whole fits. What the user
    /// has said comes first, and is never cut.
    pub fn text(&self) -> String {
        let full = [200, 140, 100, 70].map(|width| (width, true, 1));
        let short = [(70, 1), (40, 1), (70, 2), (40, 2), (40, 4), (20, 4), (20, 16)];
        let details = full.into_iter().chain(short.map(|(width, part)| (width, false, part)));
        let mut text = String::new();
        for (width, has_hypotheses, divisor) in details {
            let detail = Detail { width, has_hypotheses, divisor };
            text = [
                self.guidance(),
                self.standing(width),
                self.selection(detail),
                self.history(detail),
                self.reasons(detail),
            ]
            .concat();
            if text.chars().count() <= LONGEST {
                break;
            }
        }
        text.chars().take(LONGEST).collect()
    }

    /// The user's goal, notes, pins and bans.
    fn guidance(&self) -> String {
        let mut text = String::new();
        text.extend(self.goal.map(|goal| format!("goal: {}\n", one_line(goal, usize::MAX))));
        if !self.notes.is_empty() {
            text += "the user's notes, which come before any advice below:\n";
            text.extend(self.notes.iter().map(Note::listed));
        }
        text += &pins_and_bans(&self.choice.night, 200);
        if text.is_empty() { text } else { text + "\n" }
    }

    /// The reasons of the records that are shown. They stand apart, since they quote a log.
    fn reasons(&self, detail: Detail) -> String {
        let shown = detail
            .last(&self.tried)
            .iter()
            .chain(detail.last(&self.recent))
            .map(|View(_, record)| record);
        let reasons: BTreeMap<u64, &String> = shown
            .filter(|record| record.state() != State::Aborted && !record.is_overtaken())
            .filter_map(|record| Some((record.id, record.reason.as_ref()?)))
            .collect();
        let lines: String = reasons
            .iter()
            .map(|(id, reason)| format!("#{id} {}\n", one_line(reason, detail.width)))
            .collect();
        if lines.is_empty() { lines } else { format!("\nreasons:\n{}\n", as_data(&lines)) }
    }

    /// The value to beat, and any warning.
    fn standing(&self, width: usize) -> String {
        let metric = &self.memory.metric;
        let result = |View(_, record): &View<'_>| {
            format!(
                "#{} {}, {}",
                record.id,
                metric.format_value(record.value),
                one_line(&record.delta, width)
            )
        };
        let mut text =
            format!("{} of {}\n", counted(self.total, "record"), one_line(&metric.describe(), 100));
        text.extend(self.best.iter().map(|best| format!("best: {}\n", result(best))));
        match (&self.baseline, &self.best) {
            (Some(View(_, baseline)), _) if self.to_beat != baseline.value => {
                let mean = metric.format_value(self.to_beat);
                text +=
                    &format!("to beat here: {mean}, the mean of #{} and its repeats\n", baseline.id)
            }
            (Some(baseline), Some(best)) if baseline.1.id == best.1.id => {}
            (Some(baseline), _) => text += &format!("to beat here: {}\n", result(baseline)),
            (None, _) if self.needs_baseline => {
                text += "to beat here: nothing yet; measure a baseline first\n"
            }
            (None, _) => {}
        }
        text += &match self.noise {
            Some(noise) => format!(
                "noise: {} between runs of the same code, from {}\n",
                number(noise.size),
                counted(noise.repeats, "repeat")
            ),
            None => "noise: not measured\n".to_owned(),
        };
        text.extend(suspect_gains(&self.suspect).map(|warning| format!("check: {warning}\n")));
        text.extend(self.stall.iter().map(|stall| format!("stall: {stall}\n")));
        if let Some(Tuner { runs, keeps, gain }) = self.tuner {
            let (runs, gain) = (counted(runs, "run"), metric.format_gain(Some(gain)));
            text +=
                &format!("tuner: {runs}, not listed below; {keeps} kept in this code, for {gain}");
            if !self.choice.night.bans(TUNING) {
                text += ". It tunes the numbers marked `tune:`, so change something else";
            }
            text += "\n";
        }
        text
    }

    /// The scores, and what is known of the selected dimension.
    fn selection(&self, detail: Detail) -> String {
        let row = |score: &Score<'_>| {
            [
                one_line(score.name, 30),
                score.n.to_string(),
                format!("{:.3}", score.reward),
                format!("{:.3}", score.bonus),
                format!("{:.3}", score.score),
                score.hindrance.unwrap_or_default().to_owned(),
            ]
        };
        let mut text = format!(
            "\n{}",
            table(
                ["dimension", ">n", ">reward", ">bonus", ">score", ""],
                detail.first(&self.scores).iter().map(row)
            )
        );
        let covers = &self.choice.dimensions[self.choice.scores.selected].covers;
        let selected = one_line(self.selected, 100);
        text += &format!("selected: {selected} ({})\n", one_line(covers, 200));

        let in_all =
            self.memory.records.iter().filter(|record| is_try_in(record, self.selected)).count();
        let tried = detail.last(&self.tried);
        text += &match in_all {
            0 => format!("\nnothing was tried in {selected} yet\n"),
            _ => format!("\ntried in {selected}, the newest {} of {in_all}:\n", tried.len()),
        };
        text.extend(tried.iter().map(|view| line(view, detail, false)));
        text.extend(
            detail.last(&self.passes).iter().map(|pass| pass_line(pass, detail.width + 70)),
        );
        let rescue = detail.first(&self.rescue).iter();
        text.extend(
            rescue.map(|own| format!("rescue {}", rescue_line(&self.uses, own, detail.width + 70))),
        );
        text
    }

    /// The keeps, the lessons, and the newest records of any dimension.
    fn history(&self, detail: Detail) -> String {
        // A hypothesis is given once, and a keep's no longer matters.
        let tried: HashSet<u64> = self.tried.iter().map(|View(_, record)| record.id).collect();
        let lines = |views: &[View<'_>], with_hypotheses: bool| -> String {
            let line = |view: &View<'_>| {
                let is_new = with_hypotheses && !tried.contains(&view.1.id);
                line(
                    view,
                    Detail { has_hypotheses: detail.has_hypotheses && is_new, ..detail },
                    true,
                )
            };
            views.iter().map(line).collect()
        };
        let keeps = detail.last(&self.keeps);
        let earlier = match self.earlier_keeps + self.keeps.len() - keeps.len() {
            0 => String::new(),
            count => format!(", after {count} earlier"),
        };
        let lessons = detail.first(&self.lessons).iter();
        let lessons = lessons.map(|lesson| format!("- {}\n", one_line(lesson, detail.width + 100)));
        [
            (format!("keeps in the current code{earlier}"), lines(keeps, false)),
            ("lessons of earlier turns, newest first".to_owned(), lessons.collect()),
            ("recent".to_owned(), lines(detail.last(&self.recent), true)),
            (
                "in flight, so do not try the same".to_owned(),
                lines(detail.last(&self.running), true),
            ),
        ]
        .iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(heading, lines)| format!("\n{heading}:\n{lines}"))
        .collect()
    }
}

fn line(View(memory, record): &View<'_>, detail: Detail, with_dimension: bool) -> String {
    let is_run_again = || memory.records.iter().any(|own| own.training.rerun_of == Some(record.id));
    let label = match record.is_overtaken() {
        true if is_run_again() => "won, run again",
        true => "won on older code",
        false => record.label(),
    };
    let mut line = format!("#{} {label}", record.id);
    match (record.improvement, record.measured()) {
        (Some(_), Some(_)) => {
            line += &format!(" {}", memory.metric.format_gain(record.improvement))
        }
        (None, Some(_)) => line += &format!(" {}", memory.metric.format_value(record.value)),
        _ => {}
    }
    if let Some((gap, share)) = record.training.gate_gap.zip(record.training.stopped_at)
        && record.state() == State::Aborted
    {
        line +=
            &format!(" (gap {:+.1}%, stopped at {:.0}% of the budget)", 100.0 * gap, 100.0 * share);
    }
    if record.is_marginal() {
        line += " (within the noise)";
    }
    if with_dimension && record.dimension.is_some() {
        line += &format!(" [{}]", dimension(record));
    }
    line += &format!(" {}", one_line(&record.delta, detail.width));
    if let Some(hypothesis) = record.training.hypothesis.as_ref().filter(|_| detail.has_hypotheses)
    {
        line += &format!(" | hypothesis: {}", one_line(hypothesis, detail.width));
    }
    line + "\n"
}
