//! A user's edits and git commands, at any moment of `try` and `loop`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::common::Folder;

/// What the user may do. `mark KIND` prints a line that is new each time, and lists it in `~/KIND`.
const ACTIONS: [&str; 19] = [
    "mark notes >> notes.md",
    "mark notes >> README.md",
    "mark notes >> program.md",
    "mark notes >> .env",
    "mark code >> more.sh",
    "{ echo W=-0.$(wc -l < ~/marks); mark code; } >> more.sh",
    "{ echo V=1.$(wc -l < ~/marks); mark code; } >> cfg.sh",
    "git commit -qam mine",
    "git add -A && git commit -qm all",
    "git checkout -q paper",
    "git checkout -q night",
    "git checkout -qb side$(wc -l < ~/marks)",
    "git stash -q",
    "git stash pop -q || git reset -q --merge",
    "git merge -q --squash night && git commit -qm squash || git reset -q --merge",
    "git revert --no-edit HEAD || git revert --abort",
    "git commit -q --amend -m reworded --only",
    "git gc -q --prune=now",
    "git clean -fdxq -e notes.md -e .env",
];
const PRELUDE: &str =
    "cd ~/work; mark() { echo >> ~/marks; echo \"# mark$(wc -l < ~/marks).\" | tee -a ~/$1; }";
const LIST_BRANCHES: &str = "git for-each-ref --format='%(refname) %(objectname)' refs/heads";

#[derive(Clone, Debug)]
struct Round {
    is_loop: bool,
    tenths: u32,
    /// What the user does beforehand, in the agent's turn, and around the trainer's reading of its code.
    actions: [Vec<&'static str>; 4],
}

fn round() -> impl Strategy<Value = Round> {
    let actions = || prop_oneof![3 => Just(Vec::new()), 2 => vec(select(&ACTIONS[..]), 1..3)];
    (any::<bool>(), 1..30_u32, [actions(), actions(), actions(), actions()])
        .prop_map(|(is_loop, tenths, actions)| Round { is_loop, tenths, actions })
}

/// The user's actions, followed by a list of the branches as the user has left them.
fn script(actions: &[&str]) -> String {
    format!("{PRELUDE}\n{}\n{LIST_BRANCHES} > ~/branches", actions.join("\n"))
}

fn play(folder: &Folder, Round { is_loop, tenths, actions }: &Round) {
    let [beforehand, in_turn, before, after] = actions.each_ref().map(|own| script(own));
    folder.sh(&beforehand);
    let newest = folder.json("list").as_array().unwrap().len();
    let own_branch = folder.git("symbolic-ref HEAD");
    folder.during_run(&before);
    folder.write("../after", after);
    let edit = format!(
        "sed -i '1s/.*/V={}/' cfg.sh; echo '# edit{newest}.' >> helper{tenths}.sh",
        f64::from(*tenths) / 10.0
    );
    if *is_loop {
        folder.agent_beside(&in_turn, &edit);
        folder.run("loop --max 1 --retries 0 --agent agent");
    } else {
        // `try` is told that the code as it stands is the experiment, and may undo it.
        let attempt =
            "duse try -d optimizer -m change --again || duse try -m baseline --new-baseline";
        folder.sh(&format!("{edit}; git add helper*; : > ~/code; {attempt}"));
    }

    let everything = "cat *.md *.sh .env; git log -p -m --all $(git stash list --format=%H)";
    let found = folder.sh(everything).stdout;
    for mark in folder.sh("cat ~/notes ~/code").stdout.lines() {
        assert!(found.contains(mark), "`{mark}` is lost");
    }
    let branches = folder.sh(LIST_BRANCHES).stdout;
    for line in folder.read("../branches").lines().filter(|line| !branches.contains(line)) {
        let (branch, commit) = line.split_once(' ').unwrap();
        assert_eq!(branch, own_branch.trim(), "another branch has moved");
        folder.git(&format!("merge-base --is-ancestor {commit} {branch}"));
    }
    folder.ok("list");
    assert_eq!(folder.sh("ls .duse/supervisors | grep json").stdout, "");
    folder.assert_keeps_are_true();
    let last = folder.last_record();
    let is_experiment = last["id"] != newest && last["delta"] == "change";
    if is_experiment && last["status"] == "discard" && folder.git("symbolic-ref HEAD") == own_branch
    {
        let left = folder.sh(&format!("grep -F edit{newest}. *.sh; git grep -F edit{newest}. HEAD; git grep --cached -F edit{newest}."));
        assert_eq!(left.stdout, "", "a discarded edit has stayed");
    }
    if is_experiment && last["status"] == "keep" {
        let patch = folder.read(last["patch"].as_str().unwrap());
        assert!(!(patch.contains(".md") || *is_loop && patch.contains("mark")), "{patch}");
    }
}

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_file_is_lost_no_branch_moves_and_every_keep_is_true(rounds in vec(round(), 3..6)) {
        let folder = Folder::lab_for_loop("echo $V >> results.csv");
        folder.git("checkout -qb paper && echo a week > paper.tex && git add -A && git commit -qm paper");
        folder.git("checkout -q night && touch ~/marks ~/notes ~/code");
        for round in &rounds {
            play(&folder, round);
        }
    }
}
