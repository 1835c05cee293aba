//! Which other records to show beside a parent: the best of each tier.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Good,
    Medium,
    Poor,
}

impl Tier {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Medium => "medium",
            Self::Poor => "poor",
        }
    }
}

/// Positions among `available` records that are sorted best first, the parent left out.
pub fn sample(available: usize, wanted: usize) -> Vec<(usize, Tier)> {
    let medium = (available * 3 / 10).max(1);
    let poor = medium + (available * 4 / 10).max(1);
    let tier = |position| match position {
        _ if position < medium => Tier::Good,
        _ if position < poor => Tier::Medium,
        _ => Tier::Poor,
    };
    let leaders = [0, medium, poor];
    let next_best = (0..available).filter(|position| !leaders.contains(position));
    let order = leaders.into_iter().filter(|&position| position < available).chain(next_best);
    order.take(wanted).map(|position| (position, tier(position))).collect()
}

#[cfg(test)]
mod tests {
    use super::Tier::*;
    use super::*;

    #[test]
    fn each_tier_gives_its_best() {
        assert_eq!(sample(10, 3), [(0, Good), (3, Medium), (7, Poor)]);
        assert_eq!(sample(3, 3), [(0, Good), (1, Medium), (2, Poor)]);
    }

    #[test]
    fn fewer_drops_from_the_end_and_more_adds_the_next_best() {
        assert_eq!(sample(10, 2), [(0, Good), (3, Medium)]);
        assert_eq!(sample(10, 5)[3..], [(1, Good), (2, Good)]);
        assert_eq!(sample(2, 3), [(0, Good), (1, Medium)]);
        assert_eq!(sample(0, 3), []);
    }
}
