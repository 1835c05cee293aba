//! Numbers for people. JSON always has them in full.

use crate::record::{Metric, Record};

pub const ABSENT: &str = "-";
pub const BUSY: &str =
    "the machine was too busy to tell the times reliably; measure again when it is idle";

pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0.000000".to_owned(),
        1e-6..100.0 => format!("{value:.6}"),
        100.0..1e9 => format!("{value:.2}"),
        _ => format!("{value:.4e}"),
    }
}

pub fn value(metric: &Metric, value: Option<f64>) -> String {
    match value {
        Some(time) if metric.is_kernel_time() && time.abs() >= 0.1 => format!("{time:.2}"),
        Some(value) => number(value),
        None => ABSENT.to_owned(),
    }
}

pub fn gain(metric: &Metric, gain: Option<f64>) -> String {
    let sign = if gain.is_some_and(|gain| gain > 0.0) { "+" } else { "" };
    format!("{sign}{}", value(metric, gain))
}

fn ratio(value: f64) -> String {
    if value < 0.1 { format!("{value:.4}") } else { format!("{value:.2}") }
}

pub fn speedup(speedup: Option<f64>) -> String {
    speedup.map_or(ABSENT.to_owned(), |speedup| ratio(speedup) + "x")
}

pub fn interval(interval: Option<[f64; 2]>) -> String {
    interval.map_or(ABSENT.to_owned(), |[low, high]| format!("{} to {}", ratio(low), ratio(high)))
}

pub fn spread(spread: Option<f64>) -> String {
    spread.map_or(ABSENT.to_owned(), |spread| format!("{:.1}%", 100.0 * spread))
}

pub fn time_and_speedup(record: &Record) -> String {
    let time = format!("{} us", value(&Metric::gen_time(), record.value));
    record.speedup.map_or(time.clone(), |_| format!("{time} ({})", speedup(record.speedup)))
}

/// `1 record`, `2 records`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
