//! Moving an edit onto other code.

use anyhow::Result;
use similar::{MergeResolution, TextMerge};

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

/// A three-way merge. Unlike git's, it joins changes to neighbouring lines, which is how a trainer
/// has its constants.
fn merge_lines(base: &str, other: &str, edited: &str, on_conflict: OnConflict) -> Option<String> {
    let [base_lines, other_lines, edited_lines] = [base, other, edited]
        .map(|text| Vec::from_iter(similar::DiffableStr::tokenize_lines(text)));
    let mut merged = Vec::new();
    for region in TextMerge::from_lines(base, other, edited).regions() {
        let (base, other, edited) = (
            &base_lines[region.base_range()],
            &other_lines[region.ours_range()],
            &edited_lines[region.theirs_range()],
        );
        match region.resolution() {
            MergeResolution::Theirs => merged.extend(edited),
            MergeResolution::Conflict
                if base.len() == other.len() && base.len() == edited.len() =>
            {
                for ((base, other), edited) in base.iter().zip(other).zip(edited) {
                    let is_clear = base == edited || base == other || other == edited;
                    if !is_clear && on_conflict == OnConflict::Fail {
                        return None;
                    }
                    merged.push(if base == edited { *other } else { *edited });
                }
            }
            MergeResolution::Conflict => return None,
            _ => merged.extend(other),
        }
    }
    Some(merged.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_lines_merge_and_the_same_line_conflicts() {
        let merge = |other, edited, rule| merge_lines("a\nb\nc\n", other, edited, rule);
        assert_eq!(merge("A\nb\nc\n", "a\nB\nc\n", OnConflict::Fail).unwrap(), "A\nB\nc\n");
        assert_eq!(merge("x\na\nb\nc\n", "a\nb\n", OnConflict::Fail).unwrap(), "x\na\nb\n");
        assert_eq!(merge("A\nB\nc\n", "a\n2\nc\n", OnConflict::Fail), None);
        assert_eq!(merge("A\nB\nc\n", "a\n2\nc\n", OnConflict::TakeEdit).unwrap(), "A\n2\nc\n");
        assert_eq!(merge("a\nb\nc\nd\n", "a\nb\nc\ne\n", OnConflict::TakeEdit), None);
    }
}
