//! The files that an agent is to read as the user has them now, committed or not.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::memory::{PRIVATE, REPORT_FILE};
use crate::night::checkout::Checkout;
use crate::night::checkout::file_kind::is_document;
use crate::os::files::read_at_most;
use crate::os::secrets::may_be_secret;

/// Where coding agents find a project's instructions and settings.
const INSTRUCTIONS: &str = "AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md GEMINI.md \
    CONVENTIONS.md opencode.json opencode.jsonc .agents .claude .codex .gemini .opencode .cursor \
    .cursorrules .mcp.json .aider.conf.yml .geminiignore .ignore";
const LARGEST_FILE: u64 = 1 << 20;
const MOST_FILES: usize = 2000;
const MOST_BYTES: usize = 32 << 20;

/// The content of each by its path. The instructions come first, should the limits be reached.
pub fn read(checkout: &Checkout, except: &[&String]) -> Result<BTreeMap<String, Vec<u8>>> {
    let (mut files, mut room) = (BTreeMap::new(), MOST_BYTES);
    for path in paths(checkout)?.into_iter().filter(|path| !except.contains(&path)) {
        let file = checkout.root().join(&path);
        if files.len() == MOST_FILES || files.contains_key(&path) || !file.is_file() {
            continue;
        }
        if let Ok(content) = read_at_most(&file, LARGEST_FILE.min(room as u64)) {
            room -= content.len();
            files.insert(path, content);
        }
    }
    Ok(files)
}

/// duse's own files, the instructions, and then the changed notes, the untracked files and the
/// submodules' files that are not named like secrets.
fn paths(checkout: &Checkout) -> Result<Vec<String>> {
    let (repository, prefix) = (&checkout.repository, checkout.prefix());
    let mut paths = checkout.own_paths.clone();
    paths.retain(|path| !path.ends_with(PRIVATE) && !path.ends_with(REPORT_FILE));

    let places = prefix.ancestors().flat_map(|folder| {
        INSTRUCTIONS.split_whitespace().map(|name| folder.join(name).display().to_string())
    });
    let places = Vec::from_iter(places);
    let listing =
        ["--literal-pathspecs", "ls-files", "-z", "--others", "--exclude=node_modules", "--"];
    let arguments = listing.into_iter().chain(places.iter().map(String::as_str));
    paths.extend(repository.git.paths(&Vec::from_iter(arguments))?);

    let committed = repository.files_of("HEAD")?;
    // Unlike a snapshot, this is not upset by an edit that is being placed or undone meanwhile.
    let status = repository.git.paths(&["status", "--porcelain", "-z", "-uno", "--no-renames"])?;
    let changed = status.iter().filter_map(|line| Some(line.get(3..)?.to_owned()));
    let mut others = checkout.editable(changed.collect());
    others.retain(|path| is_document(path));
    let mut untracked = repository.untracked()?;
    untracked.sort_by_key(|path| path.matches('/').count());
    others.extend(untracked);
    let in_submodules = repository.git.paths(&["ls-files", "-z", "--recurse-submodules"])?;
    others.extend(in_submodules.into_iter().filter(|path| !committed.contains_key(path)));
    paths.extend(others.into_iter().filter(|path| !may_be_secret(path)));
    Ok(paths)
}
