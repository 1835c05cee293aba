//! The lines and links that would lead a checkout's trainer back to the user's folder.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;

use super::worktree::DeviceCheckout;
use crate::night::checkout::Code;
use crate::night::checkout::file_kind::{FileKind, is_data_folder, is_document, is_shell_script};
use crate::night::checkout::mention::{Access, CodeLine};
use crate::os::files::{LARGEST_SETTINGS, decode_lossy, read_at_most};
use crate::support::error::problem;
use crate::support::text::{compile, one_line};

/// A command that installs the project, and so points a shared environment at one checkout.
static INSTALLS: LazyLock<Regex> = LazyLock::new(|| {
    let installs = r"uv sync|poetry install|setup\.py (develop|install)|pip3? install( -\S+)* \.";
    compile(&format!(r"(^|[;&|(]|\bthen\b)\s*(\S*python\S* (-m )?|uv |\S+/)?({installs})"))
});

/// Fails if the code that the command runs reaches the user's code, or one output for all checkouts.
pub fn check(own: &DeviceCheckout, command: &str) -> Result<()> {
    let code = Code { checkout: &own.checkout, command };
    let (root, users_code) = (own.checkout.root(), own.users_code());
    let holds_code = |path: &Path| users_code.iter().any(|file| Path::new(file).starts_with(path));
    let in_command = installation("the command", command);
    let mut faults = Vec::new();

    let tracked = own.checkout.repository.git.paths(&["ls-files", "-z"])?;
    let (links, mut files): (Vec<_>, Vec<_>) =
        tracked.into_iter().partition(|path| root.join(path).is_symlink());
    for link in links {
        let target = root.join(&link).canonicalize().unwrap_or_default();
        if target.strip_prefix(own.user.root()).is_ok_and(holds_code) {
            bail!(problem(
                format!(
                    "the link {link} leads to the code in your folder, so a checkout would not run its own"
                ),
                "make it a relative link, and commit that",
            ));
        }
    }
    files.retain(|path| users_code.contains(path));
    files.extend(own.copies().into_iter().filter(|path| {
        FileKind::of(path) != FileKind::Output && !is_document(path) && !own.is_written(path)
    }));
    for file in own.checkout.without_own(files) {
        let Ok(bytes) = read_at_most(&root.join(&file), LARGEST_SETTINGS) else { continue };
        let (text, _) = decode_lossy(&bytes);
        // A compiled file names its sources, and does not read them.
        if text.contains('\0') {
            continue;
        }
        for (index, text) in text.lines().enumerate() {
            let line = CodeLine { file: file.clone(), text: text.to_owned() };
            let (text, place) = (line.without_comment(), || format!("{file}, line {}", index + 1));
            let mut fault = is_shell_script(&file).then(|| installation(&place(), text)).flatten();
            for path in own.redirect.mentions(text).into_iter().map(|mention| mention.path) {
                let harm = if holds_code(Path::new(path)) {
                    "a checkout would run the code in your folder, and not its own"
                } else if !is_data_folder(path)
                    && own.is_written(path)
                    && Access::of(path, [&line].into_iter()) != Access::OnlyWritten
                {
                    "all checkouts would write and read the same output"
                } else {
                    continue;
                };
                fault = Some(problem(
                    format!(
                        "{} has the absolute path of your folder, so {harm}: {}",
                        place(),
                        one_line(text, 160)
                    ),
                    "make that path relative; only paths to data may be absolute",
                ));
            }
            faults.extend(fault.map(|fault| (file.clone(), fault)));
        }
    }
    // A script that nothing starts, such as one for sbatch, does no harm.
    let used = code.named("HEAD", faults.iter().map(|(file, _)| file.clone()).collect())?;
    let in_use = faults.into_iter().find(|(file, _)| used.contains(file)).map(|(_, fault)| fault);
    in_command.or(in_use).map_or(Ok(()), Err)
}

fn installation(place: &str, line: &str) -> Option<anyhow::Error> {
    INSTALLS.is_match(line).then(|| {
        problem(
            format!(
                "{place} installs the project into an environment that all checkouts share: {}",
                one_line(line, 160)
            ),
            "install it once yourself, and take that step out of the trainer",
        )
    })
}
