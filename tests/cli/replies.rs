//! Replies that are edits, or that end in a snippet.

use serde_json::json;

use crate::common::{Folder, column};
use crate::model::{SERIAL, answer, run, task};
use crate::server::{Server, completion};

fn edit(search: &str, replace: &str) -> String {
    format!("Change: edit\n```\n<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n```")
}

fn source(folder: &Folder, index: usize) -> String {
    let path = folder.records_in("out")[index]["source"].as_str().unwrap().to_owned();
    assert!(path.ends_with(".cu"), "{path}");
    folder.read(&format!("out/{path}"))
}

#[test]
fn an_edit_goes_to_the_failed_attempt_or_else_to_the_parent() {
    let replies = [
        edit("a", "b"),
        "```cuda\n// head\ncost = 900\n```".to_owned(),
        edit("cost = 90", "cost = 1"),
        edit("cost = 900", "broken"),
        edit("cost = 900", "cots = 800"),
        edit("// head", "// new"),
        edit("cots", "cost"),
    ];
    let server = Server::start(move |number, _| completion(&replies[number], "stop"));
    let folder = task();
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 2 --repairs 4")));
    assert_eq!(source(&folder, 1), "// new\ncost = 800\n");
    let repair =
        |number: usize| server.requests()[number].body["messages"][2]["content"].to_string();
    assert!(repair(1).contains("no parent") && !repair(1).contains("SEARCH"));
    assert!(repair(3).contains("is not in #1") && repair(3).contains("an edit to #1"));
    assert!(repair(4).contains("an edit to your last attempt") && !repair(4).contains("// head"));
    assert!(repair(6).contains("// new\\ncots = 800"), "{}", repair(6));
}

#[test]
fn a_paid_edit_finds_its_parent_after_a_resume() {
    let replies = [answer(0), edit("cost = 999", "broken"), edit("broken", "cost = 5")];
    let server = Server::start(move |number, _| completion(&replies[number], "stop"));
    let folder = task();
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 2 --max-tokens 200")));
    assert_eq!(server.requests().len(), 2);
    folder.ok("run --resume --dir out --max-tokens 9999");
    assert_eq!((source(&folder, 1).as_str(), server.requests().len()), ("cost = 5\n", 3));
}

#[test]
fn a_closing_snippet_costs_no_repair_even_if_it_is_cut_off() {
    let server = Server::start(|number, _| {
        let (end, reason) = [("k.cu\n```", "stop"), ("-", "length")][number];
        completion(&format!("{}\n```bash\nnvcc -O3 {end}", answer(number)), reason)
    });
    let folder = task();
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 2 --repairs 0")));
    assert_eq!(column(&folder.records_in("out"), "gen_time"), json!([999.0, 998.0]));
}
