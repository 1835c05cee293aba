//! Splits a line into named numbers. `loss: 3.1`, `loss=3.1`, `loss 3.1` and `"loss": 3.1` all
//! give the same field, so that no trainer needs a parser of its own.

use super::field::{Field, Unit};

pub struct Fields<'a> {
    line: &'a str,
    at: usize,
}

pub fn fields(line: &str) -> Fields<'_> {
    Fields { line, at: 0 }
}

/// The number in brackets of `batch (average)`, as timm and torchvision print it.
pub fn average_after<'a>(batch: &Field<'a>) -> Option<Field<'a>> {
    let (inside, _) = batch.rest.trim_start().strip_prefix('(')?.split_once(')')?;
    let is_alike = |own: &Field<'_>| own.value >= 0.0 && own.decimals() == batch.decimals();
    fields(inside).next().filter(|own| own.printed == inside.trim() && is_alike(own))
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let start = self.at;
        let mut key: Option<(usize, &str)> = None;
        while let Some(byte) = self.peek(0) {
            let here = self.at;
            let value = if self.is_at_number() {
                self.number()
            } else if is_letter(byte) {
                let word = self.word();
                if key.is_some() && is_not_finite(word) {
                    f64::NAN
                } else if self.peek(0) == Some(b'(') && is_number_type(word) {
                    self.at += 1;
                    continue;
                } else {
                    key = Some((here, word));
                    continue;
                }
            } else {
                let joins = |joint: &&str| self.line[here..].starts_with(joint);
                let is_cell_border = byte == b'|' && self.line.starts_with("| ");
                if !is_cell_border
                    && !b" \t:=\"'+[~".contains(&byte)
                    && !["-inf", "-nan", "│"].iter().any(joins)
                {
                    key = None;
                }
                self.at += self.line[here..].chars().next().map_or(1, char::len_utf8);
                continue;
            };
            let (end, key) = key.unwrap_or((here, ""));
            let mut field = Field {
                key,
                before: &self.line[start..end],
                value,
                number: value,
                printed: &self.line[here..self.at],
                rest: &self.line[self.at..],
                opens_list: self.line[..here].trim_end().ends_with('['),
                total: None,
                unit: Unit::None,
            };
            self.suffixes(&mut field);
            return Some(field);
        }
        None
    }
}

impl<'a> Fields<'a> {
    fn peek(&self, ahead: usize) -> Option<u8> {
        self.line.as_bytes().get(self.at + ahead).copied()
    }

    fn is_digit(&self, ahead: usize) -> bool {
        self.peek(ahead).is_some_and(|byte| byte.is_ascii_digit())
    }

    fn skip(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let start = self.at;
        while self.peek(0).is_some_and(&wanted) {
            self.at += 1;
        }
        &self.line[start..self.at]
    }

