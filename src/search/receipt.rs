//! The head of a winner's file, which says what was measured and what that holds for.

use super::summary::Summary;
use crate::evaluate::Facts;
use crate::record::Record;
use crate::support::numbers::{self, microseconds};
use crate::support::text::one_line;

const WIDTH: usize = 500;

pub struct Receipt<'a> {
    pub summary: &'a Summary,
    pub record: &'a Record,
    pub facts: &'a Facts,
    pub is_pytorch: bool,
}

impl Receipt<'_> {
    pub fn text(&self) -> String {
        self.lines().join("\n")
    }

    /// The empty line at its end stops a backslash from drawing any code into the comment.
    pub fn as_comment(&self) -> String {
        let mark = if self.is_pytorch { "#" } else { "//" };
        let lines =
            self.lines().into_iter().map(|line| format!("{mark} {line}").trim_end().to_owned());
        Vec::from_iter(lines).join("\n") + "\n\n"
    }

    fn lines(&self) -> Vec<String> {
        let Self { summary, record, facts, is_pytorch } = *self;
        let baseline = if is_pytorch { "eager PyTorch" } else { "the reference" };
        let time = |time: Option<f64>| time.map(microseconds).unwrap_or_default();
        // Python would take a name in the first two lines for the file's encoding, if it said so.
        let mut lines = vec![
            format!("Kernel #{}, verified by duse {}.", record.id, env!("CARGO_PKG_VERSION")),
            String::new(),
            format!(
                "It takes {} us, and {baseline} {} us: {} (95% interval {}).",
                time(record.value),
                time(record.kernel.base_time),
                numbers::speedup(record.kernel.speedup),
                numbers::interval(record.speedup_interval()),
            ),
        ];
        let others = [
            ("eager PyTorch with TF32", summary.speedup_over_tf32),
            ("torch.compile", summary.speedup_over_torch_compile),
        ];
        for (name, speedup) in others {
            lines.extend(speedup.zip(record.value).map(|(speedup, own)| {
                format!("Against {name}, at {} us: {speedup:.2}x.", microseconds(own * speedup))
            }));
        }
        let guarded = summary.best_source_speedup;
        lines.extend(guarded.map(|own| format!("With the time of this file's guard: {own:.2}x.")));
        lines.extend((summary.best_source_tested == Some(false)).then(|| UNTESTED.to_owned()));
        if record.kernel.busy == Some(true) {
            lines.push(format!("Warning: {}.", numbers::BUSY));
        }
        lines.extend([String::new(), format!("  task: {}", one_line(&summary.op_name, WIDTH))]);
        let conditions = facts.conditions.iter();
        lines.extend(
            conditions.map(|(name, value)| format!("  {name}: {}", one_line(value, WIDTH))),
        );
        if let Some(cases) = &record.kernel.cases {
            lines.extend([
                String::new(),
                "The times above are geometric means of these cases:".into(),
            ]);
            lines.extend(cases.iter().map(|case| {
                format!(
                    "  {}: {} us against {} us, {}",
                    one_line(&case.inputs, WIDTH),
                    microseconds(case.gen_time),
                    time(case.base_time),
                    numbers::speedup(case.speedup)
                )
            }));
        }
        lines
    }
}

pub const UNTESTED: &str =
    "The search ended before this file itself was tested: `duse run --resume` tests it.";
