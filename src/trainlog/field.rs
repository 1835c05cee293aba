//! A named number on a line, and what the text around it says of it.

use crate::support::text::is_among;

/// The extensions of files whose names often hold a result.
const CHECKPOINTS: &str = "ckpt pt pth bin safetensors h5 hdf5 keras npz pkl tar onnx json png";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    /// The word just before the number, or empty.
    pub key: &'a str,
    /// The text between the previous number and the key: `val` in `val loss 3.1`.
    pub before: &'a str,
    /// The number, in seconds if it has a unit of time.
    pub value: f64,
    /// The number without its unit.
    pub number: f64,
    /// The number's own characters, and the rest of the line after them.
    pub printed: &'a str,
    pub rest: &'a str,
    /// Whether a `[` stands before it.
    pub opens_list: bool,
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

impl<'a> Field<'a> {
    /// The unit or multiplier after the number: `ms` in `3ms/step` and in `3 ms`.
    pub fn suffix(&self) -> &'a str {
        let spaced = self.rest.trim_start_matches(' ');
        let is_next_key = self.is_spaced() && starts_with_field(spaced);
        if is_next_key && self.unit != Unit::Seconds {
            return "";
        }
        &spaced[..spaced.len() - spaced.trim_start_matches(char::is_alphabetic).len()]
    }

    pub fn is_spaced(&self) -> bool {
        self.rest.starts_with(' ')
    }

    pub fn decimals(&self) -> Option<usize> {
        self.printed.split_once('.').map(|(_, decimals)| decimals.len())
    }

    /// Whether the number ends where it was read to: not so in `1,25`, `1.2.3` or `[1.2, 1.3]`.
    pub fn is_whole(&self) -> bool {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let mut rest = self.rest.chars();
        let (next, following) = (rest.next(), digits(rest.as_str()));
        let leading = self.printed.trim_start_matches('-');
        let decimals = self.decimals();
        let is_index = decimals.is_none()
            && self.rest.strip_prefix(": ").is_some_and(|rest| digits(rest.trim_start()) > 0);
        let is_first_part = [" x 10", " × 10", " day"].iter().any(|own| self.rest.starts_with(own));
        let in_list = self.opens_list && digits(self.rest.trim_start_matches([',', ' ', '-'])) > 0;
        let goes_on = match next {
            Some(',') => following > 0 && decimals.is_none_or(|count| count == 3),
            Some('.' | '_' | '\'' | '-' | '×' | '*' | '^') => following > 0,
            Some(' ' | '\u{202f}') => following == 3 && decimals.is_none() && leading.len() <= 3,
            Some(letter) if letter.is_ascii_alphabetic() && self.unit != Unit::Seconds => {
                digits(self.rest.trim_start_matches(char::is_alphabetic)) > 0
            }
            _ => false,
        };
        !(in_list || is_index || is_first_part || goes_on)
    }

    /// Whether it is a format in source code, as in `{loss:.4f}`. Some trainers print their source.
    pub fn is_format(&self) -> bool {
        let end = self.rest.strip_prefix(['f', 'e', 'g', 'd', '%']);
        end.or(self.printed.starts_with('.').then_some(self.rest))
            .is_some_and(|end| end.starts_with('}'))
    }

    pub fn is_day_and_time(&self) -> bool {
        let is_date =
            matches!(self.rest.as_bytes(), [b'/', _, _, b' ', _, _, b':', _, _, b':', ..]);
        is_date && self.printed.len() == 2
    }

    /// Whether it is in a name such as `epoch=1-val_loss=0.75.ckpt`.
    pub fn is_in_file_name(&self) -> bool {
        let is_of_name = |c: char| c.is_ascii_alphanumeric() || "._-=/".contains(c);
        let rest = &self.rest[..self.rest.len() - self.rest.trim_start_matches(is_of_name).len()];
        let extension = rest.trim_end_matches('.').rsplit_once('.').map(|(_, extension)| extension);
        extension.is_some_and(|own| is_among(CHECKPOINTS, own))
    }

    /// The significant digits of a number with decimals, which its printer may have rounded.
    pub fn digits(&self) -> Option<usize> {
        let mantissa = self.printed.split(['e', 'E']).next().filter(|own| own.contains('.'))?;
        Some(mantissa.chars().filter(char::is_ascii_digit).skip_while(|own| *own == '0').count())
    }
}

/// Whether a text starts with a name and its number, as `MB/s=300` and `mem (GB): 5` do.
fn starts_with_field(text: &str) -> bool {
    let is_of_name = |c: char| c.is_alphabetic() || "_/".contains(c);
    let rest = text.trim_start_matches(is_of_name).trim_start();
    let bracket = rest.strip_prefix('(').and_then(|own| own.split_once("):")).map(|_| ":");
    bracket.unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit() || ":=".contains(c))
}
