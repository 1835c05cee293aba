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
        Results::parse("score\tstatus\n1,250\tkeep\n", &ImportOptions::default()).unwrap_err();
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
