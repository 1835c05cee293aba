use super::*;
use crate::memory::settings::Settings;
use crate::record::Status;

const CLEAN: &str = "commit\tval_bpb\tmemory_gb\tstatus\tdescription\n\
    a1\t1.250000\t2.5\tkeep\tbaseline\n\
    b2\t0.000000\t0.0\tcrash\t\"huge\" batch\n\
    c3\t1.125000\t2.5\tkeep\tlower LR, by half\n";

fn empty() -> Memory {
    Memory::empty(Path::new("."), Metric::val_bpb(), Settings::default())
}

fn add(text: &str, memory: &mut Memory) -> Imported {
    Results::parse(text, &ImportOptions::default()).unwrap().add_to(memory).unwrap()
}

fn imported(text: &str) -> Memory {
    let mut memory = empty();
    add(text, &mut memory);
    memory
}

fn with_metric(name: &str) -> ImportOptions {
    ImportOptions { metric: Some(name.to_owned()), ..ImportOptions::default() }
}

/// The metric and the records that a file gives, on one line, or the cause of its refusal. Spaces in
/// `table` stand for tabs, and a semicolon ends a line.
fn reading(table: &str, options: &ImportOptions) -> String {
    read_text(&table.replace("; ", "\n").replace(' ', "\t"), options)
}

fn read_text(text: &str, options: &ImportOptions) -> String {
    let mut memory = empty();
    match Results::parse(text, options).and_then(|results| results.add_to(&mut memory)) {
        Err(cause) => cause.to_string(),
        Ok(report) => {
            let records = memory.records.iter().map(|own| {
                format!("{} {}", own.label(), own.value.map_or("-".into(), |own| own.to_string()))
            });
            let skipped = report.skipped.iter().map(|own| format!("no line {}", own.line));
            let parts = Vec::from_iter(records.chain(skipped));
            format!("{}: {}", memory.metric.describe(), parts.join(", "))
        }
    }
}

#[track_caller]
fn assert_readings(cases: &[(&str, &str)]) {
    for (table, expected) in cases {
        let found = reading(table, &ImportOptions::default());
        assert!(found.contains(expected), "{table}\ngave: {found}");
    }
}

fn outcomes(memory: &Memory) -> Vec<(Status, Option<f64>, Option<f64>)> {
    memory
        .records
        .iter()
        .map(|record| (record.state().status(), record.value, record.improvement))
        .collect()
}

#[test]
fn the_stock_file_gives_verdicts_gains_and_guesses() {
    let memory = imported(CLEAN);
    assert_eq!(
        outcomes(&memory),
        [
            (Status::Keep, Some(1.25), None),
            (Status::Crash, None, None),
            (Status::Keep, Some(1.125), Some(0.125))
        ]
    );
    let last = &memory.records[2];
    assert_eq!(
        (last.dimension.as_deref(), last.import.dimension_guessed),
        (Some("optimizer"), Some(true))
    );
    assert_eq!(
        (last.training.commit.as_deref(), last.number("memory_gb")),
        (Some("c3"), Some(2.5))
    );
}

#[test]
fn every_way_of_saving_it_gives_the_same_records() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let markdown = |text: &str| {
        text.lines().map(|line| format!("| {} |\n", line.replace('\t', " | "))).collect::<String>()
    };
    for text in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\t\t\n\t\t\n"),
        CLEAN.replace('\t', ","),
        CLEAN.replace('\t', "   "),
        CLEAN.replace('\t', "\\t"),
        CLEAN.replace('\t', ";").replace('.', ","),
        CLEAN.replace("\"huge\" batch", "\"\"\"huge\"\" batch\""),
        CLEAN.replace("keep", "Kept").replace("crash", "FAILED"),
        CLEAN.replace("c3\t1.125000\t2.5\tkeep\t", "c3 1.125000 2.5 keep "),
        format!("Results for val_bpb\n\n{}\n{rows}", header.to_uppercase()),
        format!("{}|--|--|--|--|--|\n{}", markdown(header), markdown(rows)),
        rows.to_owned(),
        format!("```tsv\n{CLEAN}```\n"),
        CLEAN.replace("\t2.5", "\t2.5 GB").replace("1.25", "１.２５"),
        format!("{CLEAN}Total\t2.375\t5\n"),
    ] {
        assert_eq!(imported(&text).records, imported(CLEAN).records, "{text}");
    }
}

