use crate::common::Folder;

fn with_metric(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write("duse.toml", format!("metric = \"{name}\" # mine\n"));
    folder
}

#[test]
fn a_known_name_needs_no_flag_and_any_other_is_asked_about() {
    let folder = Folder::new();
    folder.git("init -q");
    folder.run("init --command true --metric widgets").exits(2).says("--lower-is-better");
    assert_eq!(folder.sh("ls -A").stdout, ".git\n");
    folder.ok("init --command true --metric tokens_per_sec").says("(higher is better)");
    folder.write("duse.toml", folder.read("duse.toml").replace("tokens_per_sec", "latency_ms"));
    folder.ok("metric").says("latency_ms (lower is better)");
    folder.ok("init --metric widgets --lower-is-better").says("widgets (lower is better)");
    folder.ok("init --metric widgets").says("widgets (lower is better)");

    let folder = with_metric("widgets");
    folder.run("log -m base --value 100").exits(2).says("--higher-is-better");
    folder.ok("list");
    folder.ok("metric --higher-is-better");
    folder.ok("log -m base --value 100").says("widgets (higher is better)");
    folder.ok("log -d optimizer -m half --value 50").says("discard");
}

/// A memory that minimises a speed.
fn reversed() -> Folder {
    let folder = with_metric("tokens_per_sec");
    folder.ok("metric --lower-is-better");
    folder.ok("log -m base --value 100");
    folder.ok("log -d optimizer -m faster --value 120");
    folder.ok("log -d attention -m slower --value 50").says("`duse metric --higher-is-better`");
    folder
}

#[test]
fn a_stored_memory_keeps_its_direction_whatever_its_name_says() {
    let folder = reversed();
    folder.write("duse.toml", "metric = \"tokens_per_sec\"\n");
    folder.ok("metric").says("(lower is better)");
    folder.sh("rm -rf .duse && duse metric").says("(lower is better)");
}

#[test]
fn one_command_corrects_the_direction_and_keeps_every_record() {
    let folder = reversed();
    folder.write("duse.toml", folder.read("duse.toml").replace("false", "true"));
    folder.run("list").exits(1).says("duse metric");
    folder
        .ok("metric --higher-is-better")
        .says("kept, but worse than their baselines: #3")
        .says("discarded, but better than their baselines: #2");
    let gains = folder.records().iter().map(|own| own["improvement"].as_f64()).collect::<Vec<_>>();
    assert_eq!(gains, [None, Some(20.0), Some(-50.0)]);
    folder.ok("log -d optimizer -m back --value 100").says("keep");
    folder.ok("metric --lower-is-better");
    assert_eq!(
        folder.read("duse.toml"),
        "metric = \"tokens_per_sec\" # mine\nhigher_is_better = false\n"
    );
}

#[test]
fn a_tie_between_rounded_results_says_how_to_print_more() {
    let folder = with_metric("eval_loss");
    folder.write("rounded.log", "{'eval_loss': '1.121'}\n");
    folder.write("exact.log", "{'eval_loss': 1.1210000}\n");
    folder.ok("log -m base --from-log rounded.log");
    folder.ok("log -d optimizer -m same --from-log rounded.log").says("trainer.evaluate()");
    assert!(!folder.ok("log -d optimizer -m same --from-log exact.log").stdout.contains("digits"));
}

#[test]
fn a_baseline_says_what_was_read_and_what_keeps_the_gate_from_acting() {
    let folder = with_metric("val_loss");
    let lines =
        |line: fn(u32) -> String| (1..=10).map(line).collect::<String>() + "val_loss: 1.5\n";
    for (log, said) in [
        (
            lines(|step| format!("step {step}/10 loss 2\n")),
            "10 points of training loss and 1 point of",
        ),
        ("val_loss: 1.5\n".to_owned(), "no loss was read."),
        (
            "Epoch 3/3 ━━ 20/20 0:00:01 • 0:00:00 7it/s train_loss: 0.8\n   val_loss: 1.1\n"
                .to_owned(),
            "TQDMProgressBar",
        ),
        (lines(|step| format!("step {step} loss 2\n")), "says nothing of training time"),
        (lines(|step| format!("step {step} loss 2 elapsed {step}s\n")) + "---\n", "end after 10 s"),
        (lines(|step| format!("step {step} loss 2 elapsed {step}00s\n")), "look too early"),
    ] {
        folder.write("run.log", &log);
        let answer = folder.ok("log -m base --new-baseline --from-log run.log").says(said);
        assert_eq!(answer.stdout.contains("the gate"), !log.starts_with("step 1/10"), "{log}");
    }
}

#[test]
fn a_metrics_file_overrules_the_log() {
    let tell = |lines: &str| format!("printf '%s\\n' {lines} >> \"$DUSE_METRICS\"");
    let folder = Folder::repository();
    folder.configure("limits = { gadgets = 5 }");
    let baseline = r#"'{"step": 4, "total_steps": 10, "loss": 2}' '{"step": 10, "total_steps": 10, "loss": 1}' '{"val_bpb": 0.5, "gadgets": 3}'"#;
    folder.edit(1.0, &tell(baseline));
    folder.git("commit -qam tell");
    folder.ok("try -m baseline").says("keep: val_bpb 0.500000").says("2 points of training loss");
    assert_eq!(folder.records()[0]["gadgets"], 3);
    for (lines, then, said) in [
        (r#"'{"progress": 0.4, "loss": 3}'"#, "sleep 600", "aborted"),
        (r#"'{"step": 1, "loss": NaN}'"#, "sleep 600", "diverged at step 1"),
        (r#"'{"val_bpb": 0.1}' '{"step": 5, "loss": 1}'"#, ":", "training went on after its last"),
        (r#"'{"val_bpb": [0.1]}'"#, ":", "line 1 of $DUSE_METRICS"),
    ] {
        folder.edit(0.2, &format!("{}; {then}", tell(lines)));
        folder.ok("try -d optimizer -m told").says(said);
    }
}

#[test]
fn a_metrics_file_with_only_the_result_leaves_the_curve_to_the_log() {
    let folder = Folder::repository();
    folder.edit(1.0, r#"echo '{"val_bpb": 0.5, "val_loss": 2}' > "$DUSE_METRICS""#);
    folder.git("commit -qam tell");
    folder.ok("try -m baseline").says("val_bpb 0.500000").says("100 points of training loss");
}

#[test]
fn a_baseline_that_holds_its_output_back_is_told_so() {
    let folder = Folder::repository();
    folder.edit(1.0, "sleep 5");
    folder.git("commit -qam buffered");
    folder.ok("try -m baseline").says("the losses only appeared at the run's end");
}

#[test]
fn init_goes_by_the_keeps_of_the_results_file() {
    let folder = Folder::new();
    folder.git("init -q");
    let rows = "a\t10\tkeep\tone\nb\t12\tkeep\ttwo\nc\t7\tdiscard\tthree\nd\t15\tkeep\tfour\n";
    folder.write("results.tsv", format!("commit\tgizmos\tstatus\tdescription\n{rows}"));
    folder
        .ok("init --command true --metric gizmos")
        .says("the metric is gizmos (higher is better)");
}
