//! The tuner in a model's search: trials, families, plateaus, and what the prompt says of them.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Folder, column, eventually};
use crate::model::{SERIAL, run};
use crate::server::{Server, completion};

/// The time is `BASE`, and 10 more for each step that `A` is from 3. `B` does nothing. A kernel waits
/// while there is a file `hold-BASE-A`.
const MEASURE: &str = r#". "$1"; echo "$BASE $A" >> notes/calls
while [ -e "notes/hold-$BASE-$A" ]; do sleep 0.02; done
[ "$A" != 0 ] || { echo "no room"; exit 1; }
echo "{\"gen_time\": $((BASE + 10 * (A > 3 ? A - 3 : 3 - A))), \"least_time\": 100, \"diagnosis\": \"A is $A\"}"
"#;

fn task() -> Folder {
    let folder = Folder::new();
    folder.write(
        "task/task.toml",
        "name = \"k\"\nevaluator = \"sh measure.sh\"\nwritable = [\"notes\"]\n",
    );
    folder.write("task/measure.sh", MEASURE);
    folder.write("task/notes/calls", "");
    folder
}

fn kernel(base: usize, knobs: &str) -> String {
    completion(&format!("Change: base {base}\n```sh\nBASE={base}\n{knobs}\n```"), "stop")
}