#[test]
fn a_grown_file_adds_only_its_new_rows_even_identical_ones() {
    let mut memory = imported(CLEAN);
    memory.records[2].delta = "amended".into();
    let report =
        add(&format!("{CLEAN}b2\t0\t0\tcrash\t\"huge\" batch\nd4\t1.0\t2\tkeep\tx\n"), &mut memory);
    assert_eq!((report.imported, report.already_present), (2, 3));
    assert_eq!(memory.records[4].baseline, Some(1.125));
}

#[test]
fn a_line_that_is_no_experiment_is_reported() {
    let text = format!(
        "{CLEAN}the rest of a traceback\nd4\t~1.1\t2\tkeep\tx\ne5\t\t\tTODO\tlater\n{CLEAN}"
    );
    let lines: Vec<usize> =
        add(&text, &mut empty()).skipped.iter().map(|skipped| skipped.line).collect();
    assert_eq!(lines, [5, 6, 7, 8]);
}

#[test]
fn an_open_quote_swallows_no_rows() {
    let text = CLEAN.replace("\"huge\" batch", "\"huge batch").replace("by half", "by 2\"");
    assert_eq!(outcomes(&imported(&text)), outcomes(&imported(CLEAN)));
}

#[test]
fn verdicts_are_derived_where_the_file_has_none() {
    let memory = imported("name,accuracy\nfirst,0.5\nsecond,0\nthird,crashed\nfourth,0.75\n");
    assert!(memory.metric.higher_is_better);
    let statuses: Vec<Status> =
        memory.records.iter().map(|record| record.state().status()).collect();
    assert_eq!(statuses, [Status::Keep, Status::Discard, Status::Crash, Status::Keep]);
}

#[test]
fn a_parent_column_sets_the_baseline() {
    let memory = imported(
        "id\tparent\tval_bpb\tstatus\na\t\t2.0\tkeep\nb\ta\t1.0\tkeep\nc\ta\t1.5\tdiscard\n",
    );
    assert_eq!((memory.records[2].parent, memory.records[2].baseline), (Some(1), Some(2.0)));
}

#[test]
fn a_new_config_line_starts_a_new_comparison() {
    let config = r#"{"type":"config","metricName":"ops","bestDirection":"higher"}"#;
    let run = |value| {
        format!(
            r#"{{"metric":{value},"status":"keep","metrics":{{"ms":3}},"timestamp":1773348490227}}"#
        )
    };
    let text = [
        config,
        &run(5),
        r#"{"type":"hook"}"#,
        &run(7),
        config,
        &run(2),
        &config.replace("ops", "size"),
        &run(1),
    ]
    .join("\n");
    let memory = imported(&text);
    assert_eq!(memory.metric.describe(), "ops (higher is better)");
    let gains: Vec<_> = memory.records.iter().map(|record| record.improvement).collect();
    assert_eq!(gains, [None, Some(2.0), None]);
    assert_eq!(memory.records[0].timestamp.as_deref(), Some("2026-03-12T20:48:10Z"));
}

#[test]
fn an_ambiguous_number_is_an_error_that_names_it() {
    let error =
        Results::parse("loss\tstatus\n1,250\tkeep\n", &ImportOptions::default()).unwrap_err();
    assert_eq!(error.to_string(), "line 2: the comma in `1,250` may mark decimals or thousands");
}

#[test]
fn a_nan_that_python_wrote_is_no_value() {
    let memory = imported(
        "# night 1\n{\"val_bpb\": NaN, \"status\": \"crash\", \"description\": \"a NaN\"}",
    );
    assert_eq!(
        (outcomes(&memory)[0], memory.records[0].delta.as_str()),
        ((Status::Crash, None, None), "a NaN")
    );
}

