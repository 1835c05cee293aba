use serde_json::{Value, json};

use crate::common::Folder;

/// Night 1 on `night` with #1 to #4, and night 2 on `second` with #5 and #6.
pub fn two_nights() -> Folder {
    let folder = Folder::lab("");
    for cfg in ["V=1.9", "V=2.5", "V=1.8"] {
        folder.attempt(cfg, "");
    }
    folder.ok("pass attention -m 'no heads here'");
    folder.git("checkout -qb second");
    folder.attempt("V=1.7", "");
    folder.attempt("V=1.75", "");
    folder
}

impl Folder {
    pub fn change_json(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_str(&self.read(name)).unwrap();
        change(&mut json);
        self.write(name, json.to_string());
    }

    /// Stores an answer of `verify` that confirms the first of `two_nights`.
    pub fn confirm_first_night(&self) {
        let pairs = [1, 2].map(|seed| json!({"seed": seed, "before": 2.0, "after": 1.85}));
        let verification = json!({"night": 1, "gain": 0.15, "low": 0.1, "high": 0.2,
            "confirmed": true, "pairs": pairs, "first": 1, "best": 4, "keeps": [1, 2, 4]});
        self.change_json(".duse/nights.json", |nights| nights[0]["verification"] = verification);
    }

    pub fn page(&self, flags: &str) -> String {
        self.ok(&format!("report {flags}"));
        self.read("duse-report.html")
    }
}

#[track_caller]
pub fn assert_has(text: &str, present: &[&str], absent: &[&str]) {
    present.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part} in {text}"));
}

fn whole_diff(page: &str) -> &str {
    page.split("id=\"whole-diff\"").nth(1).unwrap().split("</details>").next().unwrap()
}

#[test]
fn the_page_shows_one_night_and_leads_with_what_is_known_of_its_gain() {
    let folder = two_nights();
    let unconfirmed = ["The gain of +0.100000 is unconfirmed", "<code>duse verify</code>"];
    assert_has(&folder.page(""), &unconfirmed, &["id=\"r4\"", "no heads here"]);
    assert_has(&folder.page("--all"), &["id=\"r4\"", "id=\"r5\""], &[]);
    let first = folder.page("--night 1");
    assert_has(
        &first,
        &["Night 1 on night", "duse verify --night 1", "no heads here"],
        &["id=\"r5\""],
    );
    assert_has(whole_diff(&first), &["-V=2.0", "+V=1.8"], &["V=1.9"]);
    folder.run("report --night 3").exits(1).says("night 3 has no record");

    let json = folder.json("report --night 1");
    assert_eq!(
        json!([json["total"], json["best"]["id"], json["night"]["keeps"]]),
        json!([6, 5, [2, 4]])
    );
    assert_eq!(json["nights"][1]["gain"], 0.1);
    folder.confirm_first_night();
    assert_has(
        &folder.page("--night 1"),
        &["Confirmed: val_bpb gains +0.150000"],
        &["is unconfirmed"],
    );

    folder.sh("mv .git ../git").exits(0);
    assert_has(
        whole_diff(&folder.page("--night 1")),
        &["keep by keep", "+V=1.9", "+V=1.8"],
        &["V=2.5"],
    );
}

#[test]
fn values_from_other_conditions_make_no_gain() {
    let folder = Folder::lab("");
    folder.ok("try --new-baseline -m other -- echo val_bpb: 1.0");
    let night = &folder.json("report")["night"];
    assert_eq!(json!([night["best"]["id"], night["gain"]]), json!([2, null]));
}

#[test]
fn an_overtaken_win_and_its_second_run_are_one_experiment() {
    let folder = Folder::lab("");
    folder.attempt("V=2.5", "");
    folder.attempt("V=1.9", "");
    folder.change_json("experiments.json", |records| {
        (records[1]["overtaken"], records[2]["rerun_of"]) = (json!(true), json!(2));
        (records[2]["dimension"], records[2]["hypothesis"]) =
            (json!("tuning"), json!("less is more"));
    });
    let parts =
        ["(won, and was run again as #3)", "<td>tuning<td class=\"number\">1 / 1", "less is more"];
    assert_has(&folder.page(""), &parts, &["<td>optimizer"]);
    folder.ok("report").says("night 1: 1 experiment, 1 kept");
}

#[test]
fn the_markdown_keeps_text_as_text_and_fits_a_pull_request() {
    let folder = Folder::lab("");
    folder.attempt("V=2.5", "");
    folder.set("cfg.sh", "V=1.9");
    folder.ok(r"try -d optimizer -m '@all `x` <b>a|b\|c</b> fixes #1'");
    let text = folder.ok("report --markdown").stdout;
    let rows = [
        "## Night 1 on `night`\n\n**The gain of +0.100000 is unconfirmed",
        "`val_bpb` from 2.000000 to 1.900000 (record 3)",
        r"| 3 | `optimizer` | `@all 'x' <b>a\|b\ \|c</b> fixes #1` | +0.100000 |",
        "| 2 | `optimizer` | `V=2.5` | discard | -0.500000 |",
    ];
    assert_has(&text, &rows, &[]);

    folder.change_json("experiments.json", |records| {
        for id in 4..400 {
            let mut keep = records[2].clone();
            (keep["id"], keep["parent"], keep["lesson"]) =
                (json!(id), json!(id - 1), json!("é".repeat(999)));
            records.as_array_mut().unwrap().push(keep);
        }
    });
    let text = folder.ok("report --markdown").says("`duse report` has the other").stdout;
    assert!(text.len() < 65_536);
}

#[test]
fn no_value_that_holds_a_dropped_keep_is_the_nights_best() {
    let folder = Folder::lab("");
    folder.attempt("V=1.5", "");
    folder.set("more.sh", "W=-0.1");
    folder.ok("try -d schedule -m more");
    folder.ok("drop 2 -m leak");
    let night = &folder.json("report")["night"];
    assert_eq!(json!([night["best"]["id"], night["gain"], night["keeps"]]), json!([4, 0.1, [3]]));
    let page = folder.page("");
    assert_has(&page, &["measured with #2, which was dropped"], &[]);
    assert_has(whole_diff(&page), &["+W=-0.1"], &["V=1.5"]);
    folder.ok("remove 4");
    folder.ok("report").says("the code that a drop has left is not measured yet");
    assert_has(whole_diff(&folder.page("")), &["+W=-0.1"], &["V=1.5"]);
}

#[test]
fn the_answer_of_verify_leads_the_markdown_and_each_keep_has_its_part() {
    let folder = Folder::lab("");
    folder.attempt("V=1.5", "");
    folder.ok("verify --runs 3 --each");
    folder.ok("report --markdown").says("\n\n**Confirmed: `val_bpb` gains +0.500000");
    assert_has(&folder.page(""), &["<b>Fresh runs:</b> Confirmed"], &["is unconfirmed"]);
}
