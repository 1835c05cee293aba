//! Which of the values that a log gives for the metric is the run's result, if any is.

use super::line::Value;

/// A value of the metric, with where in the log it stood.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub value: Value,
    /// Its line, if the value cannot be read.
    pub line: String,
    /// Whether its line had a step or a time, as that of a periodic evaluation has.
    pub is_periodic: bool,
    /// Whether the trainer has said that training is over, and has not trained since.
    pub is_closing: bool,
    /// Whether it ended one of Keras's epochs. The next heading follows at once, if there is one.
    pub ends_epoch: bool,
    /// Whether its line is of a batch before its epoch's end.
    pub is_mid_epoch: bool,
    /// Whether it is the trainer's last word if no other follows. Hugging Face and Lightning
    /// evaluate no more once they have said that training is over.
    pub stands_at_closing: bool,
    pub is_followed_by_error: bool,
}

/// The metric's values so far.
#[derive(Clone, Debug, Default)]
pub struct Reports {
    /// The last value, unless training has gone on since.
    pub current: Option<Report>,
    /// The last value after which training went on.
    pub outdated: Option<Report>,
    /// Whether the lines since the last step look like a closing summary.
    pub has_summary: bool,
    /// Whether training has gone on after a value on a line with no position.
    prints_bare_values: bool,
    last_periodic: Option<f64>,
}

/// How far the run came, as its progress lines show.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Whether it reached its end, or none where the log gives no way to tell.
    pub is_complete: Option<bool>,
    /// Whether it would have ended before its next progress line.
    pub is_at_last_line: bool,
}

impl Reports {
    pub fn note(&mut self, report: Report) {
        let is_surer = |earlier: &Report| {
            let Value { is_doubtful, is_labelled, .. } = earlier.value;
            (report.value.is_doubtful && !is_doubtful && !is_labelled && !earlier.is_periodic)
                || (report.value.is_stand_in && !earlier.value.is_stand_in)
        };
        if self.current.as_ref().is_some_and(is_surer) {
            return;
        }
        if report.is_periodic {
            self.last_periodic = report.value.number;
        }
        self.current = Some(report);
    }

    /// Training went on, so whatever was reported before was not the end.
    pub fn outdate(&mut self) {
        if let Some(report) = self.current.take() {
            self.prints_bare_values |= !report.is_periodic && !report.is_closing;
            self.outdated = Some(report);
        }
        self.has_summary = false;
    }

    /// The trainer has said that training is over.
    pub fn close(&mut self) {
        let standing = || self.outdated.clone().filter(|report| report.stands_at_closing);
        let last = self.current.take().or_else(standing);
        self.current = last.map(|report| Report { is_closing: true, ..report });
    }

    /// The current value, if it is the result of a run that ended by itself.
    pub fn result(&self, extent: Extent) -> Option<&Report> {
        self.current.as_ref().filter(|report| match extent.is_complete {
            Some(true) => true,
            _ if report.is_followed_by_error => false,
            None => true,
            Some(false) => {
                report.is_closing || report.ends_epoch || self.is_final_evaluation(report, extent)
            }
        })
    }

    /// Whether a value is printed in a way that only the run's end explains.
    fn is_final_evaluation(&self, report: &Report, extent: Extent) -> bool {
        let differs_from_periodic = self.outdated.is_some()
            && self.last_periodic.is_some_and(|own| Some(own) != report.value.number);
        let is_new_form =
            !self.prints_bare_values && (differs_from_periodic || extent.is_at_last_line);
        !report.is_periodic && (self.has_summary || is_new_form)
    }
}
