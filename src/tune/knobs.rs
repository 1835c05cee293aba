//! The lines of a starter that end in a `tune:` comment.

use std::ops::Range;
use std::sync::LazyLock;

use indexmap::IndexMap;
use rand::{Rng, RngExt};
use regex::Regex;
use serde_json::{Map, Number, Value};

use crate::policy::surrogate::Place;
use crate::record::{Dimensions, Record, same_name};
use crate::support::text::compile;

/// The key under which a record holds its configuration.
pub const KNOBS_KEY: &str = "knobs";
const MOST_VALUES: usize = 1000;

/// For each knob, an index into its values.
pub type Configuration = Vec<usize>;

#[derive(Clone, Debug)]
pub struct Knob {
    pub name: String,
    /// Each value as it is written, and as a number.
    pub values: Vec<(String, f64)>,
    place: Range<usize>,
    starting: usize,
}

#[derive(Clone, Debug)]
pub struct Space {
    source: String,
    pub knobs: Vec<Knob>,
}

impl Space {
    /// Finds the knobs in a source. An error names its line.
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut knobs: Vec<Knob> = Vec::new();
        let mut offset = 0;
        for (line, number) in source.split_inclusive('\n').zip(1..) {
            if let Some(mut knob) =
                SYNTAX.knob(line, offset).map_err(|cause| format!("line {number}: {cause}"))?
            {
                if knobs.iter().any(|other| same_name(&other.name, &knob.name)) {
                    knob.name = format!("{}@{number}", knob.name);
                }
                knobs.push(knob);
            }
            if knobs.len() > Dimensions::MOST {
                return Err(format!(
                    "line {number}: there are more than {} knobs",
                    Dimensions::MOST
                ));
            }
            offset += line.len();
        }
        if knobs.is_empty() {
            return Err("no line has a `tune:` comment".to_owned());
        }
        Ok(Self { source: source.to_owned(), knobs })
    }

    pub fn starting(&self) -> Configuration {
        self.knobs.iter().map(|knob| knob.starting).collect()
    }

    pub fn random(&self, rng: &mut impl Rng) -> Configuration {
        self.knobs.iter().map(|knob| rng.random_range(0..knob.values.len())).collect()
    }

    pub fn place(&self, configuration: &Configuration) -> Place {
        let along = |(knob, &index): (&Knob, &usize)| {
            let below = knob.values.iter().filter(|(_, number)| *number < knob.values[index].1);
            below.count() as f64 / (knob.values.len() - 1).max(1) as f64
        };
        self.knobs.iter().zip(configuration).map(along).collect()
    }

    pub fn size(&self) -> usize {
        self.knobs.iter().fold(1, |size, knob| knob.values.len().saturating_mul(size))
    }

    pub fn dimensions(&self) -> Dimensions {
        let covers = |knob: &Knob| {
            knob.values.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(" ")
        };
        let map: IndexMap<_, _> =
            self.knobs.iter().map(|knob| (knob.name.clone(), covers(knob))).collect();
        map.try_into().expect("a space has knobs, with distinct names")
    }

    pub fn render(&self, configuration: &Configuration) -> String {
        let mut source = self.source.clone();
        for (knob, &index) in self.knobs.iter().zip(configuration).rev() {
            source.replace_range(knob.place.clone(), &knob.values[index].0);
        }
        source
    }

    /// Whether this starter gives that code, whatever values its comments list by now.
    pub fn gives(&self, configuration: &Configuration, code: &str) -> bool {
        fn bare(line: &str) -> &str {
            SYNTAX.comment.find(line).map_or(line, |comment| &line[..comment.start()])
        }
        self.render(configuration).lines().map(bare).eq(code.lines().map(bare))
    }

    /// The form that a record stores under `knobs`.
    pub fn to_json(&self, configuration: &Configuration) -> Map<String, Value> {
        let entry = |(knob, &index): (&Knob, &usize)| {
            let (text, number) = &knob.values[index];
            (knob.name.clone(), text.parse::<Number>().map_or((*number).into(), Value::Number))
        };
        self.knobs.iter().zip(configuration).map(entry).collect()
    }

    /// A record's configuration, if it is one of this space.
    pub fn configuration_of(&self, record: &Record) -> Option<Configuration> {
        self.read_json(record.extra.get(KNOBS_KEY)?)
    }

    pub fn read_json(&self, stored: &Value) -> Option<Configuration> {
        let index = |knob: &Knob| {
            let stored = stored.get(&knob.name)?.as_f64()?;
            knob.values.iter().position(|(_, number)| *number == stored)
        };
        self.knobs.iter().map(index).collect()
    }
}

static SYNTAX: LazyLock<Syntax> = LazyLock::new(Syntax::new);

