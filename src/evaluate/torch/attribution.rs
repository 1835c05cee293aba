//! Whose work a PyTorch candidate's time is.

use super::messages::Checked;
use crate::policy::timing::Timing;
use crate::record::Launch;

/// The share of the time below which a candidate's kernel may be a token.
const LEAST_SHARE: f64 = 0.1;
/// About how many times its own time a fused kernel can save, by the passes that it replaces.
const MOST_SAVED: f64 = 10.0;

/// The share of the time in the candidate's own kernels, where it is known.
pub fn own_share(checked: &Checked, launches: &[Launch]) -> Option<f64> {
    let total: f64 = launches.iter().map(|launch| launch.time).sum();
    let theirs: f64 =
        launches.iter().filter(|launch| !launch.is_own).map(|launch| launch.time).sum();
    match checked {
        Checked { has_kernel: false, .. } => Some(0.0),
        Checked { uses_framework: false, .. } => Some(1.0),
        _ => (total > 0.0).then(|| (1.0 - theirs / total).clamp(0.0, 1.0)),
    }
}

/// Whether PyTorch does nearly all the work, and no gain is owed to the candidate's own kernel.
pub fn is_framework_only(own_share: Option<f64>, timing: &Timing) -> bool {
    let earns_its_gain = |share: f64| {
        let interval = timing.speedup_interval(None);
        interval.is_some_and(|[low, _]| 1.0 < low && low <= 1.0 + MOST_SAVED * share)
    };
    own_share.is_some_and(|share| share < LEAST_SHARE && !earns_its_gain(share))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_kernel_counts_only_with_a_gain_that_it_can_explain() {
        let is_marked = |share, speedup: f64| {
            let (base_time, uncertainty) = (Some(100.0 * speedup), Some(0.02));
            let timing = Timing { gen_time: 100.0, base_time, uncertainty, ..Timing::default() };
            is_framework_only(Some(share), &timing)
        };
        assert!(is_marked(0.0, 1.1) && is_marked(0.03, 1.0) && is_marked(0.03, 2.0));
        assert!(!is_marked(0.03, 1.1) && !is_marked(0.2, 0.5));
    }
}
