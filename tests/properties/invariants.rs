//! What must hold for any text that each parser is given. The fuzzer checks the same.

use std::path::Path;

use duse::decide;
use duse::import::{ImportOptions, Results};
use duse::llm::protocol::Assembly;
use duse::memory::settings::Settings;
use duse::memory::{Memory, StoredForm, stock_file};
use duse::night::brief::{Brief, LocalBaseline};
use duse::night::proposal::answer::AgentAnswer;
use duse::policy::gate::learned::{History, PastRun};
use duse::policy::gate::{self, Align, Axis};
use duse::policy::{dimension, lead, parent};
use duse::record::curve::Curve;
use duse::record::{Dimensions, Metric};
use duse::report::summary::MemorySummary;
use duse::report::{html, lineage};
use duse::search::generate::reply::{self, Body, Expected};
use duse::support::text::fenced;
use duse::trainlog::{LogReader, Patterns};
use duse::tune::knobs::Space;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub type Invariant = fn(&str);

pub const ALL: [(&str, Invariant); 5] =
    [("log", log), ("results", results), ("memory", memory), ("reply", reply), ("knobs", knobs)];

fn empty() -> Memory {
    Memory::empty(Path::new("."), Metric::val_bpb(), Settings::default())
}

fn log(text: &str) {
    let mut reader = LogReader::new(&Metric::val_bpb(), &Patterns::default(), None);
    text.split(['\n', '\r']).for_each(|line| reader.read_line(line, None));
    let reading = reader.reading("", None);
    assert_eq!(reading.metric.is_none(), reading.failure.is_some());
    assert!(reading.metric.is_none_or(|value| value.is_finite() && value > 0.0));
    let run = &reading.curve;
    let stored: Curve = serde_json::from_str(&serde_json::to_string(run).unwrap()).unwrap();
    assert_eq!(*run, stored, "a replay must see the curve of the live run");
    for align in [Align::Time, Align::Step] {
        let past_run =
            |id| PastRun::new(id, None, 0.0, run, run, Axis::new(align, 300.0, Some(run)));
        let history =
            History { past_runs: (1..=3).filter_map(past_run).collect(), ..History::default() };
        assert!(!gate::judge(run, Some(run), Some(&history), align, 300.0).reason.is_empty());
    }
    assert!(lead::find(run, run, 300.0).is_none_or(|lead| lead.from < lead.to));
}

fn results(text: &str) {
    let Ok(results) = Results::parse(text, &ImportOptions::default()) else { return };
    let mut memory = empty();
    let Ok(first) = results.add_to(&mut memory) else { return };
    let again = results.add_to(&mut memory).unwrap();
    assert_eq!((again.imported, again.already_present), (0, first.imported));
    is_usable(&memory);
}

fn memory(text: &str) {
    let mut memory = empty();
    let Ok(records) = StoredForm::of(&memory.metric).parse(text) else { return };
    memory.records = records;
    is_usable(&memory);
}

/// It can be stored and read again, both bandits can choose, and its text stays text.
pub fn is_usable(memory: &Memory) {
    let form = StoredForm::of(&memory.metric);
    let stored = |records: &[_]| {
        serde_json::to_string(&Vec::from_iter(records.iter().map(|own| form.stored(own)))).unwrap()
    };
    let text = stored(&memory.records);
    assert_eq!(stored(&form.parse(&text).unwrap()), text);

    let choice = decide::dimension::choose(memory, dimension::Rule::default());
    let parent =
        decide::parent::choose(memory, parent::Rule::default(), 3, &mut StdRng::seed_from_u64(1));
    assert_eq!(parent.parent.is_some(), memory.records.iter().any(|own| own.measured().is_some()));
    assert!(Brief::new(memory, &choice, &LocalBaseline::Unknown).text().chars().count() <= 6000);

    let table = stock_file::render(memory, &memory.records).unwrap();
    for row in table.lines() {
        let cells: Vec<&str> = row.split('\t').map(|cell| cell.trim_start_matches('"')).collect();
        let is_formula = |cell: &str| cell.starts_with(['=', '+', '-', '@']);
        assert!(cells.len() == 5 && !is_formula(cells[0]), "{row}");
        assert!(!row.rsplit('\t').next().is_some_and(is_formula), "{row}");
    }
    let page = html::page(memory, "title", &MemorySummary::of(memory)).unwrap();
    assert!(!page.contains("<script") && !page.contains("<img"));
    let graph = lineage::markdown(memory, "title");
    assert_eq!(graph.matches("```").count(), 2);
    assert_eq!(graph.matches("<script").count(), graph.matches("\\<script").count());
    assert!(!graph.contains(|c: char| c.is_control() && c != '\n'));
}

fn reply(text: &str) {
    let read = |text: &str| reply::read(text, &Expected::default());
    let answer = read(text);
    match answer.body {
        Ok(Body::File { code, .. }) => {
            let Ok(Body::File { code: again, .. }) = read(&fenced(&code)).body else {
                panic!("{code}")
            };
            assert!(again.split_whitespace().eq(code.split_whitespace()));
        }
        Ok(Body::Edit(edit)) => {
            // The reply holds each SEARCH text, so this reaches the replacing too.
            drop(edit.apply(text, ""));
            assert!(edit.apply("", "").is_err());
        }
        Err(_) => {}
    }
    let is_one_line = |own: String| own.chars().count() <= 300 && !own.contains(char::is_control);
    assert!(answer.notes.lesson.is_none_or(is_one_line));
    if let AgentAnswer::Change { delta, .. } = AgentAnswer::read(text, &Dimensions::extended()) {
        assert!(!delta.contains(char::is_control));
    }
    let mut assembly = Assembly::default();
    if text.lines().try_for_each(|event| assembly.add(event)).is_ok() {
        assert!(assembly.reply.text.len() <= text.len());
    }
}

fn knobs(text: &str) {
    let Ok(space) = Space::parse(text, &[]) else { return };
    assert_eq!(space.render(&space.starting()), text);
    assert_eq!(space.dimensions().iter().len(), space.knobs.len());
    let other = space.random(&mut StdRng::seed_from_u64(1));
    assert_eq!(space.read_json(&space.to_json(&other).into()).as_ref(), Some(&other));
    assert_eq!(space.render(&other).lines().count(), text.lines().count());
}
