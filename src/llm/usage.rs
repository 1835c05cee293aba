//! What requests have used: the tokens, and the money where that is known.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The size of a token, for a server or an agent that does not count them.
const BYTES_PER_TOKEN: u64 = 4;
/// Where servers and agents count the tokens that came from a cache. A gateway may use several.
const CACHE_READS: [&str; 7] = [
    "/cache_read_input_tokens",
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/prompt_cache_hit_tokens",
    "/cached_input_tokens",
    "/cached_tokens",
    "/cached",
];
/// The same for the tokens that went into a cache.
const CACHE_WRITES: [&str; 4] = [
    "/cache_creation_input_tokens",
    "/prompt_tokens_details/cache_write_tokens",
    "/input_tokens_details/cache_write_tokens",
    "/cache_write_input_tokens",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// This includes the tokens that came from a cache, or went into one.
    pub input_tokens: u64,
    /// The part of the input that came from a cache.
    pub cached_input_tokens: u64,
    /// The part of the input that went into a cache.
    pub cache_write_tokens: u64,
    /// The part of those that Anthropic keeps for an hour, at a higher price.
    pub hour_cache_write_tokens: u64,
    /// This includes the reasoning.
    pub output_tokens: u64,
    pub cost: Option<f64>,
    /// Whether any part was guessed, or is missing.
    #[serde(rename = "usage_estimated")]
    pub is_estimated: bool,
}

