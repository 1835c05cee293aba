//! Any series of writes and accidents, beside a plain list of what was acknowledged.

use std::fs;

use anyhow::{Result, bail};
use duse::decide::parent::Siblings;
use duse::memory::{Change, EXPERIMENTS, Location, Memory, Outcome, Refunds, Store};
use duse::record::State;
use duse::record::event::Events;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::invariants::is_usable;
use crate::seeded;

#[derive(Clone, Debug)]
enum Step {
    Open {
        delta: String,
        parent: Option<Index>,
    },
    Close {
        which: Index,
        value: Option<f64>,
    },
    FailedWrite,
    DeleteFile,
    DeleteCopy,
    /// As an editor or `jq` would, with a key of the user's own.
    EditByHand,
}

fn step() -> impl Strategy<Value = Step> {
    let text = prop_oneof![any::<String>(), "(<script>|```|=|\\||\t|\n|\u{1b}|\"| |a){0,8}"];
    let value = prop_oneof![prop::num::f64::POSITIVE | prop::num::f64::NORMAL, Just(1.0)];
    prop_oneof![
        4 => (text, any::<Option<Index>>()).prop_map(|(delta, parent)| Step::Open { delta, parent }),
        4 => (any::<Index>(), prop::option::of(value)).prop_map(|(which, value)| Step::Close { which, value }),
        1 => Just(Step::FailedWrite),
        1 => Just(Step::DeleteFile),
        1 => Just(Step::DeleteCopy),
        1 => Just(Step::EditByHand),
    ]
}

#[derive(Debug, Default, PartialEq)]
struct Acknowledged {
    delta: String,
    parent: Option<u64>,
    value: Option<f64>,
    has_ended: bool,
    has_note: bool,
}

fn take(step: Step, store: &Store, known: &mut Vec<Acknowledged>) {
    let file = store.folder().join(EXPERIMENTS);
    match step {
        Step::Open { delta, parent } => {
            let parent =
                parent.filter(|_| !known.is_empty()).map(|own| own.index(known.len()) as u64 + 1);
            let change = Change { delta: delta.clone(), parent, ..Change::default() };
            let id =
                store.update(|memory| Siblings::default().open(memory, change.clone())).unwrap();
            known.push(Acknowledged { delta, parent, ..Acknowledged::default() });
            assert_eq!(id, known.len() as u64);
        }
        _ if known.is_empty() => {}
        Step::Close { which, value } => {
            let (index, outcome) =
                (which.index(known.len()), Outcome { value, ..Outcome::default() });
            let closed = store
                .update(|memory| memory.close(index as u64 + 1, outcome.clone(), Refunds::Always));
            assert_eq!(closed.is_err(), known[index].has_ended);
            if closed.is_ok() {
                (known[index].value, known[index].has_ended) = (value, true);
            }
        }
        Step::FailedWrite => {
            let spoil = |memory: &mut Memory| -> Result<()> {
                memory.records.clear();
                bail!("a slip")
            };
            store.update(spoil).unwrap_err();
        }
        Step::DeleteFile => fs::remove_file(file).unwrap(),
        Step::DeleteCopy => {
            fs::remove_file(store.folder().join(".duse").join(EXPERIMENTS)).unwrap()
        }
        Step::EditByHand => {
            let mut records: serde_json::Value =
                serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
            records[known.len() - 1]["note"] = "mine".into();
            fs::write(file, records.to_string()).unwrap();
            known.last_mut().unwrap().has_note = true;
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_store_holds_exactly_what_was_acknowledged(steps in prop::collection::vec(step(), 1..30)) {
        let folder = tempfile::tempdir().unwrap();
        let (store, mut known) = (Store::new(Location::at(folder.path()).unwrap(), Events::default()), Vec::new());
        for step in steps {
            take(step, &store, &mut known);
            let found = store.read().unwrap().records.into_iter().map(|record| Acknowledged {
                has_ended: record.state() != State::Running,
                has_note: record.extra.contains_key("note"),
                delta: record.delta,
                parent: record.parent,
                value: record.value,
            });
            prop_assert_eq!(&Vec::from_iter(found), &known);
        }
        let memory = store.read().unwrap();
        for record in &memory.records {
            let children = memory.records.iter().filter(|child| child.parent == Some(record.id));
            let counted = children.filter(|child| !child.failed()).count() as u64;
            prop_assert_eq!(record.selection_count.unwrap_or(0), counted);
            let is_better = record.value.is_some_and(|own| record.baseline.is_none_or(|other| own < other));
            prop_assert_eq!(record.state() == State::Keep, is_better);
        }
        for count in [0, 1, 3] {
            prop_assert_eq!(memory.best(count), Vec::from_iter(memory.ranked().into_iter().take(count)));
        }
        is_usable(&memory);
    }
}
