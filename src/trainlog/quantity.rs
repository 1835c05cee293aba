//! The metric's value, read whole: with its unit and its multiplier, or not at all.

use super::field::{Field, Unit};
use super::fields::{fields, seconds_in};
use crate::support::text::{is_among, words};

const PREFIXES: &str = "kmgt";
/// What can follow a prefix, as in `GiB` and `TFLOPS`.
const BASES: &str = "b ib flop flops ops hz bps tok tokens";
const ABOUT_TIME: &str = "time latency duration runtime elapsed";
/// Metrics that never reach the thousands, for which `1,250` has a decimal comma.
const SMALL: &str = "bpb loss acc accuracy";

/// What a metric's name says about its values.
#[derive(Clone, Debug, Default)]
pub struct MetricUnit {
    /// The seconds in its unit of time: 0.001 for `latency_ms`.
    seconds: Option<f64>,
    /// Its unit's power of a thousand: 2 for `peak_vram_mb` and `num_params_M`.
    power: i32,
    is_time: bool,
    is_bytes: bool,
    /// Whether the metric never reaches the thousands.
    pub is_small: bool,
}

impl MetricUnit {
    pub fn of(name: &str) -> Self {
        let words = Vec::from_iter(words(name).take_while(|word| word != "per"));
        let has = |list| words.iter().any(|word| is_among(list, word));
        let last = words.last().map_or("", String::as_str);
        // Elsewhere in a name, `min` is a minimum. At its end, `m` is millions.
        let is_unit = |word: &&String| *word != "m" && (*word != "min" || *word == last);
        let seconds = words.iter().filter(is_unit).find_map(|word| seconds_in(word));
        let power = words.iter().find_map(|word| prefixed(word));
        Self {
            seconds,
            power: power.or(multiplier(&last.to_uppercase())).unwrap_or(0),
            is_time: seconds.is_some() || has(ABOUT_TIME),
            is_bytes: has("bytes size memory"),
            is_small: has(SMALL),
        }
    }

    /// A field's value in the name's unit. Without one, times are in seconds and sizes in bytes.
    pub fn read(&self, field: &Field<'_>) -> Option<f64> {
        let after_arrow =
            ["->", "=>", "→"].iter().find_map(|arrow| field.rest.trim_start().strip_prefix(arrow));
        if let Some(new) = after_arrow.and_then(|rest| fields(rest).next())
            && new.key.is_empty()
            && (new.suffix(), new.decimals().is_some())
                == (field.suffix(), field.decimals().is_some())
        {
            return self.read(&Field { rest: new.rest.split(['>', '→']).next()?, ..new });
        }
        if !field.is_whole() || (self.is_small && field.printed.contains(',')) {
            return None;
        }
        let suffix = field.suffix();
        match (field.total, field.unit) {
            (Some(total), _) => {
                let is_count = field.decimals().is_none() && total.fract() == 0.0;
                (is_count && field.value <= total).then_some(field.value / total)
            }
            // The word after a loss or an accuracy is no unit of it.
            _ if self.is_small && field.is_spaced() => Some(field.number),
            // It may be minutes, metres or millions.
            (None, Unit::Seconds) if suffix == "m" && !self.is_time => None,
            (None, Unit::Seconds) => self.convert(field.value, "s"),
            _ if suffix == "B" && self.is_bytes => Some(self.times(field.value, 0)),
            _ => match multiplier(suffix) {
                Some(power) => Some(self.times(field.value, power)),
                None => self.convert(field.value, suffix).or(Some(field.value)),
            },
        }
    }

    /// A value in the name's unit, if its own is a time or has a prefix.
    pub fn convert(&self, value: f64, unit: &str) -> Option<f64> {
        if let Some(seconds) = seconds_in(unit) {
            return Some(rounded(value * seconds / self.seconds.unwrap_or(1.0)));
        }
        let unit = unit.to_lowercase();
        let step = if unit.ends_with("ib") { 1024.0 } else { 1000.0 };
        Some(self.scaled(value, step, prefixed(&unit)?))
    }

