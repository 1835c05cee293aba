//! Coding agents as commands: a prompt goes in on stdin, and files change.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::keeper;
use crate::text::shown;

/// Gemini CLI's `auto_edit` mode would also allow the web.
const GEMINI_POLICY: &str = include_str!("gemini-policy.toml");
/// In opencode the last matching rule wins.
const OPENCODE_PERMISSION: &str = r#"{"*":"deny","read":"allow","edit":"allow","glob":"allow","grep":"allow","external_directory":"deny"}"#;

/// Each preset may read and edit the working folder's files, and gets nothing more that its program
/// can switch off. Codex reads files through its shell, which stays, inside its own sandbox.
const PRESETS: [(&str, &[&str]); 4] = [
    (
        "claude",
        &[
            "--print",
            "--no-session-persistence",
            "--permission-mode",
            "acceptEdits",
            "--tools",
            "Read,Edit,Write,Glob,Grep",
            "--strict-mcp-config",
        ],
    ),
    (
        "codex",
        &[
            "exec",
            "--ephemeral",
            "--color",
            "never",
            "--sandbox",
            "workspace-write",
            "-c",
            "web_search=\"disabled\"",
            "-c",
            "sandbox_workspace_write.network_access=false",
            "-",
        ],
    ),
    (
        "gemini",
        &["--skip-trust", "--approval-mode", "auto_edit", "--extensions", "none", "--policy"],
    ),
    ("opencode", &["run"]),
];

/// `agent` is a preset's name or a shell command. The prompt's folder takes any other file needed.
pub fn command(agent: &str, prompt: &Path, folder: &Path) -> Result<Command> {
    let mut command = match PRESETS.iter().find(|(name, _)| *name == agent) {
        Some((program, arguments)) => {
            let mut command = keeper::command(program, Some(prompt));
            command.args(*arguments);
            command
        }
        None => keeper::shell(agent, Some(prompt)),
    };
    match agent {
        "gemini" => {
            let policy = prompt.with_file_name("gemini-policy.toml");
            std::fs::write(&policy, GEMINI_POLICY)
                .with_context(|| format!("cannot write {}", shown(&policy)))?;
            command.arg(policy);
        }
        "opencode" => _ = command.env("OPENCODE_PERMISSION", OPENCODE_PERMISSION),
        _ => {}
    }
    // opencode goes by PWD, and not by the real working folder.
    command.current_dir(folder).env("PWD", folder);
    Ok(command)
}
