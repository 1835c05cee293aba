//! Splits a line into named numbers. `loss: 3.1`, `loss=3.1`, `loss 3.1` and `"loss": 3.1` all
//! give the same field, so that no trainer needs a parser of its own.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    /// The word just before the number, or empty.
    pub key: &'a str,
    /// The text between the previous number and the key: `val` in `val loss 3.1`.
    pub before: &'a str,
    pub value: f64,
    /// The second number of a counter, such as 1680 in `841/1680`.
    pub total: Option<f64>,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    None,
    /// The value has been converted from whichever unit of time it had.
    Seconds,
    Percent,
    /// A percentage at the head of a tqdm bar.
    Bar,
    Other,
}

pub struct Fields<'a> {
    line: &'a str,
    at: usize,
}

pub fn fields(line: &str) -> Fields<'_> {
    Fields { line, at: 0 }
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
                } else if word == "tensor" && self.peek(0) == Some(b'(') {
                    self.at += 1;
                    continue;
                } else {
                    key = Some((here, word));
                    continue;
                }
            } else {
                let joins = |joint: &&str| self.line[here..].starts_with(joint);
                if !b" \t:=\"'+[".contains(&byte) && !["-inf", "-nan", "│"].iter().any(joins) {
                    key = None;
                }
                self.at += self.line[here..].chars().next().map_or(1, char::len_utf8);
                continue;
            };
            let (end, key) = key.unwrap_or((here, ""));
            let mut field =
                Field { key, before: &self.line[start..end], value, total: None, unit: Unit::None };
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
        let word =
            self.skip(|byte| is_letter(byte) || byte.is_ascii_digit() || b"/.-@".contains(&byte));
        word.trim_end_matches(['.', '-'])
    }

    fn is_at_number(&self) -> bool {
        let sign = usize::from(self.peek(0) == Some(b'-'));
        self.is_digit(sign) || (self.peek(sign) == Some(b'.') && self.is_digit(sign + 1))
    }

    fn number(&mut self) -> f64 {
        let start = self.at;
        self.at += usize::from(self.peek(0) == Some(b'-'));
        let digits = self.skip(|byte| byte.is_ascii_digit()).len();
        let mut grouped = false;
        while digits <= 3
            && self.peek(0) == Some(b',')
            && (1..=3).all(|ahead| self.is_digit(ahead))
            && !self.is_digit(4)
        {
            self.at += 4;
            grouped = true;
        }
        if self.peek(0) == Some(b'.') && self.is_digit(1) {
            self.at += 1;
            self.skip(|byte| byte.is_ascii_digit());
        }
        let sign = usize::from(matches!(self.peek(1), Some(b'+' | b'-')));
        if matches!(self.peek(0), Some(b'e' | b'E')) && self.is_digit(1 + sign) {
            self.at += 1 + sign;
            self.skip(|byte| byte.is_ascii_digit());
        }
        let text = &self.line[start..self.at];
        if grouped { text.replace(',', "").parse() } else { text.parse() }.unwrap_or(f64::NAN)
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
        let inner_gap = usize::from(self.peek(gap + 1) == Some(b' '));
        if self.peek(gap) == Some(b'/') && self.is_digit(gap + 1 + inner_gap) {
            self.at += gap + 1 + inner_gap;
            field.total = Some(self.number());
        }
        if self.peek(0) == Some(b'%') {
            self.at += 1;
            field.unit = if self.peek(0) == Some(b'|') { Unit::Bar } else { Unit::Percent };
            return;
        }
        let end = self.at;
        let spaced = !self.skip(|byte| byte == b' ').is_empty();
        let word = self.skip(|byte| byte.is_ascii_alphabetic() || byte == b'_' || byte == b'/');
        let starts_next_field = spaced && matches!(self.peek(0), Some(b':' | b'='));
        match (seconds_in(word), word) {
            (Some(factor), _) if !starts_next_field => {
                field.value *= factor;
                field.unit = Unit::Seconds;
                // `1m30s`
                while factor > 1.0 && self.is_digit(0) {
                    let part = self.number();
                    field.value += part
                        * seconds_in(self.skip(|byte| byte.is_ascii_alphabetic())).unwrap_or(1.0);
                }
            }
            (None, "steps" | "iters") if !starts_next_field => field.unit = Unit::Other,
            _ if spaced || word.is_empty() => self.at = end,
            _ => field.unit = Unit::Other,
        }
    }
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_'
}

fn is_not_finite(word: &str) -> bool {
    ["nan", "inf", "infinity"].iter().any(|name| name.eq_ignore_ascii_case(word))
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ms" => Some(0.001),
        "s" | "sec" | "secs" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minutes" => Some(60.0),
        "h" | "hours" => Some(3600.0),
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
