//! A candidate as one file that compiles with none of its task's files.

use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::buffers::Role;
use super::extent::definitions;
use super::flags::{Flags, is_for_linker};
use super::includes::Inliner;
use super::language::Language;
use super::plain_build;
use super::spec::{CTask, Case};
use crate::evaluate::{Task, TaskKind};
use crate::support::text::shell_word;

/// A candidate's code with its sizes and the task's headers in it. `readable` is what its compiler
/// was given beside the usual headers, and `passes_serially` judges a file without OpenMP.
pub fn standalone(
    task: &Task,
    readable: &[PathBuf],
    code: &str,
    extension: &str,
    passes_serially: impl FnOnce(&str) -> bool,
) -> Result<String> {
    let TaskKind::C(spec) = &task.kind else { bail!("{} is no C task", task.name) };
    let language = Language::of_extension(extension).unwrap_or(spec.language);
    let (flags, forced) = spec.flags.split_off_headers(&task.folder);
    let included = String::from_iter(forced.iter().map(|name| format!("#include \"{name}\"\n")));
    let searched = flags.include_folders(&task.folder);
    let code = Inliner::new(&task.folder, searched, readable).inline(&(included + code))?;
    let [before, after] = plain_build::target(&code, language, &flags)?;
    let head = describe_use(spec, &flags, language, &format!("{}_best.{extension}", task.name))
        + &define_sizes(&spec.cases)
        + &define_macros(&flags);
    let file = |openmp: &str| format!("{head}{openmp}{before}{}\n{after}", code.trim_end());
    let serial = file(&plain_build::without_openmp(&code));
    let has_threads = plain_build::uses_openmp(&code)
        && flags.for_user(language).iter().any(|flag| flag == "-fopenmp");
    let needs_threads = has_threads && !passes_serially(&serial);
    Ok(if needs_threads { file(plain_build::NEEDS_OPENMP) } else { serial })
}

/// The comment that says how to build the file, and what its caller must keep to.
fn describe_use(spec: &CTask, flags: &Flags, language: Language, file: &str) -> String {
    let flags = flags.for_user(language);
    let list = |is_wanted: fn(&str) -> bool| {
        Vec::from_iter(flags.iter().filter(|flag| is_wanted(flag)).map(|flag| quote(flag)))
            .join(" ")
    };
    let compiling = list(|flag| !is_for_linker(flag));
    let linking = list(|flag| is_for_linker(flag) || flag == "-fopenmp");
    let mut lines = vec![
        "To build it as it was timed:".to_owned(),
        format!("  {} {compiling} -c {}", language.compiler(), quote(file)),
        format!(
            "Link with {linking}. Each buffer must be aligned to 4096 bytes, and overlap no other."
        ),
    ];
    lines.extend(spec.names_of(Role::Constant).map(|names| {
        format!("It may keep what its first call saw in {names}, so those values must never change in a process.")
    }));
    String::from_iter(
        lines.iter().map(|line| format!("// {}\n", line.replace(char::is_control, " "))),
    ) + "\n"
}

/// A word for a shell, in which a flag such as `-march=native` needs no quotes.
fn quote(flag: &str) -> Cow<'_, str> {
    let is_plain = flag.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+,./".contains(c));
    if is_plain { flag.into() } else { shell_word(flag) }
}

/// Defines the sizes as those of the first case that agrees with the ones already defined.
fn define_sizes(cases: &[Case]) -> String {
    if cases[0].sizes.is_empty() {
        return String::new();
    }
    let (mut text, mut choices) = (String::new(), Vec::new());
    for case in cases {
        let each = |word: fn(&String, &u64) -> String| {
            Vec::from_iter(case.sizes.iter().map(|(name, size)| word(name, size)))
        };
        let agrees = each(|name, size| format!("(!defined({name}) || ({name}) == {size})"));
        text +=
            &format!("#{} {}\n", if text.is_empty() { "if" } else { "elif" }, agrees.join(" && "));
        text += &each(|name, size| format!("#undef {name}\n#define {name} {size}\n")).concat();
        choices.push(Vec::from_iter(definitions(&case.sizes)).join(" "));
    }
    let comment = match cases.len() {
        1 => "The sizes that it was verified for.",
        _ => "The cases that it was verified for. -D chooses one, and the first is the default.",
    };
    let choices = choices.join(", or ");
    format!(
        "// {comment}\n{text}#else\n#error \"this kernel was verified only for {choices}\"\n#endif\n\n"
    )
}

/// Defines the macros that the task's flags do.
fn define_macros(flags: &Flags) -> String {
    let define = |(head, value): (&str, &str)| {
        let name = head.split('(').next().unwrap_or(head);
        format!("#ifndef {name}\n#define {head} {value}\n#endif\n\n")
    };
    flags.macros().map(define).collect()
}
