//! The lineage graph: Markdown with a Mermaid flowchart, one layer for each generation.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::records::case_cells;
use crate::memory::Memory;
use crate::record::Record;
use crate::search::task_info::TaskInfo;
use crate::support::numbers::{self, ABSENT, counted};
use crate::support::text::one_line;

const GREEN: &str = "#90EE90";
const ORANGE: &str = "#FFE4B5";
const RED: &str = "#FFB6C1";

pub fn markdown(memory: &Memory, title: &str) -> String {
    let (mut ranked, families) = (memory.ranked(), memory.families());
    let correct = ranked.len();
    // Most of the tuner's trials lead nowhere, and would bury the rest.
    let mut leaders = HashSet::<u64>::from_iter(memory.records.iter().filter_map(|own| own.parent));
    leaders.extend(families.iter().filter_map(|family| Some(family.best()?.id)));
    ranked.retain(|record| !record.is_trial() || leaders.contains(&record.id));
    let left_out = match correct - ranked.len() {
        0 => String::new(),
        count => format!(" Left out: {} that never led a family.", counted(count, "trial")),
    };
    let metric = &memory.metric;
    let names: HashMap<u64, String> =
        ranked.iter().map(|record| (record.id, node_name(record))).collect();
    let mut text = format!(
        "# Lineage of {}\n\n{} with a result, of {}. Green is the best third of the range of {}, orange the \
         middle, red the worst.{left_out}\n\n```mermaid\n{}```\n\n\
         | Task | Generation | {} | Speedup | Parent | Selections | Change |\n|---|--:|--:|--:|---|--:|---|\n",
        escape(title),
        counted(correct, "task"),
        memory.records.iter().filter(|record| record.state().is_try()).count(),
        escape(&metric.name),
        flowchart(memory, &ranked, &names),
        if metric.is_kernel_time() { "gen_time (us)".to_owned() } else { escape(&metric.name) },
    );
    for record in ranked {
        text += &format!(
            "| {} | {} | {} | {} | {} | {} | {} |\n",
            names[&record.id],
            record.generation.unwrap_or(0),
            metric.format_value(record.value),
            numbers::speedup(record.kernel.speedup),
            record.parent.and_then(|parent| names.get(&parent)).map_or(ABSENT, String::as_str),
            record.selection_count.unwrap_or(0),
            escape(&record.delta),
        );
    }
    text.extend(TaskInfo::of(memory).map(|task| cases_and_conditions(memory, &task)));
    text
}

/// The best kernel's time on each case, and what all the times hold for.
fn cases_and_conditions(memory: &Memory, task: &TaskInfo) -> String {
    let mut text = String::new();
    if let Some(best) = task.leader(memory)
        && let Some(cases) = &best.kernel.cases
    {
        text += &format!(
            "\n## Cases of {}\n\nEach time above is the geometric mean over the cases.\n\n\
             | Case | gen_time (us) | Reference (us) | Speedup |\n|---|--:|--:|--:|\n",
            node_name(best)
        );
        for case in cases {
            text += &format!("| {} |\n", case_cells(case).map(|cell| escape(&cell)).join(" | "));
        }
    }
    text += "\n## Conditions\n\n";
    for (name, value) in &task.conditions {
        text += &format!("- {}: {}\n", escape(name), escape(value));
    }
    text
}

/// The Mermaid flowchart. Its labels hold numbers only, so no user's text reaches Mermaid.
fn flowchart(memory: &Memory, ranked: &[&Record], names: &HashMap<u64, String>) -> String {
    let mut generations: BTreeMap<u64, Vec<&Record>> = BTreeMap::new();
    for record in memory.records.iter().filter(|record| names.contains_key(&record.id)) {
        generations.entry(record.generation.unwrap_or(0)).or_default().push(record);
    }
    let value =
        |record: Option<&&Record>| record.and_then(|record| record.value).unwrap_or_default();
    let (best, worst) = (value(ranked.first()), value(ranked.last()));
    let (mut layers, mut edges, mut styles) = (String::new(), String::new(), String::new());
    for (generation, records) in generations {
        layers += &if generation == 0 {
            "    subgraph Initial\n".to_owned()
        } else {
            format!("    subgraph Gen{generation}\n")
        };
        for record in records {
            let name = &names[&record.id];
            layers += &format!("        {name}[\"{name}<br/>{}\"]\n", label(memory, record));
            if let Some(parent) = record.parent.and_then(|parent| names.get(&parent)) {
                edges += &format!("    {parent} --> {name}\n");
            }
            styles +=
                &format!("    style {name} fill:{}\n", colour(value(Some(&record)), best, worst));
        }
        layers += "    end\n";
    }
    format!("flowchart TB\n{layers}{edges}{styles}")
}

fn node_name(record: &Record) -> String {
    match record.generation.unwrap_or(0) {
        0 => format!("init_{}", record.id),
        generation => format!("gen{generation}_{}", record.id),
    }
}

fn label(memory: &Memory, record: &Record) -> String {
    let mut label = memory.metric.format_value(record.value);
    if memory.metric.is_kernel_time() {
        label += "us";
    }
    if record.kernel.speedup.is_some() {
        label += &format!(" | {}", numbers::speedup(record.kernel.speedup));
    }
    if let Some(count @ 1..) = record.selection_count {
        label += &format!("<br/>sel:{count}");
    }
    label
}

fn colour(value: f64, best: f64, worst: f64) -> &'static str {
    match if worst == best { 0.0 } else { (value - best) / (worst - best) } {
        ..0.33 => GREEN,
        0.33..0.67 => ORANGE,
        _ => RED,
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for word in one_line(text, 200).split_inclusive(' ') {
        // An underscore inside a word is plain text already.
        let bare_underscores =
            word.trim_matches(|c: char| !c.is_alphanumeric()).matches('_').count()
                < word.matches('_').count();
        for c in word.chars() {
            if "\\`*[]<>|&~$#".contains(c) || (c == '_' && bare_underscores) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::memory::StoredForm;
    use crate::record::Metric;

    #[test]
    fn the_graph_has_the_published_shape() {
        let mut memory = Memory::empty(".".as_ref(), Metric::gen_time(), Default::default());
        let kernel = |id: u64, time: f64, parent: Option<u64>, count: u64| {
            json!({"id": id, "gen_time": time, "speedup": 3.0 / time, "status": "keep", "parent": parent,
                "generation": parent.map(|_| 1), "selection_count": count, "delta": "TILE_K <b> | _x_"})
        };
        let records = json!([
            kernel(1, 3.6, None, 1),
            kernel(2, 4.17, None, 0),
            kernel(3, 3.17, Some(1), 0),
            {"id": 4, "status": "crash", "parent": 1},
        ]);
        memory.records = StoredForm::of(&memory.metric).parse(&records.to_string()).unwrap();
        insta::assert_snapshot!(markdown(&memory, "relu"));
    }
}
