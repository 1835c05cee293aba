//! The configurations that a source's `tune:` and `tune-if:` comments allow.

use std::sync::OnceLock;

use indexmap::IndexMap;
use rand::{Rng, RngExt};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::Xxh3;

use super::condition::{self, Condition};
pub use super::line::Knob;
use super::line::Line;
use super::values::KnobValue;
use crate::policy::surrogate::Place;
use crate::record::{Dimensions, Record, Sizes, same_name};

/// The key under which a record holds its configuration.
pub const KNOBS_KEY: &str = "knobs";
/// The most combinations that are put to the conditions, to count them or to find one that is allowed.
pub(super) const MOST_TESTED: usize = 250_000;
/// The most random combinations that are drawn for one that is allowed.
const MOST_DRAWS: usize = 100;

/// For each knob, an index into its values.
pub type Configuration = Vec<usize>;

#[derive(Clone, Default)]
pub struct Space {
    sources: Vec<String>,
    pub knobs: Vec<Knob>,
    conditions: Vec<Condition>,
    /// What could not be read, each with its line.
    pub faults: Vec<String>,
    /// The index of the source that has the first fault.
    pub faulty_source: Option<usize>,
    size: OnceLock<usize>,
}

impl Space {
    /// Finds the knobs in a source, which must have some and no faulty comment. A condition may name the
    /// task's sizes, and must then hold in each of the `cases`.
    pub fn parse(source: &str, cases: &[Sizes]) -> Result<Self, String> {
        let space = Self::read(source, cases);
        match space.faults.first() {
            Some(fault) => Err(fault.clone()),
            None if space.knobs.is_empty() => Err("no line has a `tune:` comment".to_owned()),
            None => Ok(space),
        }
    }

    /// Takes the knobs and conditions that can be read.
    pub fn read(source: &str, cases: &[Sizes]) -> Self {
        Self::read_all(vec![source.to_owned()], cases)
    }

    /// The same for several sources. A condition may name the knobs of any.
    pub fn read_all(sources: Vec<String>, cases: &[Sizes]) -> Self {
        let (mut space, mut conditions) = (Self::default(), Vec::new());
        for (index, source) in sources.iter().enumerate() {
            let mut offset = 0;
            for (text, number) in source.split_inclusive('\n').zip(1..) {
                let line = Line::split(text);
                if let Some(list) = line.list {
                    let knob = line.knob(list).map(|knob| Knob { source: index, ..knob });
                    let outcome = knob.and_then(|knob| space.add_knob(knob, offset, number));
                    space.note(index, number, outcome);
                }
                conditions.extend(line.condition.map(|text| (text, index, number)));
                offset += text.len();
            }
        }
        let no_sizes = [Sizes::new()];
        let cases = if cases.is_empty() { &no_sizes } else { cases };
        for (text, index, number) in conditions {
            let outcome =
                cases.iter().try_for_each(|sizes| space.add_condition(text, index, sizes));
            space.note(index, number, outcome);
        }
        Self { sources, ..space }
    }

    fn note(&mut self, source: usize, line: usize, outcome: Result<(), String>) {
        if let Err(cause) = outcome {
            self.faults.push(format!("line {line}: {cause}"));
            self.faulty_source.get_or_insert(source);
        }
    }

    fn add_knob(&mut self, mut knob: Knob, offset: usize, line: usize) -> Result<(), String> {
        if self.knobs.len() == Dimensions::MOST {
            return Err(format!("there are more than {} knobs", Dimensions::MOST));
        }
        let clashes =
            |other: &Knob| other.source == knob.source && same_name(&other.name, &knob.name);
        if self.knobs.iter().any(clashes) {
            knob.name = format!("{}@{line}", knob.name);
        }
        knob.place = offset + knob.place.start..offset + knob.place.end;
        self.knobs.push(knob);
        Ok(())
    }

    fn add_condition(&mut self, text: &str, source: usize, sizes: &Sizes) -> Result<(), String> {
        let condition = Condition::parse(text, source, &self.knobs, sizes)?;
        if self.conditions.iter().any(|other| other.translation == condition.translation) {
            return Ok(());
        }
        let holds = condition.holds(&condition::bind(self.values(&self.starting())));
        let fault = format!("the file's own values do not meet `{}`", condition.text);
        self.conditions.push(condition);
        holds.then_some(()).ok_or(fault)
    }

