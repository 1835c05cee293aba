//! How often each parent was selected, and when a selection is taken back.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Memory;
use crate::record::Record;
use crate::support::error::problem;

/// How many selections in a row may fail and still be taken back.
#[derive(Clone, Copy, Debug)]
pub enum Refunds {
    Always,
    InARow(usize),
}

impl Memory {
    pub fn count_selection(&mut self, parent: u64) -> Result<()> {
        let count = self.get_mut(parent)?.selection_count.get_or_insert(0);
        *count = count.saturating_add(1);
        Ok(())
    }

    pub fn take_selection_back(&mut self, parent: u64) -> Result<()> {
        match &mut self.get_mut(parent)?.selection_count {
            Some(count @ 1..) => {
                *count -= 1;
                Ok(())
            }
            _ => Err(problem(
                format!("record {parent} has no selection to take back"),
                "give the id of the parent that `duse select` chose",
            )),
        }
    }

    /// Takes back the selection that a record came from, if it was the last of the children to fail.
    pub(super) fn refund_selection(&mut self, child: u64, refunds: Refunds) -> Result<()> {
        let child = self.get(child)?;
        if let Some((parent, selection)) = child.parent.zip(child.selection)
            && self.earns_refund(parent, selection, refunds)
            && let Ok(parent) = self.get_mut(parent)
        {
            parent.selection_count = parent.selection_count.map(|count| count.saturating_sub(1));
        }
        Ok(())
    }

    /// Whether every child of the selection failed, and the parent's run of such is short enough.
    fn earns_refund(&self, parent: u64, selection: u64, refunds: Refunds) -> bool {
        let mut children: BTreeMap<u64, Vec<&Record>> = BTreeMap::new();
        let is_child = |record: &&Record| record.parent == Some(parent) && !record.is_trial();
        for child in self.records.iter().filter(is_child) {
            children.entry(child.selection.unwrap_or(child.id)).or_default().push(child);
        }
        let all_failed = |siblings: &[&Record]| siblings.iter().all(|child| child.failed());
        let undecided = |siblings: &[&Record]| {
            !all_failed(siblings) && siblings.iter().all(|child| child.measured().is_none())
        };
        let decided = children.values().rev().filter(|siblings| !undecided(siblings));
        let in_a_row = decided.take_while(|siblings| all_failed(siblings)).count();
        children.get(&selection).is_some_and(|siblings| all_failed(siblings))
            && match refunds {
                Refunds::Always => true,
                Refunds::InARow(most) => in_a_row <= most,
            }
    }
}