impl Usage {
    pub fn counted(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// The usage with these parts of its input read from a cache, and written to one.
    pub fn with_cache(self, read: u64, written: u64) -> Self {
        Self { cached_input_tokens: read, cache_write_tokens: written, ..self }
    }

    pub fn estimated(prompt_bytes: usize, reply_bytes: usize) -> Self {
        let tokens = |bytes| bytes as u64 / BYTES_PER_TOKEN;
        Self { is_estimated: true, ..Self::counted(tokens(prompt_bytes), tokens(reply_bytes)) }
    }

    /// Reads the `usage` object of any protocol.
    pub fn read(counts: &Value) -> Self {
        let sum = |paths: &[&str]| sum_at(counts, paths);
        let input = match sum(&["/prompt_tokens"]) {
            0 => {
                sum(&["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"])
            }
            whole => whole,
        };
        let output = sum(&["/completion_tokens"]).max(sum(&["/output_tokens"]));
        let reasoning = sum(&["/completion_tokens_details/reasoning_tokens"]);
        // Gemini and xAI leave the reasoning out of the output's count, but not out of the total.
        let output = match sum(&["/total_tokens"]).saturating_sub(input) {
            rest if input > 0 && rest > output => rest,
            _ if reasoning > output => output.saturating_add(reasoning),
            _ => output,
        };
        let largest = |paths: &[&str]| paths.iter().map(|path| sum(&[path])).fold(0, u64::max);
        Self {
            hour_cache_write_tokens: sum(&["/cache_creation/ephemeral_1h_input_tokens"]),
            ..Self::counted(input, output).with_cache(largest(&CACHE_READS), largest(&CACHE_WRITES))
        }
    }

    /// The usage with each count combined with the other's.
    pub(super) fn combine(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        let both = |count: fn(Self) -> u64| join(count(self), count(other));
        Self {
            input_tokens: both(|own| own.input_tokens),
            cached_input_tokens: both(|own| own.cached_input_tokens),
            cache_write_tokens: both(|own| own.cache_write_tokens),
            hour_cache_write_tokens: both(|own| own.hour_cache_write_tokens),
            output_tokens: both(|own| own.output_tokens),
            ..self
        }
    }

    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// The line of a summary, or none if nothing was used.
    pub fn line(self) -> Option<String> {
        let (about, mark) = if self.is_estimated { ("about ", " (estimated)") } else { ("", "") };
        let cost = self.cost.map(|cost| format!(", which cost {about}{cost:.2}"));
        let cache = match (self.cached_input_tokens, self.cache_write_tokens) {
            (0, 0) => String::new(),
            (read, 0) => format!("; {read} of the input came from the cache"),
            (read, written) => {
                format!("; {read} of the input came from the cache, and {written} went into it")
            }
        };
        (self.tokens() > 0 || cost.is_some()).then(|| {
            let (input, output) = (self.input_tokens, self.output_tokens);
            format!(
                "tokens: {about}{input} in and {output} out{}{mark}{cache}\n",
                cost.unwrap_or_default()
            )
        })
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let cost = [self.cost, other.cost].into_iter().flatten().reduce(f64::add);
        let lacks_cost = |part: Self| cost.is_some() && part.cost.is_none() && part.tokens() > 0;
        Self {
            cost,
            is_estimated: [self, other].into_iter().any(|own| own.is_estimated || lacks_cost(own)),
            ..self.combine(other, u64::saturating_add)
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<Parts: Iterator<Item = Self>>(parts: Parts) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

/// The sum of the whole numbers at these JSON pointers.
pub(super) fn sum_at(counts: &Value, paths: &[&str]) -> u64 {
    paths.iter().filter_map(|path| counts.pointer(path)?.as_u64()).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reasoning_counts_once_however_it_is_reported() {
        let thought = json!({"reasoning_tokens": 90});
        for counts in [
            json!({"prompt_tokens": 7, "completion_tokens": 10, "total_tokens": 107}),
            json!({"prompt_tokens": 7, "total_tokens": 107}),
            json!({"prompt_tokens": 7, "completion_tokens": 10, "total_tokens": 107, "completion_tokens_details": thought}),
            json!({"prompt_tokens": 7, "completion_tokens": 10, "completion_tokens_details": thought}),
            json!({"prompt_tokens": 7, "completion_tokens": 100, "total_tokens": 107, "completion_tokens_details": thought}),
            json!({"input_tokens": 7, "output_tokens": 100, "total_tokens": 107, "output_tokens_details": thought}),
        ] {
            assert_eq!(Usage::read(&counts), Usage::counted(7, 100), "{counts}");
        }
    }

    #[test]
    fn cached_tokens_count_once_however_they_are_reported() {
        let details = json!({"cached_tokens": 5, "cache_write_tokens": 1});
        for (written, counts) in [
            (0, json!({"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 100})),
            (
                0,
                json!({"prompt_tokens": 7, "cache_read_input_tokens": 5, "completion_tokens": 100, "output_tokens": 100}),
            ),
            (
                0,
                json!({"prompt_tokens": 7, "prompt_cache_hit_tokens": 5, "completion_tokens": 100}),
            ),
            (
                1,
                json!({"input_tokens": 1, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 1, "output_tokens": 100}),
            ),
            (
                1,
                json!({"prompt_tokens": 7, "prompt_tokens_details": details, "cache_read_input_tokens": 5, "completion_tokens": 100}),
            ),
            (1, json!({"input_tokens": 7, "input_tokens_details": details, "output_tokens": 100})),
            (
                1,
                json!({"input_tokens": 7, "cached_input_tokens": 5, "cache_write_input_tokens": 1, "output_tokens": 100}),
            ),
        ] {
            assert_eq!(
                Usage::read(&counts),
                Usage::counted(7, 100).with_cache(5, written),
                "{counts}"
            );
        }
    }

    #[test]
    fn a_line_without_the_caches_counts_still_opens() {
        let line = r#"{"input_tokens":7,"output_tokens":3,"cost":null,"usage_estimated":false}"#;
        assert_eq!(serde_json::from_str::<Usage>(line).unwrap(), Usage::counted(7, 3));
    }

    #[test]
    fn a_sum_is_an_estimate_if_a_part_is_guessed_or_has_no_cost() {
        let paid = Usage { cost: Some(0.5), ..Usage::counted(8, 2) };
        let line = |other| (paid + other).line().unwrap();
        assert_eq!(line(Usage::default()), "tokens: 8 in and 2 out, which cost 0.50\n");
        for other in [Usage::estimated(4, 4), Usage::counted(1, 1)] {
            let expected = "tokens: about 9 in and 3 out, which cost about 0.50 (estimated)\n";
            assert_eq!(line(other), expected);
        }
    }
}