    pub fn starting(&self) -> Configuration {
        self.knobs.iter().map(|knob| knob.starting).collect()
    }

    pub(super) fn values<'a>(
        &'a self,
        configuration: &'a Configuration,
    ) -> impl Iterator<Item = &'a KnobValue> {
        self.knobs.iter().zip(configuration).map(|(knob, &index)| &knob.values[index])
    }

    /// Whether a configuration meets every condition.
    pub fn allows(&self, configuration: &Configuration) -> bool {
        self.conditions.is_empty() || {
            let values = condition::bind(self.values(configuration));
            self.conditions.iter().all(|condition| condition.holds(&values))
        }
    }

    /// A random configuration. It is an allowed one, unless those are very rare.
    pub fn random(&self, rng: &mut impl Rng) -> Configuration {
        let mut draw =
            || self.knobs.iter().map(|knob| rng.random_range(0..knob.values.len())).collect();
        (0..MOST_DRAWS).map(|_| draw()).find(|own| self.allows(own)).unwrap_or_else(draw)
    }

    /// Every combination of the values, allowed or not, from `first` on and round to it again.
    pub(super) fn combinations(&self, first: Configuration) -> impl Iterator<Item = Configuration> {
        let next = |configuration: &Configuration| {
            let mut next = configuration.clone();
            for (value, knob) in next.iter_mut().zip(&self.knobs) {
                *value = (*value + 1) % knob.values.len();
                if *value != 0 {
                    break;
                }
            }
            Some(next)
        };
        std::iter::successors(Some(first), next).take(self.combination_count())
    }

    fn combination_count(&self) -> usize {
        self.knobs.iter().fold(1, |size, knob| knob.values.len().saturating_mul(size))
    }

    /// How many configurations are allowed. Where there are too many to test, all count.
    pub fn size(&self) -> usize {
        *self.size.get_or_init(|| match self.combination_count() {
            count if self.conditions.is_empty() || count > MOST_TESTED => count,
            _ => self.combinations(self.starting()).filter(|own| self.allows(own)).count(),
        })
    }

    /// Numbers are placed by their size, and words in the order of their list.
    pub fn place(&self, configuration: &Configuration) -> Place {
        let along = |(knob, &index): (&Knob, &usize)| {
            let key = |index: usize| (knob.values[index].number, index);
            let below = (0..knob.values.len()).filter(|other| key(*other) < key(index));
            below.count() as f64 / (knob.values.len() - 1).max(1) as f64
        };
        self.knobs.iter().zip(configuration).map(along).collect()
    }

    pub fn dimensions(&self) -> Dimensions {
        let covers = |knob: &Knob| {
            knob.values.iter().map(|value| value.text.as_str()).collect::<Vec<_>>().join(" ")
        };
        let map: IndexMap<_, _> =
            self.knobs.iter().map(|knob| (knob.name.clone(), covers(knob))).collect();
        map.try_into().expect("a space has knobs, with distinct names")
    }

    /// The first source, which is a kernel's only one, with a configuration's values in it.
    pub fn render(&self, configuration: &Configuration) -> String {
        self.render_source(0, configuration)
    }

    pub fn render_source(&self, index: usize, configuration: &Configuration) -> String {
        let texts = self.values(configuration).map(|value| value.text.as_str());
        self.with_values(index, texts.collect())
    }

    fn with_values(&self, index: usize, texts: Vec<&str>) -> String {
        let mut source = self.sources.get(index).cloned().unwrap_or_default();
        let knobs = self.knobs.iter().zip(texts).filter(|(knob, _)| knob.source == index);
        for (knob, text) in knobs.rev() {
            source.replace_range(knob.place.clone(), text);
        }
        source
    }

    /// Whether this starter gives that code, whatever its comments list or rule out by now.
    pub fn gives(&self, configuration: &Configuration, code: &str) -> bool {
        bare_lines(&self.render(configuration)).eq(bare_lines(code))
    }

    /// A hash that is the same for sources that differ only in their knobs' values and lists.
    pub fn structure(&self) -> u128 {
        let mut hash = Xxh3::new();
        for index in 0..self.sources.len() {
            for line in bare_lines(&self.with_values(index, vec!["\0"; self.knobs.len()])) {
                hash.update(line.as_bytes());
                hash.update(b"\n");
            }
        }
        hash.digest128()
    }

    /// The form that a record stores under `knobs`.
    pub fn to_json(&self, configuration: &Configuration) -> Map<String, Value> {
        let names = self.knobs.iter().map(|knob| knob.name.clone());
        names.zip(self.values(configuration).map(KnobValue::to_json)).collect()
    }

    /// A record's configuration, if it is one of this space.
    pub fn configuration_of(&self, record: &Record) -> Option<Configuration> {
        self.read_json(record.extra.get(KNOBS_KEY)?)
    }

    /// The source with a record's values in it, unless the space no longer allows them.
    pub fn code_of(&self, record: &Record) -> Option<String> {
        Some(self.render(&self.configuration_of(record).filter(|own| self.allows(own))?))
    }

    pub fn read_json(&self, stored: &Value) -> Option<Configuration> {
        self.knobs.iter().map(|knob| knob.index_in(stored)).collect()
    }
}