#[test]
fn the_files_verdicts_stand_in_any_column() {
    assert_readings(&[
        (
            "loss status; 3 keep_base; 2 discard_slow; 1 KEEP!; 0.5 ?",
            "keep 3, discard 2, keep 1, discard 0.5",
        ),
        (
            "loss correctness; 9 PASS; 4 PASS; 3 REVERT; 1 FAIL",
            "keep 9, keep 4, discard 3, crash 1",
        ),
        ("val_bpb fate; 3 kept; 2 reverted", "keep 3, discard 2"),
        ("val_bpb notes; 3 kept; 2 reverted", "keep 3, discard 2"),
        ("val_bpb kept; 3 1; 2 0; - 0", "keep 3, discard 2, crash -"),
        ("val_bpb kept; 3 ✓; 2 -", "keep 3, discard 2"),
        ("val_bpb accepted reverted; 3 yes no; 2 yes yes", "keep 3, discard 2"),
        ("val_bpb status decision; 3 ok keep; 2 ok revert; - oom_2 revert", "discard 2, crash -"),
        ("val_bpb crashed; 3 False; 2 True", "keep 3, crash 2"),
        ("val_bpb status; 3 keep; 4 baseline; 2 pending", "keep 3, keep 4, no line 4"),
    ]);
    let nested = r#"{"loss": 3, "status": "done", "gate": {"accepted": true}}
        {"loss": 2, "status": "done", "gate": {"accepted": false}}"#;
    assert!(read_text(nested, &ImportOptions::default()).ends_with("keep 3, discard 2"));
}

#[test]
fn a_column_about_something_else_holds_no_verdict() {
    assert_readings(&[
        ("loss description; 3 keep_bias; 2 revert_warmup", "keep 3, keep 2"),
        ("loss parent_status; 3 -; 2 discard", "keep 3, keep 2"),
        ("loss failed; 3 1; 2 7", "keep 3, keep 2"),
    ]);
}

#[test]
fn a_verdict_that_is_not_understood_is_reported_and_is_no_keep() {
    let mut memory = empty();
    let report = add("val_bpb\tstatus\n3\tkeep\n2\tparked\n1\tparked\n", &mut memory);
    assert_eq!(report.unknown_verdicts["parked"], [3, 4]);
    let parked = &memory.records[1];
    assert_eq!((parked.label(), &parked.extra["imported_status"]), ("discard", &"parked".into()));
    assert_readings(&[
        ("val_bpb status; 3 A; 2 B", "none of its verdicts is understood; line 2: `A`"),
        ("val_bpb gb status description; 3 1 keep a; 2 keep b", "keep 3, no line 3"),
    ]);
}

#[test]
fn a_failed_row_with_no_value_is_a_crash() {
    let text = r#"{"loss": 3, "status": "ok"}
        {"loss": null, "status": "server_failed"}
        {"error": "no device"}
        {"success": false}
        {"loss": NaN, "status": "completed"}
        {"status": "completed", "rmse": 1}"#;
    let expected = "keep 3, crash -, crash -, crash -, crash -, no line 6";
    assert!(read_text(text, &with_metric("loss")).ends_with(expected));
}

#[test]
fn a_header_is_never_taken_for_the_stock_columns() {
    let table = "trial tflops latency_us check what; 0 10 900 PASS a; 1 22 410 REVERT b";
    assert_eq!(
        reading(table, &ImportOptions::default()),
        "there is no column that looks like a metric"
    );
    assert_eq!(
        reading(table, &with_metric("tflops")),
        "tflops (higher is better): keep 10, discard 22"
    );
    assert_readings(&[
        ("n 2024 2025 what; a 1 2 keep", "it has no header"),
        ("a1 gpt 2.5 keep x", "it has no header"),
    ]);
}

#[test]
fn the_metric_is_the_column_that_holds_the_results() {
    let rows = "keep; 200 1.2 keep; 150 1.1 discard; 400 1.1 keep; 300 1.2 discard";
    assert_readings(&[
        ("s rate_per_s status; 1 1 keep; 2 2 keep; 3 3 keep", "no column that looks like a metric"),
        ("loss x status; 1 1 keep; - 2 keep; - 3 keep", "no column that looks like a metric"),
        ("baseline_loss new_loss; 4 3; 3 2", "new_loss (lower is better): keep 3, keep 2"),
        (
            "run tokens_per_sec; 1 40; 2 30",
            "tokens_per_sec (higher is better): keep 40, discard 30",
        ),
        (
            "metric value; recall 1; size 9; recall 2",
            "recall (higher is better): keep 1, keep 2, no line 3",
        ),
        (
            &format!("fps bpb status; 100 1.1 {rows}"),
            "`bpb` looks like the metric, but the verdicts follow `fps`",
        ),
    ]);
}