struct Syntax {
    comment: Regex,
    token: Regex,
    annotation: Regex,
}

impl Syntax {
    fn new() -> Self {
        Self {
            comment: compile(r"(//+|#+|/\*+|--|%|!|;)[ \t]*(?i-u:tune)[ \t]*:"),
            token: compile(
                r"[A-Za-z_][A-Za-z0-9_]*|(?<number>0x[0-9a-fA-F]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)[A-Za-z0-9_]*",
            ),
            annotation: compile(r"[^:]:[ \t]*[A-Za-z0-9_.]+[ \t]*=[ \t]*-?$"),
        }
    }

    fn knob(&self, line: &str, offset: usize) -> Result<Option<Knob>, String> {
        let Some(comment) = self.comment.find(line) else {
            return Ok(None);
        };
        let code = &line[..comment.start()];
        let is_comment =
            ["//", "/*", "* ", "# "].iter().any(|start| code.trim_start().starts_with(start));
        if is_comment && !code.contains("define") || code.trim_start().starts_with("//") {
            return Ok(None);
        }
        let number = self.token.captures_iter(code).filter_map(|token| token.name("number")).last();
        let mut place = number.ok_or("there is no number before the `tune:` comment")?.range();
        // A minus is a sign unless something stands before it to subtract from.
        if code[..place.start]
            .strip_suffix('-')
            .is_some_and(|before| before.ends_with([' ', '\t', '=', '(', ',']))
        {
            place.start -= 1;
        }
        let before = &code[..place.start];
        let before = self.annotation.find(before).map_or(before, |found| {
            before[found.start()..]
                .find(':')
                .map_or(before, |colon| &before[..found.start() + colon])
        });
        let names = self.token.captures_iter(before).filter(|token| token.name("number").is_none());
        let name = names.last().map_or("knob".to_owned(), |token| token[0].to_owned());

        let mut values = listed_values(&line[comment.end()..])?;
        let written = &code[place.clone()];
        let own = parse_number(written).ok_or_else(|| format!("`{written}` is out of range"))?;
        let starting = values.iter().position(|(_, number)| *number == own).unwrap_or(values.len());
        if starting == values.len() {
            values.push((String::new(), own));
        }
        values[starting].0 = written.to_owned();
        Ok(Some(Knob { name, values, place: offset + place.start..offset + place.end, starting }))
    }
}

/// The numbers at the start of the comment. A remark may follow them.
fn listed_values(comment: &str) -> Result<Vec<(String, f64)>, String> {
    let list = comment.split("*/").next().unwrap_or_default();
    let words = list
        .split(|c: char| c.is_whitespace() || ",[]{}".contains(c))
        .filter(|word| !word.is_empty());
    let mut values: Vec<(String, f64)> = Vec::new();
    for word in words.take_while(|word| {
        word.trim_start_matches(['-', '.']).starts_with(|c: char| c.is_ascii_digit())
    }) {
        let number = parse_number(word).ok_or_else(|| {
            format!("`{word}` is not a number; list each value, as in `tune: 8 16 32`")
        })?;
        if values.iter().all(|(_, listed)| *listed != number) {
            values.push((word.to_owned(), number));
        }
        if values.len() > MOST_VALUES {
            return Err(format!("`tune:` lists more than {MOST_VALUES} values"));
        }
    }
    if values.is_empty() {
        return Err("`tune:` lists no numbers".to_owned());
    }
    Ok(values)
}

fn parse_number(text: &str) -> Option<f64> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok().map(f64::from),
        None => text.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let space = Space::parse(line).unwrap();
            assert_eq!((space.knobs[0].name.as_str(), space.size()), (name, 2), "{line}");
            assert_eq!(space.render(&space.starting()), line);
            assert!(space.render(&vec![0]).starts_with(changed), "{}", space.render(&vec![0]));
        }
    }

    #[test]
    fn knobs_with_one_name_stay_apart_and_survive_a_record() {
        let space =
            Space::parse("n = 1 # tune: 1 2\n// n = 5 // tune: 5 6\nN = 10 # tune: 10 1e2\n")
                .unwrap();
        let stored = Value::Object(space.to_json(&vec![1, 1]));
        assert_eq!(stored.to_string(), r#"{"n":2,"N@3":100.0}"#);
        assert_eq!(space.read_json(&stored), Some(vec![1, 1]));
    }

    #[test]
    fn a_bad_knob_is_named_by_its_line() {
        assert!(
            Space::parse("\nA = 1 # tune: 1..8")
                .unwrap_err()
                .starts_with("line 2: `1..8` is not a number")
        );
        assert!(Space::parse("A = x # tune: 1 2").unwrap_err().contains("no number before"));
    }
}