    /// A value times a power of a thousand, in the name's unit.
    pub fn times(&self, value: f64, power: i32) -> f64 {
        self.scaled(value, 1000.0, power)
    }

    fn scaled(&self, value: f64, step: f64, power: i32) -> f64 {
        rounded(value * step.powi(power - self.power))
    }
}

/// Fifteen digits take out the error of a conversion.
fn rounded(value: f64) -> f64 {
    format!("{value:.14e}").parse().unwrap_or(value)
}

/// The power of a thousand of a lower-case unit with a prefix.
fn prefixed(unit: &str) -> Option<i32> {
    let (prefix, base) = unit.split_at_checked(1)?;
    PREFIXES.find(prefix).filter(|_| is_among(BASES, base)).map(|index| index as i32 + 1)
}

fn multiplier(word: &str) -> Option<i32> {
    match word {
        "k" | "K" | "thousand" => Some(1),
        "M" | "million" => Some(2),
        "B" | "G" | "billion" => Some(3),
        "T" | "trillion" => Some(4),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Option<f64> {
        MetricUnit::of(name).read(&fields(&format!("{name}: {value}")).next()?)
    }

    #[test]
    fn a_value_is_in_the_unit_of_its_name() {
        for (name, text, value) in [
            ("latency_ms", "12.5ms", 12.5),
            ("latency_ms", "1.2 s", 1200.0),
            ("latency_us", "850µs", 850.0),
            ("latency", "12.5ms", 0.0125),
            ("min_latency", "900us", 0.0009),
            ("ms_per_step", "31ms/step", 31.0),
            ("train_minutes", "2 min 30 s", 2.5),
            ("time", "1.5m", 90.0),
            ("requests", "1.2k", 1200.0),
            ("tokens_per_sec", "1.5M tok/s", 1.5e6),
            ("tokens_per_sec", "12,345", 12345.0),
            ("num_params_M", "50.3M", 50.3),
            ("num_params_M", "1.3B", 1300.0),
            ("peak_vram_mb", "512 MiB", 512.0),
            ("peak_vram_mb", "1.5GiB", 1536.0),
            ("size", "2kB", 2000.0),
            ("tflops", "900 GFLOP/s", 0.9),
            ("accuracy", "91.5%", 91.5),
            ("accuracy", "9897/10000 (99%)", 0.9897),
            ("speedup", "1.3x", 1.3),
            ("psnr", "31.2 dB", 31.2),
            ("val_bpb", "1.25 min 1.2", 1.25),
            ("val_bpb", "1.25 k 5", 1.25),
            ("val_bpb", "1.25 ± 0.01", 1.25),
            ("val_bpb", "1.31 -> 1.25", 1.25),
            ("val_bpb", "np.float64(1.25)", 1.25),
            ("val_bpb", "tensor([1.25], device='cuda:0')", 1.25),
            ("val_bpb", "Array(1.25, dtype=float32)", 1.25),
            ("val_bpb", "array(1.e-03)", 0.001),
            ("reward", "−1.5", -1.5),
            ("time", "1.5 hr", 5400.0),
            ("score", "1.25 ms/step 31", 1.25),
            ("score", "1.25 TFLOP/s/GPU: 30", 1.25),
            ("score", "1.25 -> 12.5MB", 1.25),
            ("val_loss", "1.25 ms", 1.25),
        ] {
            assert_eq!(read(name, text), Some(value), "{name}: {text}");
        }
    }

    #[test]
    fn a_part_of_a_number_is_never_taken_for_it() {
        for text in [
            "1,25",
            "0,998",
            "1.234,5",
            "12 345",
            "1_000",
            "1.2.3",
            "1.2-1.3",
            "[1.2, 1.3]",
            "3fa9",
            "3m",
            "76.1/92.9",
            "50: 0.61",
            "tensor([ 1.25, 1.5])",
            "2 days, 1:00:00",
            "1.2×10^-3",
        ] {
            assert_eq!(read("score", text), None, "{text}");
        }
        assert_eq!(read("val_bpb", "1,250"), None);
    }
}
