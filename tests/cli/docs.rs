//! The generated files are current, and the instructions run. `UPDATE=1 cargo test` rewrites them.

use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use duse::record::{Record, RescueEntry};
use regex::Regex;
use serde_json::{Value, json};

use crate::common::{Folder, column};
use crate::night::trainer;
use crate::pytorch;
use crate::server::{Server, completion};

fn project_file(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap_or_default()
}

#[track_caller]
fn assert_current(name: &str, generated: &str) {
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), generated).unwrap();
    }
    assert!(project_file(name) == generated, "{name} is out of date; run `UPDATE=1 cargo test`");
}

fn schemas() -> [(&'static str, Value); 2] {
    [
        ("experiments", schemars::schema_for!(Vec<Record>).to_value()),
        ("rescue_pool", schemars::schema_for!(Vec<RescueEntry>).to_value()),
    ]
}

#[test]
fn the_schemas_are_current() {
    for (name, schema) in schemas() {
        assert_current(&format!("schemas/{name}.schema.json"), &format!("{schema:#}\n"));
    }
}

#[test]
fn the_command_reference_is_current() {
    fn describe(command: &mut clap::Command, path: &str, text: &mut String) {
        let help = command.render_long_help().to_string();
        let help =
            if path == "duse" { &help } else { help.split("\nGlobal options:").next().unwrap() };
        let lines: Vec<&str> = help.lines().map(str::trim_end).collect();
        *text += &format!("\n## {path}\n\n```text\n{}\n```\n", lines.join("\n").trim());
        for subcommand in command
            .get_subcommands_mut()
            .filter(|command| !command.is_hide_set() && command.get_name() != "help")
        {
            describe(subcommand, &format!("{path} {}", subcommand.get_name()), text);
        }
    }
    let mut text = "# Command reference\n\nGenerated from `--help`.\n".to_owned();
    let mut command = duse::commands::Cli::command();
    command.build();
    describe(&mut command, "duse", &mut text);
    assert_current("docs/commands.md", &text);
}

fn shell_blocks(markdown: &str) -> Vec<&str> {
    markdown.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// A script of all the page's shell blocks, which stops at the first failure.
pub fn commands_in(page: &str) -> String {
    format!("set -e\n{}", shell_blocks(&project_file(page)).concat())
}

#[test]
fn the_commands_in_program_md_run_and_their_files_fit_the_schemas() {
    let folder = Folder::repository();
    folder.install("uv", "sh train.sh");
    for block in shell_blocks(&folder.read("program.md")) {
        if block.contains("duse try -d") {
            folder.edit(0.99, "");
        }
        folder.sh(&format!("set -e\n{block}")).exits(0);
    }
    assert_eq!(
        column(&folder.records(), "status"),
        json!(["keep", "discard", "discard", "keep", "discard"])
    );
    for (name, schema) in schemas() {
        let validator = jsonschema::validator_for(&schema).unwrap();
        validator
            .validate(&serde_json::from_str(&folder.read(&format!("{name}.json"))).unwrap())
            .unwrap();
        assert!(!validator.is_valid(&json!([{"id": "one"}])));
    }
}

#[test]
fn the_commands_in_the_steering_guide_run() {
    let folder = Folder::new();
    folder.sh(&commands_in("docs/steering.md")).exits(0).says("banned tonight: architecture");
    assert_eq!(column(folder.json("note").as_array().unwrap(), "id"), json!([2]));
}

#[test]
fn the_commands_in_the_search_guide_run() {
    let folder = Folder::new();
    folder.sh(&commands_in("docs/kernel-search.md")).exits(0);
    assert!(folder.has("out/softmax_best.c"));
}

#[test]
fn the_commands_that_init_gives_a_kernel_agent_run() {
    let folder = Folder::new();
    folder.sh("duse example matmul . && duse init --kernel && cp starter.c candidate.c").exits(0);
    for block in shell_blocks(&folder.read("program.md")) {
        folder.sh(block).exits(0);
    }
    assert_eq!(column(&folder.records(), "status"), json!(["keep"]));
    assert!(folder.has("matmul_best.c"));
}

#[test]
#[ignore = "needs Python"]
fn the_commands_in_the_overnight_guide_train_the_example() {
    let folder = Folder::new();
    folder.sh(&commands_in("docs/overnight.md")).exits(0);
    let records = folder.records_in("lab");
    // Knowing only how often each letter occurs gives about 4.1 bits.
    assert!(records.len() == 2 && records[0]["val_bpb"].as_f64().unwrap() < 4.0, "{records:?}");
}

#[test]
#[ignore = "needs Python"]
fn the_commands_in_the_readme_do_both_jobs() {
    let folder = Folder::new();
    folder.install("cargo", r#"if [ "$1" = run ]; then shift 3; exec duse "$@"; fi"#);
    let script = commands_in("README.md").replace("--hours 0.1", "--max 1");
    folder
        .sh(&script.replace("--example matmul", "--example matmul --max-total-tasks 2"))
        .exits(0)
        .says("2 of 2 correct");
    assert_eq!(column(&folder.records_in("lab"), "repeat_of"), json!([null, 1, 1, null]));
    assert!(folder.has("lab/duse-report.html"));
}

#[test]
#[ignore = "needs PyTorch"]
fn the_commands_in_the_model_and_pytorch_guides_run() {
    let folder = pytorch::task("", "return x.relu()");
    let code = pytorch::module("ModelNew", "", "", "return x.clamp(min=0)");
    folder.write("candidate.py", &code);
    let server =
        Server::start(move |number, _| completion(&format!("```\n{code}# {number}\n```"), "stop"));
    let script = (commands_in("docs/models.md") + &commands_in("docs/pytorch-tasks.md"))
        .replace(
            "task.py --model",
            &format!("task.py --max-total-tasks 1 --base-url {} --model", server.url),
        )
        .replace("tasks 200", "tasks 2")
        .replace(".venv/bin/python", "$DUSE_PYTHON");
    folder.write("guide.sh", script);
    pytorch::duse(&folder, "sh guide.sh").exits(0).says("correct: ");
    let records = folder.records_in("out");
    assert!(records.len() == 2 && records.iter().all(|record| record["gen_time"].is_number()));
}

#[test]
fn the_commands_in_the_tuning_guide_run() {
    let folder = Folder::new();
    // Fewer knobs keep the last round short.
    let fewer = "sed '/PREFETCH\\|CHAINS\\|LANES/s|// tune:.*||' mine/starter.c";
    let script = commands_in("docs/tuning.md").replace("cat mine/starter.c", fewer);
    folder
        .sh(&script)
        .exits(0)
        .says("3 trials by the tuner")
        .says("POLYNOMIAL=1")
        .says("of the limit");
}

#[test]
#[ignore = "needs Triton"]
fn the_commands_in_the_gpu_guide_run() {
    let folder = Folder::new();
    let script = commands_in("docs/gpu.md").replace(".venv/bin/python", "$DUSE_PYTHON");
    // The doctor's clock may fail beside other tests.
    folder.write("guide.sh", script.replace("tasks 10", "tasks 1").replace("set -e", ""));
    pytorch::duse(&folder, "sh guide.sh")
        .exits(0)
        .says("interpreter: accepted")
        .says("1 of 1 correct");
}

#[test]
fn the_commands_in_the_driver_and_installation_guides_run() {
    let folder = Folder::new();
    folder.install("uv", &trainer(1.0, ""));
    folder.sh(&(commands_in("docs/driver.md") + &commands_in("docs/install.md"))).exits(0);
    assert_eq!(column(&folder.records(), "status"), json!(["keep", "discard"]));
    assert_eq!(column(&folder.records_in("out"), "status"), json!(["keep", "crash"]));
    assert!(folder.records_in("out")[0]["speedup"].is_number());
    assert!(folder.has("out/softmax_best.c") && folder.has("../.zfunc/_duse"));
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names
        .filter(|name| name.ends_with(".md"))
        .chain(["README.md", "program.md"].map(Into::into))
        .collect()
}

#[test]
fn every_command_that_the_manual_names_exists_with_its_flags() {
    let mention = Regex::new("`(duse [a-z][^`]*)`").unwrap();
    for page in pages().into_iter().filter(|page| page != "docs/commands.md") {
        for found in mention.captures_iter(&project_file(&page)) {
            let error = duse::commands::Cli::try_parse_from(shlex::split(&found[1]).unwrap()).err();
            let is_unknown = |error: &clap::Error| {
                matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)
            };
            assert!(!error.as_ref().is_some_and(is_unknown), "{page}: {}", &found[1]);
        }
    }
}

#[test]
fn every_link_within_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    for page in pages() {
        for found in link.captures_iter(&project_file(&page)) {
            let own = Path::new(env!("CARGO_MANIFEST_DIR")).join(&page);
            let target = if found[1].is_empty() { own } else { own.with_file_name(&found[1]) };
            let has_heading = |anchor: regex::Match<'_>| {
                let heading = format!("# {}\n", anchor.as_str().replace('-', " "));
                let text = std::fs::read_to_string(&target).unwrap().to_lowercase();
                text.replace(['\'', '.'], "").contains(&heading)
            };
            assert!(
                target.exists() && found.get(2).is_none_or(has_heading),
                "{page}: {}",
                &found[0]
            );
        }
    }
}