#[test]
fn a_nested_metric_is_named_by_its_path_or_its_end() {
    let text = r#"{"name": "night", "experiments": [
        {"results": {"val_bpb": 2}, "test": {"wer": 7}},
        {"results": {"val_bpb": 1}, "test": {"wer": 8}}]}"#;
    for options in
        [ImportOptions::default(), with_metric("results.val_bpb"), with_metric("val_bpb")]
    {
        assert_eq!(read_text(text, &options), "val_bpb (lower is better): keep 2, keep 1");
    }
    for name in ["test.wer", "wer"] {
        assert_eq!(
            read_text(text, &with_metric(name)),
            "test_wer (lower is better): keep 7, discard 8"
        );
    }
    assert_eq!(Vec::from_iter(imported(text).records[0].extra.keys()), ["results", "test"]);
}

#[test]
fn each_metric_of_a_pi_log_can_be_named() {
    let text = r#"{"type":"config","metricName":"ops","bestDirection":"higher"}
        {"metric":1,"status":"keep","metrics":{"peak_mb":10}}
        {"metric":2,"status":"keep","metrics":{"peak_mb":20}}
        {"metric":3,"status":"keep","metrics":{"peak_mb":30}}
        {"type":"config","metricName":"fill","bestDirection":"lower"}
        {"metric":7,"status":"keep","metrics":{"peak_mb":40}},"#;
    assert_eq!(
        read_text(text, &with_metric("fill")),
        "fill (lower is better): keep 7, no line 2, no line 3, no line 4"
    );
    // The keeps were for `ops`, and say nothing of which way `peak_mb` improves.
    for name in ["peak_mb", "metrics.peak_mb"] {
        let expected = "peak_mb (lower is better): keep 10, keep 20, keep 30, keep 40";
        assert_eq!(read_text(text, &with_metric(name)), expected);
    }
}

#[test]
fn the_direction_goes_by_the_verdicts_then_by_the_name_or_is_asked_for() {
    assert_readings(&[
        ("gizmos status; 100 keep; 120 keep; 119 keep; 119 keep; 140 keep; 139.5 keep", "(higher"),
        ("gizmos status; 100 keep; 99.9 keep; 70 discard; 80 discard; 0 discard", "(higher"),
        ("gizmos status; 100 keep; 130 discard; 110 discard", "(lower"),
        ("gizmos status; 100 keep; 130 discard", "cannot tell"),
        ("loss status; 3 keep; 2 discard; 1 discard", "(lower"),
        ("loss status; 1 keep; 2 keep; 3 keep", "(higher"),
        ("accuracy status; 0.9 keep; 0.899 keep", "(higher"),
        ("gen_time status; 1 keep; 2 keep; 3 keep", "(lower"),
        ("# metric_direction:higher_is_better; gizmos status; 1 keep", "(higher"),
        ("metric description; 1.251 val_bpb:1.25; 1.5 val_bpb:1.5", "(lower"),
        ("gizmos status; 100 keep; 99 keep", "neither the file's verdicts nor the name show it"),
        ("score description; 1 a; 2 b", "cannot tell whether a higher or a lower score is better"),
        ("loss status; 1 keep; 2 keep", "its name says one, and the file's few keeps the other"),
    ]);
}

#[test]
fn a_memory_that_only_names_its_metric_has_no_direction() {
    let mut memory = empty();
    (memory.metric, memory.settings.metric) = (Metric::named("gizmos"), Some("gizmos".into()));
    let table = "gizmos status; 1 keep; 2 keep";
    assert!(reading(table, &ImportOptions::of(&memory)).contains("(higher"));
    memory.settings.higher_is_better = Some(false);
    assert!(reading(table, &ImportOptions::of(&memory)).contains("(lower"));
}