    fn word(&mut self) -> &'a str {
        let start = self.at;
        self.skip(|byte| is_letter(byte) || byte.is_ascii_digit() || b"/.-@".contains(&byte));
        // A word in brackets is part of the name in `latency (ms): 3` and `loss (val): 3`.
        if let Some(inside) = self.line[self.at..].strip_prefix(" (") {
            let after = inside.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '/');
            if after.starts_with("):") {
                self.at = self.line.len() - after.len() + 1;
            }
        }
        self.line[start..self.at].trim_end_matches(['.', '-'])
    }

    /// The length of the minus sign that stands here, if one does.
    fn sign(&self) -> usize {
        match self.line.as_bytes()[self.at..] {
            [b'-', ..] => 1,
            [0xe2, 0x88, 0x92, ..] => '−'.len_utf8(),
            _ => 0,
        }
    }

    fn is_at_number(&self) -> bool {
        let sign = self.sign();
        self.is_digit(sign) || (self.peek(sign) == Some(b'.') && self.is_digit(sign + 1))
    }

    fn is_at_exponent(&self, ahead: usize) -> bool {
        let sign = usize::from(matches!(self.peek(ahead + 1), Some(b'+' | b'-')));
        matches!(self.peek(ahead), Some(b'e' | b'E')) && self.is_digit(ahead + 1 + sign)
    }

    fn number(&mut self) -> f64 {
        let sign = self.sign();
        self.at += sign;
        let start = self.at;
        let leading = self.skip(|byte| byte.is_ascii_digit());
        let mut grouped = false;
        while leading.len() <= 3
            && !leading.starts_with('0')
            && self.peek(0) == Some(b',')
            && (1..=3).all(|ahead| self.is_digit(ahead))
            && !self.is_digit(4)
        {
            self.at += 4;
            grouped = true;
        }
        if self.peek(0) == Some(b'.') && (self.is_digit(1) || self.is_at_exponent(1)) {
            self.at += 1;
            self.skip(|byte| byte.is_ascii_digit());
        }
        if self.is_at_exponent(0) {
            self.at += 2;
            self.skip(|byte| byte.is_ascii_digit());
        }
        let text = &self.line[start..self.at];
        let size = if grouped { text.replace(',', "").parse() } else { text.parse() };
        size.map_or(f64::NAN, |size: f64| if sign > 0 { -size } else { size })
    }

    fn spaces(&self, ahead: usize) -> usize {
        (ahead..).take_while(|own| self.peek(*own) == Some(b' ')).count()
    }

    /// Passes over the word after a number. Gives it, and its seconds if it is a unit of time.
    fn unit(&mut self) -> (&'a str, Option<f64>) {
        self.at += self.spaces(0);
        let rest = &self.line[self.at..];
        let is_of_unit = |c: char| c.is_ascii_alphabetic() || "_/µμ".contains(c);
        let word = &rest[..rest.len() - rest.trim_start_matches(is_of_unit).len()];
        self.at += word.len();
        (word, word.split('/').next().and_then(seconds_in))
    }

    /// Adds the smaller parts of a time such as `1m30s` or `2 min 30 s`.
    fn smaller_units(&mut self, mut larger: f64) -> f64 {
        let mut seconds = 0.0;
        while larger > 1.0 && self.is_digit(self.spaces(0).min(1)) {
            let (end, gap) = (self.at, self.spaces(0));
            self.at += gap;
            let part = self.number();
            match self.unit().1.or((gap == 0).then_some(1.0)).filter(|own| *own < larger) {
                Some(factor) => (seconds, larger) = (seconds + part * factor, factor),
                None => (self.at, larger) = (end, 0.0),
            }
        }
        seconds
    }

    fn suffixes(&mut self, field: &mut Field<'a>) {
        while self.peek(0) == Some(b':')
            && self.is_digit(1)
            && self.is_digit(2)
            && !self.is_digit(3)
        {
            self.at += 1;
            field.value = field.value * 60.0 + self.number();
            field.unit = Unit::Seconds;
        }
        let gap = usize::from(self.peek(0) == Some(b' '));
        let inner_gap = self.spaces(gap + 1);
        if self.peek(gap) == Some(b'/') && self.is_digit(gap + 1 + inner_gap) {
            self.at += gap + 1 + inner_gap;
            field.total = Some(self.number());
        }
        if self.peek(0) == Some(b'%') {
            self.at += 1;
            field.unit = if self.peek(0) == Some(b'|') { Unit::Bar } else { Unit::Percent };
            return;
        }
        let (end, spaced) = (self.at, self.spaces(0) > 0);
        let (word, seconds) = self.unit();
        let word_end = self.at;
        let smaller = seconds.map_or(0.0, |factor| self.smaller_units(factor));
        let is_key = word == "min" || word.contains('/');
        let has_value = is_key && self.at == word_end && self.is_digit(self.spaces(0));
        let starts_next_field = spaced && (has_value || matches!(self.peek(0), Some(b':' | b'=')));
        match (seconds, word) {
            (Some(factor), _) if !starts_next_field => {
                field.value = field.value * factor + smaller;
                field.unit = Unit::Seconds;
            }
            (None, "steps" | "iters") if !starts_next_field => field.unit = Unit::Other,
            _ if spaced || word.is_empty() => self.at = end,
            _ => field.unit = Unit::Other,
        }
    }
}

/// Whether a word is the type in a number's `repr`, as in `np.float64(1.25)`.
fn is_number_type(word: &str) -> bool {
    let name = word.trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_lowercase();
    ["tensor", "array", "float", "int", "decimal"].iter().any(|kind| name.ends_with(kind))
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_'
}

fn is_not_finite(word: &str) -> bool {
    ["nan", "inf", "infinity"].iter().any(|name| name.eq_ignore_ascii_case(word))
}

pub fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1e-9),
        "us" | "µs" | "μs" | "usec" | "microseconds" => Some(1e-6),
        "ms" | "msec" | "milliseconds" => Some(0.001),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(3600.0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(line: &str) -> Vec<(&str, f64)> {
        fields(line).map(|field| (field.key, field.value)).collect()
    }

    #[test]
    fn every_common_spelling_gives_the_same_fields() {
        for line in [
            "step 7 | loss: 3.5",
            "step=7 loss=3.5",
            r#"{"step": 7, "loss": 35e-1}"#,
            "step:7/9 loss tensor(3.5)",
        ] {
            assert_eq!(pairs(line), [("step", 7.0), ("loss", 3.5)], "{line}");
        }
    }

    #[test]
    fn times_become_seconds() {
        assert_eq!(
            pairs("a 1500ms b: 2 min c=1h1m30s c=01:30 d 1,200 e 3 s=4"),
            [
                ("a", 1.5),
                ("b", 120.0),
                ("c", 3690.0),
                ("c", 90.0),
                ("d", 1200.0),
                ("e", 3.0),
                ("s", 4.0)
            ]
        );
    }

    #[test]
    fn a_loss_that_is_not_finite_is_a_number() {
        for line in ["loss: nan", "loss=-inf", r#""loss": NaN"#, "loss -nan"] {
            assert!(matches!(pairs(line)[..], [("loss", value)] if value.is_nan()), "{line}");
        }
    }
}
