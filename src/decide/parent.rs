//! Asks the parent bandit which record to change next, and opens its children.

use anyhow::Result;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::memory::{Change, Memory, one_per_family};
use crate::policy::inspiration::{self, Tier};
use crate::policy::parent::{self, Member, Score};

/// How a parent is chosen.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParentOptions {
    pub rule: parent::Rule,
    /// How many other records are offered beside it.
    pub inspirations: usize,
    pub seed: Option<u64>,
}

impl ParentOptions {
    pub fn rng(&self) -> StdRng {
        self.seed.map_or_else(rand::make_rng, StdRng::seed_from_u64)
    }
}

/// The parent that was chosen, with its inspirations and every score behind that.
pub struct ParentChoice {
    pub parent: Option<u64>,
    pub inspirations: Vec<(u64, Tier)>,
    pub total_selections: u64,
    /// The score of each possible parent, in order of rank.
    pub scores: Vec<Score>,
}

impl ParentChoice {
    /// The dimension of the parent's next child. An initial task has none.
    pub fn next_dimension(&self, memory: &Memory) -> Option<String> {
        self.parent
            .map(|_| super::dimension::choose(memory, Default::default()).selected().to_owned())
    }

    /// Opens a running record for each of the parent's children, and gives their ids.
    pub fn open_children(&self, memory: &mut Memory, count: usize) -> Result<Vec<u64>> {
        let (parent, mut siblings) = (self.parent, Siblings::default());
        let open = |_| {
            let (dimension, delta) = (self.next_dimension(memory), placeholder_delta(parent));
            siblings.open(memory, Change { parent, dimension, delta, ..Change::default() })
        };
        (0..count).map(open).collect()
    }
}

/// The description of a task whose change is not known yet.
pub fn placeholder_delta(parent: Option<u64>) -> String {
    parent.map_or("initial task".to_owned(), |parent| format!("child of #{parent}"))
}

/// Chooses a parent and its inspirations, each the best of its family. Counting the selection is up
/// to the caller.
pub fn choose(
    memory: &Memory,
    rule: parent::Rule,
    inspirations: usize,
    rng: &mut impl Rng,
) -> ParentChoice {
    let families = memory.families();
    let mut pool: Vec<Member> = one_per_family(memory.ranked())
        .iter()
        .map(|record| Member { id: record.id, count: families.selection_count(record) })
        .collect();
    let choice = parent::choose(&pool, rule, rng);
    let parent = choice.chosen.map(|index| pool.remove(index).id);
    let positions = inspiration::sample(pool.len(), inspirations);
    ParentChoice {
        parent,
        inspirations: positions
            .into_iter()
            .map(|(position, tier)| (pool[position].id, tier))
            .collect(),
        total_selections: choice.total_selections,
        scores: choice.scores,
    }
}

/// The children of one selection. Their parent is counted once, when the first is opened.
#[derive(Default)]
pub struct Siblings {
    /// The parent and the id of its first child.
    selection: Option<(u64, u64)>,
}

impl Siblings {
    /// Opens a child's record, and gives its id. A child of another parent starts a selection of
    /// its own.
    pub fn open(&mut self, memory: &mut Memory, change: Change) -> Result<u64> {
        let parent = change.parent;
        let id = memory.open(change)?;
        if let Some(parent) = parent {
            if self.selection.is_none_or(|(counted, _)| counted != parent) {
                memory.count_selection(parent)?;
                self.selection = Some((parent, id));
            }
            memory.get_mut(id)?.selection = self.selection.map(|(_, first)| first);
        }
        Ok(id)
    }
}
