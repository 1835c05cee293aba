//! What version 0.1.0 (commit 2714462) stored opens whole, and goes on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::common::{Folder, column};

/// The files that `tests/released/record.py` had that version write.
fn unpacked() -> Folder {
    let folder = Folder::new();
    let files: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../released/0.1.0.json")).unwrap();
    for (name, text) in files {
        folder.write(&name, text.replace("@WORK@", folder.path.to_str().unwrap()));
    }
    folder.install("nvidia-smi", "echo '0, GPU-0, Test card'");
    folder.write("go", "");
    let history = "git init -q -b main && git fast-import --quiet < ../history && git reset -q";
    in_night(&folder, &format!("{history} && touch -t 202001010000 .duse/supervisors/*"));
    folder
}

#[track_caller]
fn in_night(folder: &Folder, script: &str) -> String {
    folder.sh(&format!("cd night && {script}")).exits(0).stdout
}

#[track_caller]
fn night_json(folder: &Folder, line: &str) -> Value {
    serde_json::from_str(&in_night(folder, &format!("duse {line} --json"))).unwrap()
}

/// Every key of the first records is still there, with its value.
#[track_caller]
fn assert_only_gained_keys(before: &[Value], after: &[Value]) {
    for (old, new) in before.iter().zip(after) {
        for (key, value) in old.as_object().unwrap() {
            assert_eq!(&new[key], value, "{key} of {old}");
        }
    }
}

#[test]
fn a_night_opens_whole_and_goes_on() {
    let folder = unpacked();
    let (before, pool) = (folder.records_in("night"), folder.read("night/rescue_pool.json"));
    in_night(&folder, "duse wait && grep -q SCALE=0.9$ train.sh");
    let table = in_night(&folder, "duse list");
    let labels = table.lines().skip(1).take(8).map(|row| row.split_whitespace().nth(1).unwrap());
    let expected = "keep repeat keep discard aborted crash unfinished unfinished";
    assert_eq!(Vec::from_iter(labels).join(" "), expected);
    let tries = |name: &str| {
        let scores = night_json(&folder, "ucb")["dimensions"].clone();
        scores.as_array().unwrap().iter().find(|own| own["name"] == name).unwrap()["n"].clone()
    };
    assert_eq!(["optimizer", "attention", "schedule"].map(tries), [4, 1, 0]);

    in_night(&folder, "duse restore 7");
    let again = night_json(&folder, "try -d schedule -m again");
    assert_eq!(
        ["status", "baseline_bpb", "compared_with"].map(|key| &again[key]),
        [&json!("keep"), &json!(0.9), &json!(3)]
    );
    let agent = "sed -i s/SCALE=0.85/SCALE=0.8/ train.sh; echo lower";
    assert_eq!(night_json(&folder, &format!("loop --max 1 --agent '{agent}'"))["kept"], 1);

    let after = folder.records_in("night");
    assert_only_gained_keys(&before[..7], &after);
    assert_eq!(column(&after[..5], "compared_with"), json!([null, 1, 1, 3, 3]));
    assert_eq!(folder.read("night/rescue_pool.json"), pool);
    assert!(in_night(&folder, "duse show 4").contains("+SCALE=0.91"));
    assert_eq!(night_json(&folder, "report")["crashed"], 1);
}

#[test]
fn a_tuners_search_that_was_interrupted_goes_on() {
    let folder = unpacked();
    let before = folder.records_in("tuned");
    let report = folder.json("report --dir tuned");
    assert_eq!((&report["crashed"], &report["unfinished"]), (&json!(0), &json!(6)));
    let result = folder.json("run --resume --dir tuned");
    assert_eq!((&result["total_success"], &result["total_submitted"]), (&json!(9), &json!(9)));
    assert_eq!(result["best_implementations"][0]["gen_time"], 2.0);
    let after = folder.records_in("tuned");
    assert_eq!(column(&after[..before.len()], "knobs"), column(&before, "knobs"));
    for (old, new) in before.iter().zip(&after).filter(|(old, _)| old["cut_short"].is_null()) {
        assert_eq!(old["gen_time"], new["gen_time"]);
    }
}

#[test]
fn an_agents_search_goes_on_with_its_saved_settings() {
    let folder = unpacked();
    let before = folder.records_in("written");
    let result = folder.json("run --resume --dir written --max-total-tasks 5");
    assert_eq!((&result["total_success"], folder.read("turns").len()), (&json!(5), 4));
    assert_eq!(column(&folder.records_in("written")[..3], "gen_time"), column(&before, "gen_time"));
}
