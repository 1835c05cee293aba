//! Bounding the parts of a diagnosis, which go into prompts and may be a candidate's own word.

use crate::record::Launch;
use crate::support::text::one_line;

/// The most launches that are listed. Two of them may each stand for many.
const MOST_LAUNCHES: usize = 12;
const NAME_WIDTH: usize = 100;
pub const MOST_SENTENCES: usize = 6;
/// The bytes of all sentences together.
const LONGEST_REPORT: usize = 900;

/// The longest launches, and the sums of the rest for the candidate and for PyTorch.
pub fn listed(mut launches: Vec<Launch>) -> Vec<Launch> {
    let longest_first = |one: &Launch, other: &Launch| other.time.total_cmp(&one.time);
    launches.retain(|launch| (0.0..1e12).contains(&launch.time));
    launches.sort_by(longest_first);
    if launches.len() > MOST_LAUNCHES {
        let rest = launches.split_off(MOST_LAUNCHES - 2);
        for (is_own, whose) in [(true, "its own"), (false, "PyTorch's")] {
            let same = Vec::from_iter(rest.iter().filter(|launch| launch.is_own == is_own));
            let name = match same[..] {
                [] => continue,
                [only] => only.name.clone(),
                _ => format!("{} more of {whose}", same.len()),
            };
            launches.push(Launch { name, time: same.iter().map(|own| own.time).sum(), is_own });
        }
        launches.sort_by(longest_first);
    }
    for launch in &mut launches {
        launch.name = one_line(&launch.name, NAME_WIDTH);
        launch.time = (launch.time * 100.0).round() / 100.0;
    }
    launches
}

/// The first sentences that fit, each on one line.
pub fn fitting(sentences: impl IntoIterator<Item = String>) -> Vec<String> {
    let lines = sentences.into_iter().map(|sentence| one_line(&sentence, usize::MAX));
    let short = lines.filter(|line| (1..=LONGEST_REPORT).contains(&line.len()));
    let within = short.scan(0, |bytes, line| {
        *bytes += line.len();
        (*bytes <= LONGEST_REPORT).then_some(line)
    });
    within.take(MOST_SENTENCES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_launches_become_a_short_list_with_the_same_total() {
        let launch = |number: i32| Launch {
            name: format!("kernel\n{number} {}", "x".repeat(500)),
            time: number.into(),
            is_own: number < 3,
        };
        let list = listed((-1..=30).map(launch).collect());
        assert_eq!(list.len(), MOST_LAUNCHES);
        assert_eq!(list.iter().map(|launch| launch.time).sum::<f64>(), 465.0);
        assert_eq!([&list[0].name, &list[11].name], ["18 more of PyTorch's", "3 more of its own"]);
        assert!(list[1].name.starts_with("kernel 30 x"));
        assert_eq!(list[1].name.chars().count(), NAME_WIDTH);
    }

    #[test]
    fn sentences_are_kept_whole_or_left_out() {
        let odd = ["x".repeat(901), String::new(), "It\n\x1b[31mspills.".to_owned()];
        assert_eq!(fitting(odd), ["It spills."]);
        assert_eq!(fitting(vec!["x".repeat(200); 9]).len(), 4);
        assert_eq!(fitting(vec!["x".to_owned(); 9]).len(), MOST_SENTENCES);
    }
}