impl Knob {
    /// The index of this knob's value in a stored configuration, which may be of another space.
    pub(super) fn index_in(&self, stored: &Value) -> Option<usize> {
        let stored = stored.get(&self.name)?;
        self.values.iter().position(|value| value.is(stored))
    }
}

/// A record's configuration in words, such as `TILE=32 ORDER=rows`.
pub fn describe(record: &Record) -> Option<String> {
    let pair = |(name, value): (&String, &Value)| match value {
        Value::String(word) => format!("{name}={word}"),
        number => format!("{name}={number}"),
    };
    Some(Vec::from_iter(record.extra.get(KNOBS_KEY)?.as_object()?.iter().map(pair)).join(" "))
}

/// Whether a line has a `tune:` or `tune-if:` comment.
pub fn has_comment(line: &str) -> bool {
    let line = Line::split(line);
    line.list.or(line.condition).is_some()
}

/// The lines that hold something other than a `tune:` or `tune-if:` comment, without those.
fn bare_lines(source: &str) -> impl Iterator<Item = &str> {
    source.lines().map(|line| Line::split(line).code.trim_end()).filter(|code| !code.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<Space, String> {
        Space::parse(source, &[])
    }

    #[test]
    fn the_last_number_before_the_comment_is_the_knob() {
        for (line, name, changed) in [
            ("#define TILE2 32 // tune: 8 32\r\n", "TILE2", "#define TILE2 8 //"),
            ("BLOCK: tl.constexpr = 32  # tune: 8, 32", "BLOCK", "BLOCK: tl.constexpr = 8  #"),
            (
                "const float s[2] = {1, 0.5f}; /* tune: 8 0.5 */",
                "s",
                "const float s[2] = {1, 8f}; /*",
            ),
            (
                "k[(4,)](x, num_warps=-1)  # TUNE: 8 (powers of 2)",
                "num_warps",
                "k[(4,)](x, num_warps=8)  #",
            ),
            ("#pragma GCC unroll 4 // tune: 8", "unroll", "#pragma GCC unroll 8 //"),
        ] {
            let space = parse(line).unwrap();
            assert_eq!((space.knobs[0].name.as_str(), space.size()), (name, 2), "{line}");
            assert_eq!(space.render(&space.starting()), line);
            assert!(space.render(&vec![0]).starts_with(changed), "{}", space.render(&vec![0]));
        }
    }

    #[test]
    fn knobs_with_one_name_stay_apart_and_survive_a_record() {
        let space =
            parse("n = 1 # tune: 1 2\n// n = 5 // tune: 5 6\nN = 10 # tune: 10 1e2\n").unwrap();
        let stored = Value::Object(space.to_json(&vec![1, 1]));
        assert_eq!(stored.to_string(), r#"{"n":2,"N@3":100.0}"#);
        assert_eq!(space.read_json(&stored), Some(vec![1, 1]));
    }

    #[test]
    fn a_word_is_a_knob_too() {
        for (line, name, changed) in [
            ("ORDER=rows # tune: columns rows", "ORDER", "ORDER=columns #"),
            ("order: str = 'rows'  # tune: columns rows", "order", "order: str = 'columns'  #"),
            (r#"order = 'rows' # tune: "columns", "rows""#, "order", r#"order = "columns" #"#),
            ("ACC2 = tl.float32 # tune: tl.float16", "ACC2", "ACC2 = tl.float16 #"),
            ("ACC = tl.float32 # tune: float16 float32", "ACC", "ACC = tl.float16 #"),
            (r#"load(p, 4, hint=None) # tune: ".cg" None"#, "hint", r#"load(p, 4, hint=".cg") #"#),
            ("typedef float sum_t; // tune: double float", "typedef", "typedef double sum_t; //"),
            ("FLAGS=-O2 # tune: -O3", "FLAGS", "FLAGS=-O3 #"),
            ("PACK = True  # tune: false true", "PACK", "PACK = False  #"),
            ("float s = 0.5f; // tune: 0.25f 0.5f", "s", "float s = 0.25f; //"),
            ("BS=4k # tune: 1M 4k", "BS", "BS=1M #"),
            ("N=4 # tune: auto 4", "N", "N=auto #"),
            ("N=auto # tune: 4 auto", "N", "N=4 #"),
        ] {
            let space = parse(line).unwrap();
            assert_eq!((space.knobs[0].name.as_str(), space.size()), (name, 2), "{line}");
            assert_eq!(space.render(&space.starting()), line);
            assert!(space.render(&vec![0]).starts_with(changed), "{}", space.render(&vec![0]));
            assert_eq!(space.read_json(&space.to_json(&vec![0]).into()), Some(vec![0]));
        }
    }

    const KNOBS: &str = "A=1 # tune: 1..4\nB=2 # tune: 0 2 4\nORDER=rows # tune: rows columns\n\
        PACK=True # tune: True False\n";

    #[test]
    fn conditions_may_be_written_as_in_c_or_python() {
        for (condition, allowed) in [
            ("", 48),
            ("# tune-if: A * B <= 4", 28),
            ("// tune-if: A < 3 && !(B == 0 || B == 4) // registers", 8),
            ("/* TUNE-IF: B % A == 0 (no remainder) */", 36),
            ("# tune-if: 1 <= A < 3 and B in (2, 4)  # small", 16),
            ("#\u{a0}tune-if:\u{a0}A // B == 0", 16),
            ("# tune-if: ORDER == rows or ORDER == 'columns' and A ** 2 == 16", 30),
            ("# tune-if: PACK || A == 4\n# tune-if: PACK != False", 24),
            ("# # tune-if: A > 4", 48),
            ("C=1 # tune: 1 2 # tune-if: C <= A", 84),
            ("#define C 1 // tune: 1 2 // tune if: C <= A", 84),
            ("F=-O2 # tune: -O2 -O3\n# tune-if: F == -O2 || A == 1", 60),
        ] {
            let space = parse(&format!("{condition}\n{KNOBS}")).unwrap();
            assert_eq!(space.size(), allowed, "{condition}");
        }
    }

    #[test]
    fn a_condition_on_sizes_holds_in_every_case() {
        let cases = [12, 8].map(|size| Sizes::from([("N".to_owned(), size)]));
        let space = Space::parse("A=1 # tune: 1..12\n# tune-if: N % A == 0", &cases).unwrap();
        assert_eq!(space.size(), 3);
    }

    #[test]
    fn a_fault_is_named_by_its_line_and_costs_no_other_knob() {
        for (line, fault) in [
            ("C = 1 # tune: 1-8", "`1-8` is not a number"),
            ("C = x # tune: 1 2", "there is no number before"),
            (
                "C = 4 # tune: try 16 or 64",
                "a list that starts with a word must also hold the line's `4`",
            ),
            ("# tune: rows columns", "there is no word or number before"),
            ("# tune-if: N % A == 0", "`N` is no knob"),
            ("# tune-if: ORDER == 'row'", "`'row'` is no knob and no value"),
            ("# tune-if: A = 1", "a condition cannot use `=`"),
            ("# tune-if: A <", "`A <` is not a condition"),
            ("# tune-if: A > 1", "the file's own values do not meet `A > 1`"),
        ] {
            let source = format!("{KNOBS}{line}");
            let error = parse(&source).err().unwrap();
            assert!(error.starts_with(&format!("line 5: {fault}")), "{error}");
            assert_eq!(Space::read(&source, &[]).knobs.len(), 4);
        }
    }

    #[test]
    fn a_structure_is_all_but_the_values_the_lists_and_the_conditions() {
        let structure = |source: &str| parse(source).unwrap().structure();
        let first = structure("A=1 # tune: 1 2\nrun\n");
        assert_eq!(first, structure("A=8  # tune: 4..8\r\n# tune-if: A > 4\r\nrun"));
        assert_ne!(first, structure("A=1 # tune: 1 2\n  run\n"));
    }
}