/// The records on disk, of which there may be none yet.
fn records_at(folder: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(folder.join("out/experiments.json")).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

fn finished_trials(folder: &Path) -> usize {
    let records = records_at(folder);
    records.iter().filter(|own| own["trial_of"].is_u64() && own["status"] != "running").count()
}

fn tasks(folder: &Folder) -> Vec<Value> {
    folder.records_in("out").into_iter().filter(|own| own["trial_of"].is_null()).collect()
}

#[test]
fn trials_run_while_the_model_writes_and_the_next_prompt_has_their_best() {
    let folder = task();
    let path = folder.path.clone();
    let server = Server::start(move |number, _| match number {
        0 => kernel(200, "A=1 # tune: 0..3\nB=1 # tune: 1 2\n# tune-if: A > 0 || B == 1"),
        1 => {
            eventually(|| finished_trials(&path) == 6);
            kernel(900, "A=3")
        }
        _ => kernel(800, "A=3"),
    });
    let result = folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 3"))).json();
    let totals = ["total_submitted", "total_success", "total_tuned"].map(|key| &result[key]);
    assert_eq!((totals, server.requests().len()), ([&json!(3), &json!(3), &json!(6)], 3));
    let finalists = result["best_implementations"].as_array().unwrap();
    assert_eq!(column(finalists, "gen_time"), json!([200.0, 800.0, 900.0]));
    assert_eq!(result["limit"], json!({"least_time": 100.0, "bound": "evaluator", "share": 0.5}));

    assert!(server.requests()[1].prompt().contains("Its knobs are not tuned yet."));
    let prompt = server.requests()[2].prompt();
    for sentence in [
        "takes 200.00 us: base 200.",
        "A=3 # tune: 0..3",
        "The task's evaluator says: A is 3",
        "at most 2.0x is left to gain",
        "the best values that 6 trials found, among 7 combinations",
        "A matters: with 1 it took 1.10x as long as with 3. That is the end of its list",
        "Changing B made no clear difference.",
        "1 trial failed, which a `tune-if:` may prevent. The last had A=0 B=1: ",
        "- base 900\n  correct, but no faster",
    ] {
        assert!(prompt.contains(sentence), "{sentence}\n{prompt}");
    }
    assert_eq!(prompt.matches(" tier, takes").count(), 1, "a family has one place");
    let pool = folder.json("select --dir out --dry-run");
    assert_eq!(
        (pool["scores"].as_array().unwrap().len(), &pool["total_selections"]),
        (3, &json!(2))
    );
}

#[test]
fn a_new_structure_starts_from_its_parents_best_and_wins_in_the_last_round() {
    let folder = task();
    let path = folder.path.clone();
    let server = Server::start(move |number, _| {
        eventually(|| number == 0 || finished_trials(&path) == 8);
        [kernel(200, "A=4 # tune: 1..9"), kernel(180, "A=9 # tune: 1..9")][number].clone()
    });
    let line = run(&server, &format!("{SERIAL} --max-total-tasks 2")).replace("--json", "");
    folder
        .ok(&line)
        .says("2 of 2 correct, and 16 trials by the tuner,")
        .says("base 180 (A=3)")
        .says("reaches 56% of the limit");
    let (records, loser) = (folder.records_in("out"), tasks(&folder)[1].clone());
    let first = records.iter().find(|own| own["parent"] == loser["id"]).unwrap();
    assert_eq!(
        (&loser["status"], &first["delta"]),
        (&json!("discard"), &json!("base 180, tuned: A 9 → 3"))
    );
    assert_eq!((&first["family"], &first["last_round"]), (&loser["id"], &json!(true)));
    folder.ok("list --dir out").says("base 200\n").says(" other trials; --all shows them");
    assert_eq!(
        column(folder.json("list --breakdown --dir out").as_array().unwrap(), "tries"),
        json!([1, 1])
    );
    let scores = folder.json("ucb --dir out");
    assert_eq!(
        scores["dimensions"][0]["mean_improvement"], 20.0,
        "the dimension earns what the family came to"
    );
    assert!(folder.read("out/logs/k_lineage_graph.md").contains("trials that never led a family"));
}

#[test]
fn a_candidate_waits_behind_one_trial_at_most() {
    let folder = task();
    folder.write("task/notes/hold-200-2", "");
    let path = folder.path.clone();
    let server = Server::start(move |number, _| {
        let calls = || std::fs::read_to_string(path.join("task/notes/calls")).unwrap();
        eventually(|| number == 0 || calls().ends_with("200 2\n"));
        [kernel(200, "A=1 # tune: 1..9"), kernel(900, "A=3")][number].clone()
    });
    let mut search = folder.start(&run(&server, &format!("{SERIAL} --max-total-tasks 2")));
    // Each candidate that is with the judge has a scratch folder, which holds its code.
    eventually(|| folder.sh("grep -rqs BASE=900 \"$TMPDIR\"").code == 0);
    folder.sh("rm task/notes/hold-200-2").exits(0);
    assert!(search.wait().unwrap().success());
    assert!(folder.read("task/notes/calls").contains("200 2\n900 3\n"));
}

#[test]
fn trials_survive_a_kill_and_a_finished_search_gets_no_more() {
    let (folder, server) = (task(), Server::start(|_, _| kernel(200, "A=1 # tune: 1..99")));
    folder.write("task/notes/hold-200-3", "");
    let mut search = folder.start(&run(&server, "--max-total-tasks 1 --seed 1"));
    eventually(|| folder.read("task/notes/calls").ends_with("200 3\n"));
    search.kill().and_then(|()| search.wait()).unwrap();
    let before = folder.records_in("out");
    folder.sh("rm task/notes/hold-200-3").exits(0);

    let result = folder.json("run --resume --dir out");
    let after = folder.records_in("out");
    assert_eq!(after[before.len() - 1]["gen_time"], 200.0);
    assert_eq!(
        HashSet::<&Value>::from_iter(after.iter().map(|own| &own["knobs"])).len(),
        after.len()
    );
    assert_eq!((&result["total_tuned"], server.requests().len()), (&json!(after.len() - 1), 1));
    folder.ok("run --resume --dir out");
    assert_eq!(folder.records_in("out").len(), after.len());
}

#[test]
fn a_reply_that_only_changes_knobs_joins_the_family_and_widens_its_lists() {
    let folder = task();
    let path = folder.path.clone();
    let server = Server::start(move |number, _| {
        // The family has used up its trials by the time that the second reply comes.
        eventually(|| number == 0 || finished_trials(&path) == 40);
        let first = ["A=8 # tune: 8 9", "A=9 # tune: 3 9"][number];
        kernel(200, &format!("{first}\nB=1 # tune: 1..30"))
    });
    let result = folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 2"))).json();
    assert_eq!(column(&tasks(&folder), "family"), json!([1, 1]));
    assert_eq!(
        column(result["best_implementations"].as_array().unwrap(), "gen_time"),
        json!([200.0])
    );
}

#[test]
fn the_published_search_has_no_trials_and_no_families() {
    let folder = task();
    let server = Server::start(|number, _| kernel(200, &format!("A={} # tune: 1..9", number + 4)));
    let flags = format!("{SERIAL} --max-total-tasks 5 --no-tune --plateau 1");
    let result = folder.ok(&run(&server, &flags)).says("--plateau has no effect").json();
    assert_eq!(result["best_implementations"].as_array().unwrap().len(), 5);
    assert_eq!(column(&folder.records_in("out"), "family"), json!([null, null, null, null, null]));
    for prompt in server.requests().iter().map(|request| request.prompt()) {
        assert!(!prompt.contains("knob") && !prompt.contains("a different structure"), "{prompt}");
    }
}

#[test]
fn a_plateau_asks_for_a_different_structure_or_ends_the_search() {
    let search = |flags: &str| {
        let (folder, server) = (task(), Server::start(|number, _| kernel(200 + number, "A=3")));
        let flags = format!("{SERIAL} --max-total-tasks 8 --plateau 3 {flags}");
        let result = folder.ok(&run(&server, &flags)).json();
        let asks =
            server.requests().into_iter().map(|own| own.prompt().contains("a different structure"));
        (
            result["stop_reason"].clone(),
            String::from_iter(asks.map(|asks| if asks { 'x' } else { '.' })),
        )
    };
    assert_eq!(search("--stop-at limit"), (json!("max_total_tasks reached"), "....x.x.".into()));
    assert_eq!(
        search("--stop-at plateau"),
        (json!("a plateau: no gain in 3 tasks"), "....".into())
    );
}

#[test]
fn a_search_may_end_at_the_limit() {
    let (folder, server) = (task(), Server::start(|number, _| kernel(145 - 20 * number, "A=3")));
    folder
        .ok(&run(&server, &format!("{SERIAL} --max-total-tasks 5 --stop-at either")))
        .says("within 10% of the limit");
    assert_eq!(column(&folder.records_in("out"), "gen_time"), json!([145.0, 125.0, 105.0]));
}

#[test]
fn a_prompt_holds_the_best_and_the_latest_lessons_and_inspirations_as_diffs() {
    let folder = task();
    let common = String::from_iter((0..40).map(|line| format!("# line {line}\n")));
    let server = Server::start(move |number, _| {
        let (base, a) = (
            [300, 200].get(number).unwrap_or(&(400 + number)).to_owned(),
            3 * usize::from(number != 10),
        );
        let lesson = format!("**Lesson:** number {number} {}", "x".repeat(999));
        completion(&format!("{lesson}\nChange: c\n```sh\nBASE={base} A={a}\n{common}```"), "stop")
    });
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 12 --repairs 0")));
    let prompt = server.requests()[11].prompt();
    let shown = Vec::from_iter((0..11).filter(|own| prompt.contains(&format!("- number {own} "))));
    assert_eq!(shown, [0, 1, 2, 3, 8, 9, 10]);
    assert!(prompt.contains("(#2 took 200.00 us, 1.50x as fast as its parent)"), "{prompt}");
    assert!(prompt.contains("(#11 failed: ") && !prompt.contains(&"x".repeat(300)));
    assert!(prompt.contains("-BASE=200 A=3\n+BASE=300 A=3\n"));
    assert_eq!(prompt.matches("# line 20").count(), 1);
}

#[test]
fn a_tuned_child_is_compared_with_its_tuned_parent() {
    let folder = task();
    let path = folder.path.clone();
    let server = Server::start(move |number, _| {
        eventually(|| finished_trials(&path) >= [0, 1, 2, 2][number]);
        let (base, a) = [(100, 9), (120, 4), (900, 3), (901, 3)][number];
        let code = format!("BASE={base}\nA={a} # tune: 3");
        completion(&format!("Change: c\nLesson: number {number}\n```sh\n{code}\n```"), "stop")
    });
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 4")));
    assert_eq!(tasks(&folder)[1]["status"], "keep", "it beat its parent before either was tuned");
    let prompt = server.requests()[3].prompt();
    assert!(
        prompt.contains("took 120.00 us after 1 trial, 1.20x as long as its parent"),
        "{prompt}"
    );
    assert!(prompt.contains("correct, but no faster: 120.00 us"), "{prompt}");
    assert_eq!(folder.json("ucb --dir out")["dimensions"][0]["reward"], 0.0);
}

#[test]
fn no_plateau_is_declared_on_a_gain_within_a_family_or_before_the_first_trials() {
    let folder = task();
    let replies = [
        kernel(800, "A=9 # tune: 9"),
        kernel(800, "A=8 # tune: 8"),
        kernel(795, "A=9 # tune: 3 9"),
    ];
    let path = folder.path.clone();
    let server = Server::start(move |number, _| {
        eventually(|| number < 3 || finished_trials(&path) == 1);
        replies.get(number).cloned().unwrap_or(kernel(900, "A=3"))
    });
    folder
        .ok(&run(&server, &format!("{SERIAL} --max-total-tasks 9 --stop-at plateau --plateau 1")));
    assert_eq!(column(&tasks(&folder), "gen_time"), json!([860.0, 850.0, 855.0, 900.0]));
}

#[test]
fn a_changed_task_keeps_a_family_whose_tuned_values_now_fail() {
    let (folder, server) = (task(), Server::start(|_, _| kernel(200, "A=6 # tune: 3..6")));
    folder.ok(&run(&server, "--max-total-tasks 1"));
    folder.write("task/measure.sh", MEASURE.replace(r#""$A" != 0"#, r#""$A" != 3"#));
    let result = folder.json("run --resume --dir out");
    assert_eq!(
        column(result["best_implementations"].as_array().unwrap(), "gen_time"),
        json!([210.0])
    );
}

#[test]
fn a_repaired_starter_is_tuned_as_it_is_now() {
    let (folder, server) = (task(), Server::start(|_, _| kernel(900, "A=3")));
    folder.write("k.sh", "BASE=100\nA=0 # tune: 0 4\n");
    folder.run(&run(&server, "--max-total-tasks 1 --starter k.sh")).exits(4);
    folder.write("k.sh", "BASE=100\nA=4 # tune: 3 4\n");
    folder.ok("run --resume --dir out");
    assert_eq!(column(&folder.records_in("out"), "knobs"), json!([{"A": 4}, {"A": 3}]));
}

#[test]
fn a_value_that_was_far_too_slow_twice_is_tried_in_no_family_again() {
    let folder = task();
    let server = Server::start(|number, _| kernel(200 - number, "A=3 # tune: 3 999"));
    let result = folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 5"))).json();
    assert_eq!(result["total_tuned"], 2);
}

#[test]
fn a_child_that_is_still_to_be_tuned_is_not_shown_as_a_failure() {
    let folder = task();
    let replies = [kernel(200, "A=3"), kernel(190, "A=9 # tune: 3 9"), kernel(900, "A=3")];
    let server = Server::start(move |number, _| replies[number].clone());
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 3")));
    assert!(!server.requests()[2].prompt().contains("already failed"));
}
