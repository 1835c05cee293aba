//! A night as the description of a pull request.

use super::night::NightSummary;
use super::wording::part_in_gain;
use crate::memory::Memory;
use crate::memory::describe::{dimension, suspect_gains};
use crate::record::direction::way;
use crate::record::{Record, State};
use crate::support::text::{compile, one_line};

/// The most bytes of each table. With the rest, they stay within GitHub's 65,536 characters.
const KEEPS_ROOM: usize = 44_000;
const FAILURES_ROOM: usize = 8_000;
const MOST_FAILURES: usize = 20;

pub fn night(memory: &Memory, night: &NightSummary) -> String {
    let metric = &memory.metric;
    let branch = night.branch.as_ref().map(|branch| format!(" on {}", code(branch, 100)));
    let mut text = format!("## {}{}\n\n", night.name(), branch.unwrap_or_default());
    // These sentences hold the metric's name, which is the user's text too.
    let mut safely_named = night.clone();
    safely_named.metric.name = code(&metric.name, 100);
    let course = safely_named.course().map(|course| {
        format!(
            "By the night's own runs: {course}, where {} is better.",
            way(metric.higher_is_better)
        )
    });
    let paragraphs = [
        safely_named.answer(memory).map(|answer| format!("**{answer}**")),
        suspect_gains(&night.suspect).map(|warning| format!("**Check:** {warning}.")),
        course,
        Some(format!("Experiments: {}.", night.counts.verdicts())),
    ];
    // GitHub would link a record's `#3` to the issue of that number.
    let record_id = compile(r"([ (])#(\d+)");
    for paragraph in paragraphs.into_iter().flatten() {
        text += &format!("{}\n\n", record_id.replace_all(&paragraph, "${1}record $2"));
    }
    text += &keeps(memory, night);
    text += &failures(memory, night);
    text.extend(night.spending_line().map(|line| format!("### Cost\n\nIn this night, {line}.\n")));
    text.trim_end().to_owned() + "\n"
}

fn keeps(memory: &Memory, night: &NightSummary) -> String {
    let row = |keep: &Record| {
        let mut change = cell(&keep.delta, 200);
        for (label, words) in [("Hypothesis", &keep.training.hypothesis), ("Lesson", &keep.lesson)]
        {
            change.extend(words.iter().map(|own| format!(" {label}: {}", cell(own, 300))));
        }
        let mut gain = memory.metric.format_gain(keep.improvement);
        let each = night.verification.as_ref();
        let each = each.and_then(|own| part_in_gain(&memory.metric, own, keep.id));
        gain.extend(each.map(|each| format!(". {each}")));
        format!("| {} | {} | {change} | {gain} |\n", keep.id, cell(&dimension(keep), 40))
    };
    let rows = Vec::from_iter(night.keeps.iter().filter_map(|id| memory.get(*id).ok()).map(row));
    let head = "### Kept\n\n| Record | Dimension | Change | Gain |\n|--:|---|---|---|\n";
    table(head, &rows, rows.len(), KEEPS_ROOM)
}

/// The changes that were not kept, the nearest misses first.
fn failures(memory: &Memory, night: &NightSummary) -> String {
    let has_failed = |own: &&Record| {
        own.state().has_verdict()
            && own.state() != State::Keep
            && own.training.repeat_of.is_none()
            && !own.is_overtaken()
    };
    let mut failed = Vec::from_iter(memory.records_of_night(night.id).filter(has_failed));
    let gain = |record: &Record| record.improvement.unwrap_or(f64::MIN);
    failed.sort_by(|one, other| gain(other).total_cmp(&gain(one)));
    let row = |record: &&Record| {
        format!(
            "| {} | {} | {} | {} | {} |\n",
            record.id,
            cell(&dimension(record), 40),
            cell(&record.delta, 100),
            record.label(),
            memory.metric.format_gain(record.improvement)
        )
    };
    let head =
        "### Not kept\n\n| Record | Dimension | Change | Verdict | Gain |\n|--:|---|---|---|--:|\n";
    let rows = Vec::from_iter(failed.iter().take(MOST_FAILURES).map(row));
    table(head, &rows, failed.len(), FAILURES_ROOM)
}

/// As many rows as have room, and how many of `total` are left out.
fn table(head: &str, rows: &[String], total: usize, room: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let sizes = rows.iter().scan(0, |size, row| {
        *size += row.len();
        Some(*size)
    });
    let shown = sizes.take_while(|size| *size <= room).count();
    let rest = match total - shown {
        0 => String::new(),
        rest => format!("\n`duse report` has the other {rest}.\n"),
    };
    format!("{head}{}{rest}\n", rows[..shown].concat())
}

/// A text as a code span. GitHub finds mentions, issue numbers and addresses in any other text,
/// however it is escaped.
fn code(text: &str, width: usize) -> String {
    match one_line(&text.replace('`', "'"), width) {
        line if line.is_empty() => line,
        line => format!("`{line}`"),
    }
}

/// The same in a table. Parsers disagree on a backslash before an escaped bar, so a space parts them.
fn cell(text: &str, width: usize) -> String {
    code(text, width).replace("\\|", "\\ |").replace('|', "\\|")
}