#[test]
fn a_column_of_numbers_has_one_unit() {
    assert_readings(&[
        ("run latency_ms; 1 12.5ms; 2 11", "keep 12.5, keep 11"),
        ("loss status; 1 keep; #VALUE! keep; slow discard", "keep 1, discard -, no line 3"),
        ("val_bpb memory_gb status; ~1 2 keep", "no column that looks like a metric"),
        ("run fps; 1 900; 2 1.2k", "keep 900, keep 1200"),
        ("run fps_k; 1 0.9; 2 1.2k", "keep 0.9, keep 1.2"),
        ("run speedup; 1 1; 2 1.3x", "keep 1, keep 1.3"),
        ("run latency; 1 900ms; 2 1.2s", "keep 0.9, discard 1.2"),
        ("run latency_ms; 1 1.2s", "keep 1200"),
        ("run latency; 1 900ms; 2 1.2", "line 3: `1.2` is in another unit than `900ms`"),
        ("run accuracy; 1 0.9; 2 85%", "line 3: `85%` is in another unit than `0.9`"),
        ("name,loss,notes; a,1.5,x; b,1,25,y; c,1.25,z,too", "keep 1.5, keep 1.25, no line 3"),
    ]);
}

#[test]
fn a_row_is_known_again_whatever_was_made_of_its_cells() {
    let mut memory = imported("loss\tstatus\tdelta\n3\tkeep\t\n2\tdiscard\t-1\n\tcrash\t\n");
    let fuller =
        "loss\tstatus\tdelta\tnote\n3\tkeep\t\ta\n2\tlate_failure\t-1\tb\n1 ± 0.1\tok\t\tc\n";
    assert_eq!(add(fuller, &mut memory).already_present, 3);
    assert_eq!(imported(fuller).records[1].delta, "b");
}

#[test]
fn a_second_column_neither_hides_a_verdict_nor_takes_the_metrics_place() {
    assert_readings(&[
        ("val_loss time baseline_time status; 1 300 300 keep", "val_loss (lower"),
        (
            "loss status reverted; 1 ok false; 0.5 timeout false; 2 worse false",
            "keep 1, crash 0.5, discard 2",
        ),
        ("loss status reverted; 1 keep false; 0.5 keep true", "keep 1, discard 0.5"),
        ("loss tests_passed; 1 true; 0.5 false; 0.9 true", "keep 1, discard 0.5, keep 0.9"),
        ("loss keep_change; 1 true; 0.5 false", "keep 1, discard 0.5"),
        ("loss suite; 1 PASS; 0.5 FAIL", "keep 1, crash 0.5"),
        (
            "commit gizmo_size status; a 1.2MB keep; b 900KB keep; c 1.1MB discard",
            "(lower is better)",
        ),
        (
            "id loss status; 3 0.6 keep; 2 0.7 keep; 1 0.8 keep",
            "(lower is better): keep 0.8, keep 0.7",
        ),
        ("loss acc status; 1 0.5 keep; acc loss status; 0.7 0.8 keep", "line 3: another header"),
        ("commit tok_per_sec layers status; a 12,500 2,4 keep", "decimals or thousands"),
        ("commit params_m status; a 1.2M keep; b 900K keep; c 800K keep", "keep 1.2, keep 0.9"),
        ("commit Accuracy(%) status; a 85 keep; b 87% keep", "keep 85, keep 87"),
    ]);
    for (text, expected) in [
        (
            r#"{"loss": 1, "decision": {"keep": true}} {"loss": 0.9, "decision": {"keep": false}}"#,
            "keep 1, discard 0.9",
        ),
        (
            r#"{"type": "run", "loss": 1, "kept": true} {"type": "config", "loss": 0.9, "status": "keep"}"#,
            "keep 1, keep 0.9",
        ),
        (
            "loss,status,what\n1,ok,baseline\n0.9,ok,revert the warmup\n0.8,ok,revert it",
            "keep 1, keep 0.9, keep 0.8",
        ),
        ("| loss | status | note |\n|---|---|---|\n| 1 | keep | a \\| b |", "): keep 1"),
    ] {
        let found = read_text(text, &ImportOptions::default());
        assert!(found.ends_with(expected), "{text}\ngave: {found}");
    }
}
