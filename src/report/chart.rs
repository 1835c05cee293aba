//! The geometry of a chart. The page's template turns it into SVG.

use std::fmt::Write;

use serde::Serialize;

/// The width and the height of a chart across the page, and of one across half of it.
pub const FULL: (f64, f64) = (920.0, 340.0);
pub const HALF: (f64, f64) = (430.0, 220.0);
const LEFT: f64 = 72.0;
const TOP: f64 = 14.0;

#[derive(Clone, Copy, Debug)]
pub struct Scale {
    low: f64,
    high: f64,
    is_log: bool,
    whole_ticks: bool,
}

impl Scale {
    /// Spans the values, with a margin.
    pub fn linear(values: impl IntoIterator<Item = f64>) -> Self {
        let bounds = values.into_iter().fold(None, |bounds: Option<(f64, f64)>, value| {
            Some(bounds.map_or((value, value), |(low, high)| (low.min(value), high.max(value))))
        });
        let (low, high) = bounds.unwrap_or((0.0, 1.0));
        let margin = if high > low { 0.04 * (high - low) } else { (0.01 * low.abs()).max(1e-9) };
        Self { low: low - margin, high: high + margin, is_log: false, whole_ticks: false }
    }

    pub fn counting(values: impl IntoIterator<Item = f64>) -> Self {
        Self { whole_ticks: true, ..Self::linear(values) }
    }

    pub fn logarithmic(values: impl IntoIterator<Item = f64>) -> Self {
        Self { is_log: true, ..Self::linear(values.into_iter().map(f64::log10)) }
    }

    /// A value's place within the scale, from 0 to 1.
    fn share(self, value: f64) -> f64 {
        (if self.is_log { value.log10() } else { value } - self.low) / (self.high - self.low)
    }

    fn ticks(self) -> Vec<(f64, String)> {
        let (low, high) = if self.is_log {
            (10_f64.powf(self.low), 10_f64.powf(self.high))
        } else {
            (self.low, self.high)
        };
        let round = |power: i32| [1.0, 2.0, 5.0].map(|factor| factor * 10_f64.powi(power));
        let values: Vec<f64> = if self.is_log && high > 8.0 * low {
            let every = if high > 1e4 * low { 3 } else { 1 };
            (self.low.floor() as i32..=self.high.ceil() as i32)
                .flat_map(round)
                .step_by(every)
                .collect()
        } else {
            let rough = ((high - low) / 8.0).max(if self.whole_ticks { 1.0 } else { 0.0 });
            let power = rough.log10().floor().clamp(-300.0, 300.0) as i32;
            let step = round(power)
                .into_iter()
                .find(|step| *step >= rough)
                .unwrap_or(10_f64.powi(power + 1));
            (0..10).map(|index| ((low / step).ceil() + f64::from(index)) * step + 0.0).collect()
        };
        // Ten digits hide the rounding in a multiple of the step.
        let label = |value: f64| format!("{value:.9e}").parse::<f64>().unwrap_or(value).to_string();
        values
            .into_iter()
            .filter(|value| (low..=high).contains(value))
            .map(|value| (self.share(value), label(value)))
            .collect()
    }
}

#[derive(Serialize)]
struct Tick {
    at: String,
    label: String,
}

#[derive(Serialize)]
struct Layer {
    class: &'static str,
    path: String,
    link: Option<Link>,
}

/// What a layer shows under the pointer, and the record that it leads to.
#[derive(Serialize)]
pub struct Link {
    pub id: u64,
    pub title: String,
}

#[derive(Serialize)]
pub struct Chart {
    #[serde(skip)]
    scales: (Scale, Scale),
    /// Left, top, right and bottom of the plot, then the width and the height of the whole.
    frame: [f64; 6],
    x_label: String,
    y_label: String,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    layers: Vec<Layer>,
}

impl Chart {
    pub fn new(x: Scale, x_label: &str, y: Scale, y_label: &str) -> Self {
        Self::of_size(FULL, x, x_label, y, y_label)
    }

    pub fn of_size(size: (f64, f64), x: Scale, x_label: &str, y: Scale, y_label: &str) -> Self {
        let (right, bottom) = (size.0 - 16.0, size.1 - 44.0);
        let ticks = |scale: Scale, start: f64, end: f64| {
            let tick = |(share, label): (f64, String)| Tick {
                at: format!("{:.1}", start + share * (end - start)),
                label,
            };
            scale.ticks().into_iter().map(tick).collect()
        };
        Self {
            scales: (x, y),
            frame: [LEFT, TOP, right, bottom, size.0, size.1],
            x_label: x_label.to_owned(),
            y_label: y_label.to_owned(),
            x_ticks: ticks(x, LEFT, right),
            y_ticks: ticks(y, bottom, TOP),
            layers: Vec::new(),
        }
    }

    pub fn shows(&self, y: f64) -> bool {
        (0.0..=1.0).contains(&self.scales.1.share(y))
    }

    /// Adds a layer of lines or dots. All strokes make one path, which keeps thousands of them
    /// quick to draw. A stroke of one point is a dot, and sits on the plot's edge if it lies
    /// outside; lines are cut off there.
    pub fn draw(
        &mut self,
        class: &'static str,
        strokes: impl IntoIterator<Item = Vec<(f64, f64)>>,
        link: Option<Link>,
    ) {
        let [_, _, right, bottom, ..] = self.frame;
        let mut path = String::new();
        for stroke in strokes {
            let reach = if stroke.len() == 1 { (0.015, 0.985) } else { (-20.0, 20.0) };
            for (index, (x, y)) in stroke.iter().enumerate() {
                let x = LEFT + self.scales.0.share(*x) * (right - LEFT);
                let y = bottom + self.scales.1.share(*y).clamp(reach.0, reach.1) * (TOP - bottom);
                let _ = write!(path, "{}{x:.1} {y:.1}", if index == 0 { 'M' } else { 'L' });
            }
            if stroke.len() == 1 {
                path += "h0";
            }
        }
        if !path.is_empty() {
            self.layers.push(Layer { class, path, link });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale) -> String {
        scale.ticks().into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_numbers() {
        assert_eq!(labels(Scale::linear([0.9697, 0.9979])), "0.97 0.975 0.98 0.985 0.99 0.995");
        assert_eq!(labels(Scale::counting([1.0, 3.0])), "1 2 3");
        assert_eq!(labels(Scale::logarithmic([140.0, 3600.0])), "200 500 1000 2000");
    }
}
