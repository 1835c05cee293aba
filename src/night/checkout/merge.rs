//! Moving an edit onto other code.

use std::ops::Range;

use anyhow::Result;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::{Edit, Repository};

/// What becomes of lines that both the edit and the other code have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    TakeEdit,
}

/// The same change as an edit of the commit `onto`, or else the files that conflict. What `onto`
/// has already is no part of it.
pub fn rebase(
    repository: &Repository,
    edit: &Edit,
    onto: &str,
    on_conflict: OnConflict,
) -> Result<Result<Edit, Vec<String>>> {
    let untouched = edit.paths_alike(repository, &edit.base, onto)?;
    let mut tree = repository.overlay(onto, &edit.tree, &untouched)?;
    let mut conflicts = Vec::new();
    if untouched.len() < edit.paths.len() {
        let done = edit.paths_alike(repository, &edit.tree, onto)?;
        for path in edit.paths.iter().filter(|own| !untouched.contains(own) && !done.contains(own))
        {
            let text = |tree: &str| String::from_utf8(repository.content(tree, path).ok()?).ok();
            let merged =
                || merge_lines(&text(&edit.base)?, &text(onto)?, &text(&edit.tree)?, on_conflict);
            match merged() {
                Some(merged) => {
                    tree = repository.rewritten(&tree, path, |_| merged.into_bytes())?
                }
                None => conflicts.push(path.clone()),
            }
        }
    }
    if !conflicts.is_empty() {
        return Ok(Err(conflicts));
    }
    Ok(Ok(Edit { paths: repository.changed(onto, &tree)?, base: onto.to_owned(), tree }))
}

/// A range of the base's lines, and what takes its place.
type Hunk<'a> = (Range<usize>, &'a [&'a str]);

/// What turns the base into another text. Lines that are replaced one for one are a hunk each.
fn hunks<'a>(base: &[&str], changed: &'a [&'a str]) -> Vec<Hunk<'a>> {
    let mut hunks = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, base, changed) {
        match operation.as_tag_tuple() {
            (DiffTag::Equal, ..) => {}
            (_, old, new) if old.len() == new.len() => {
                hunks.extend(old.zip(new).map(|(old, new)| (old..old + 1, &changed[new..=new])));
            }
            (_, old, new) => hunks.push((old, &changed[new])),
        }
    }
    hunks
}

/// A three-way merge. Unlike git's, it joins changes to neighbouring lines, which is how a trainer
/// has its constants.
fn merge_lines(base: &str, other: &str, edited: &str, on_conflict: OnConflict) -> Option<String> {
    let [base, other, edited] =
        [base, other, edited].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let edits = hunks(&base, &edited);
    let mut all = edits.clone();
    for (place, lines) in hunks(&base, &other) {
        let overlaps =
            |(own, _): &&Hunk<'_>| *own == place || own.start < place.end && place.start < own.end;
        let may_yield = on_conflict == OnConflict::TakeEdit && !place.is_empty();
        match edits.iter().find(overlaps) {
            None => all.push((place, lines)),
            Some((own, own_lines)) if *own == place && (*own_lines == lines || may_yield) => {}
            Some(_) => return None,
        }
    }
    all.sort_by_key(|(place, _)| (place.start, place.end));
    let (mut merged, mut next) = (Vec::new(), 0);
    for (place, lines) in all {
        merged.extend([&base[next..place.start], lines].concat());
        next = place.end;
    }
    merged.extend(&base[next..]);
    // Only the last line may lack its ending, or two lines would become one.
    merged.iter().rev().skip(1).all(|line| line.ends_with('\n')).then(|| merged.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_lines_merge_and_the_same_line_conflicts() {
        let merge = |other, edited, rule| merge_lines("a\nb\nc\n", other, edited, rule);
        assert_eq!(merge("A\nb\nc\n", "a\nB\nc\n", OnConflict::Fail).unwrap(), "A\nB\nc\n");
        assert_eq!(merge("x\na\nb\nc\n", "a\nb\n", OnConflict::Fail).unwrap(), "x\na\nb\n");
        assert_eq!(merge("a\nx\nb\nc\n", "a\nB\nc\n", OnConflict::Fail).unwrap(), "a\nx\nB\nc\n");
        assert_eq!(merge("a\nb\nc\nd\n", "a\nb\nC", OnConflict::Fail), None);
        assert_eq!(merge("c\n", "a\nx\nb\nc\n", OnConflict::Fail), None);
        assert_eq!(merge("A\nB\nc\n", "a\n2\nc\n", OnConflict::Fail), None);
        assert_eq!(merge("A\nB\nc\n", "a\n2\nc\n", OnConflict::TakeEdit).unwrap(), "A\n2\nc\n");
        assert_eq!(merge("a\nb\nc\nd\n", "a\nb\nc\ne\n", OnConflict::TakeEdit), None);
    }
}
