//! Coding agents as commands: a prompt goes in on stdin, and files change or a reply comes out.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::os::files::{read_text, replace_file};
use crate::os::folders::user_lock_folder;
use crate::os::process::{self, keeper};
use crate::support::cancel::Cancel;

/// What an agent is asked for, and so what it may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Read and edit the working folder's files.
    Edit,
    /// Only reply.
    Answer,
}

struct Preset {
    program: &'static str,
    common: &'static str,
    edit: &'static [&'static str],
    answer: &'static [&'static str],
}

/// The coding agents that duse knows by name. Each gets nothing beyond its role that its program
/// can switch off. Codex reads files through its shell, which therefore stays for editing, inside
/// its own sandbox. Each prints JSON, which holds its count of tokens.
const PRESETS: [Preset; 4] = [
    Preset {
        program: "claude",
        common: "--print --output-format json --no-session-persistence --strict-mcp-config",
        edit: &["--permission-mode", "acceptEdits", "--tools", "Read,Edit,Write,Glob,Grep"],
        answer: &["--tools", ""],
    },
    Preset {
        program: "codex",
        common: "exec --json --ephemeral --color never --ignore-rules -c web_search=\"disabled\" \
                 -c features.apps=false -c features.plugins=false -c features.multi_agent=false \
                 -c features.image_generation=false",
        edit: &[
            "--sandbox",
            "workspace-write",
            "-c",
            "sandbox_workspace_write.network_access=false",
            "-",
        ],
        answer: &[
            "--skip-git-repo-check",
            "--sandbox",
            "read-only",
            "-c",
            "features.shell_tool=false",
            "-",
        ],
    },
    Preset {
        program: "gemini",
        common: "--output-format json --skip-trust --extensions none",
        edit: &["--approval-mode", "auto_edit"],
        answer: &["--approval-mode", "default"],
    },
    Preset {
        program: "opencode",
        common: "run --format json --agent duse",
        edit: &[],
        answer: &[],
    },
];

/// Gemini CLI's policy for each role. Gemini CLI's modes alone would allow the web.
const GEMINI_POLICIES: [(&str, &str); 2] = [
    ("gemini-edit.toml", include_str!("gemini-edit.toml")),
    ("gemini-answer.toml", include_str!("gemini-answer.toml")),
];
const OPENCODE_CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

pub fn is_preset(agent: &str) -> bool {
    PRESETS.iter().any(|preset| preset.program == agent)
}

/// The command that runs an agent, which is a preset's name or a shell command.
pub fn command(
    agent: &str,
    role: Role,
    prompt: &Path,
    folder: &Path,
    cancel: &Cancel,
) -> Result<Command> {
    let mut command = match PRESETS.iter().find(|preset| preset.program == agent) {
        Some(preset) => {
            let mut command = keeper::command(preset.program, Some(prompt));
            command.args(preset.common.split(' ')).args(if role == Role::Edit {
                preset.edit
            } else {
                preset.answer
            });
            command
        }
        None => keeper::shell(agent, Some(prompt)),
    };
    match agent {
        "gemini" => restrict_gemini(&mut command, role, prompt)?,
        "opencode" => restrict_opencode(&mut command, role, cancel)?,
        _ => {}
    }
    // opencode goes by PWD, and not by the real working folder.
    command.current_dir(folder).env("PWD", folder);
    Ok(command)
}

fn restrict_gemini(command: &mut Command, role: Role, prompt: &Path) -> Result<()> {
    // Not beside the prompt, because Gemini CLI splits a path at its commas.
    let (name, text) = GEMINI_POLICIES[role as usize];
    let policy = user_lock_folder()?.join(name);
    replace_file(&policy, text.as_bytes())?;
    command.arg("--policy").arg(policy);
    // The flag takes the place of the user's own policies.
    let home = std::env::var_os("GEMINI_CLI_HOME").map(Into::into).or_else(std::env::home_dir);
    if let Some(own) = home.map(|home| home.join(".gemini/policies")).filter(|own| own.is_dir()) {
        command.arg("--policy").arg(own);
    }
    if role == Role::Edit {
        // It would attach a file in place of the `@1` in `acc@1`.
        replace_file(prompt, read_text(prompt)?.replace('@', "\\@").as_bytes())?;
    }
    Ok(())
}

/// From version 2, opencode joins a shared server, which never sees this environment, unless it is
/// told not to. Earlier versions refuse that flag. Each turn asks, since opencode updates itself.
fn restrict_opencode(command: &mut Command, role: Role, cancel: &Cancel) -> Result<()> {
    let mut asking = keeper::command("opencode", None);
    asking.arg("--version");
    if !is_before_version_2(process::run(asking, VERSION_TIMEOUT.into(), cancel)?.last_line()) {
        command.arg("--standalone");
    }
    command.env(OPENCODE_CONFIG, opencode_config(role)?);
    Ok(())
}

/// Whether a line names an earlier release. The previews of version 2 are numbered 0.0.0.
fn is_before_version_2(line: &str) -> bool {
    let number = line.trim_start_matches(|c: char| !c.is_ascii_digit());
    number.starts_with("1.") || number.starts_with("0.") && !number.starts_with("0.0.")
}

/// opencode's configuration for a role. The last matching rule wins, and an agent's rules come
/// after all of the user's.
fn opencode_config(role: Role) -> Result<String> {
    let permission = match role {
        Role::Answer => json!({"*": "deny"}),
        Role::Edit => json!({
                "*": "deny", "read": {"*": "allow", "*.env": "deny", "*.env.*": "deny"},
                "edit": "allow", "glob": "allow", "grep": "allow", "external_directory": "deny",
        }),
    };
    let own = std::env::var(OPENCODE_CONFIG).ok().filter(|text| !text.is_empty());
    let mut config: Map<String, Value> = serde_json::from_str(own.as_deref().unwrap_or("{}"))
        .with_context(|| format!("{OPENCODE_CONFIG} is not a JSON object"))?;
    config.insert("agent".into(), json!({"duse": {"mode": "primary", "permission": permission}}));
    Ok(serde_json::to_string(&config)?)
}
