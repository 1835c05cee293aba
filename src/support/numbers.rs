//! Numbers for people. JSON always has them in full.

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

/// A count with its noun, as in `1 record` and `2 records`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A kernel's time in microseconds, without the unit.
pub fn microseconds(time: f64) -> String {
    if time.abs() >= 0.1 { format!("{time:.2}") } else { number(time) }
}

/// The first few of a list, as in `a.py, b.py and 3 more`.
pub fn some_of(names: &[String]) -> String {
    let shown = &names[..names.len().min(5)];
    let rest = if shown.len() < names.len() {
        format!(" and {} more", names.len() - shown.len())
    } else {
        String::new()
    };
    shown.join(", ") + &rest
}
