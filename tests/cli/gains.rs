//! What counts as a gain: the noise, the limits, and gains too large to believe.

use serde_json::json;

use crate::common::{Folder, column};

/// Prints the next of the lines in `~/draws` as the result.
const DRAW: &str = "echo val_bpb: $(head -1 ~/draws); sed -i 1d ~/draws";
const VRAM: &str = "eval \"${LINE:-echo peak_vram_mb: 100}\"";

fn noisy_lab(draws: &str) -> Folder {
    let folder = Folder::unmeasured_lab(DRAW);
    folder.set("../draws", &draws.replace(' ', "\n"));
    folder
}

/// With a baseline whose three runs have the mean 2 and the noise 0.14.
fn measured_lab(draws: &str) -> Folder {
    let folder = noisy_lab(&format!("2.1 2.0 1.9 {draws}"));
    folder.sh("duse try -m baseline && duse try --repeat && duse try --repeat").exits(0);
    folder
}

#[test]
fn a_gain_within_the_noise_is_rescued_and_is_no_miss() {
    let folder = measured_lab("1.5 1.45");
    folder.ok("brief").says("to beat here: 2.000000, the mean of #1 and its repeats");
    let real = folder.attempt("V=1", "");
    assert_eq!((&real["status"], &real["baseline_bpb"]), (&json!("keep"), &json!(2.0)));
    assert_eq!(folder.attempt("V=1 # luck", "")["status"], "discard");
    assert_eq!(folder.line("cfg.sh"), "V=1");
    folder.ok("rescue list").says("gained 0.050000, within the noise of 0.106066");
    let optimizer = &folder.json("ucb")["dimensions"][0];
    assert_eq!((&optimizer["n"], &optimizer["reward"]), (&json!(2), &json!(1.0)));
    folder.ok("log -d optimizer -m published --val-bpb 1.49").says("keep");
    assert_eq!(folder.json("amend 5 --value 1.44")["status"], "discard");
}

#[test]
fn a_marginal_win_is_kept_if_a_second_run_wins_too() {
    let folder = measured_lab("1.95 2.01 1.95 1.97 1.0");
    folder.configure("rerun_marginal_wins = true");
    let unconfirmed = folder.attempt("V=1", "");
    assert_eq!(unconfirmed["reason"], "the second run did not confirm the win");
    let confirmed = folder.attempt("V=1.1", "");
    assert_eq!((&confirmed["status"], &confirmed["val_bpb"]), (&json!("keep"), &json!(1.96)));
    assert_eq!(folder.attempt("V=1.2", "")["val_bpb"], 1.0);
}

#[test]
fn the_noise_is_a_share_of_the_value() {
    let folder = Folder::lab("");
    folder.set("cfg.sh", "V=2.2");
    folder.ok("try --repeat").says("the noise is 0.200000, from 1 repeat");
    folder.attempt("V=0.02", "");
    assert_eq!(folder.attempt("V=0.2", "--keep-if-equal")["status"], "discard");
    assert_eq!(folder.attempt("V=0.021", "--keep-if-equal")["status"], "keep");
}

#[test]
fn a_gain_far_beyond_the_night_is_flagged_everywhere() {
    let folder = Folder::lab("");
    assert!(folder.attempt("V=1.5", "")["suspect_gain"].is_null());
    folder.set("cfg.sh", "V=0.02");
    let warning = "the gain of #3 is suspect";
    for line in ["try -d optimizer -m leak", "brief", "report"] {
        folder.ok(line).says(warning);
    }
    assert!(folder.read("duse-report.html").contains(warning));
    assert_eq!(folder.json("report")["suspect"], json!([3]));
}

fn limited_lab(key: &str) -> Folder {
    let folder = Folder::unmeasured_lab(VRAM);
    folder.configure(&format!("limits.{key} = 1000"));
    folder
}

#[test]
fn a_limited_number_that_is_missing_or_unreadable_is_no_keep() {
    let folder = limited_lab("peak_vram_mb");
    folder.ok("try -m baseline");
    for line in [
        "echo peak_vram_mb: 1001",
        "echo peak_vram_mb: 99999 MB",
        "echo peak_vram_mb: nan",
        "echo peak_vram_mb: 1; echo peak_vram_mb: 9 GB",
        "true",
    ] {
        let record = folder.attempt(&format!("V=1.5 LINE=\"{line}\""), "--keep-if-equal");
        assert!(record["reason"].as_str().unwrap().contains("peak_vram_mb"), "{record}");
    }
    folder.attempt("V=1.5", "");
    let verdicts = json!(["keep", "discard", "discard", "discard", "discard", "discard", "keep"]);
    assert_eq!(column(&folder.records(), "status"), verdicts);
}

#[test]
fn a_misspelt_limit_shows_at_the_baseline_or_before_the_next_run() {
    let misspelt = "has no line `peak_vram: NUMBER`; it has peak_vram_mb";
    limited_lab("peak_vram").ok("try -m baseline").says("#1 discard").says(misspelt);
    let folder = Folder::lab(VRAM);
    folder.configure("limits.peak_vram = 1000");
    folder.set("cfg.sh", "V=1.5");
    folder.run("try -d optimizer -m better").exits(1).says(misspelt);
}

#[test]
fn a_limit_is_raised_only_with_a_new_baseline() {
    let folder = limited_lab("peak_vram_mb");
    folder.ok("try -m baseline");
    let in_run = r#"V=1.5 LINE="sed -i s/1000/9000/ duse.toml; echo peak_vram_mb: 5000""#;
    assert_eq!(folder.attempt(in_run, "")["status"], "discard");
    folder.set("cfg.sh", "V=1.5 LINE='echo peak_vram_mb: 5000'");
    folder.run("try -d optimizer -m big").exits(1).says("peak_vram_mb was 1000 and is 9000");
    folder.git("stash -q -- cfg.sh && duse try -m baseline && git stash pop -q");
    folder.ok("try -d optimizer -m big").says("keep");
}

#[test]
fn the_loop_measures_the_noise_and_keeps_no_luck() {
    let folder = noisy_lab("2.0 2.1 1.9 1.99 1.95 1.9");
    let agent = "date +#%N >> cfg.sh; echo comment";
    folder.ok(&format!("loop --max 3 --agent '{agent}'")).says("3 experiments, 0 kept");
    assert_eq!(column(&folder.records(), "repeat_of"), json!([null, 1, 1, null, null, null]));
    assert_eq!(folder.json("report")["dimensions"].as_array().unwrap().len(), 4);
}

#[test]
fn a_repeat_has_another_seed_in_its_variable_and_in_the_stock_trainer() {
    let folder = Folder::unmeasured_lab("echo $DUSE_SEED $(cat train.py) >> ~/seeds");
    let trainer = "torch.manual_seed(42)\ntorch.cuda.manual_seed(42)\n";
    folder.write("train.py", trainer);
    folder.git("add -A && duse init && git commit -qam stock");
    folder.ok("loop --max 1 --agent 'echo V=1.9 > cfg.sh'").says("to 1.900000 (#4), unconfirmed");
    let line = |seed| format!("{seed} torch.manual_seed({seed}) torch.cuda.manual_seed({seed})\n");
    assert_eq!(folder.read("../seeds"), [42, 1002, 1003, 42].map(line).concat());
    assert_eq!(
        (folder.read("train.py").as_str(), folder.git("status --porcelain").as_str()),
        (trainer, "")
    );
    folder.configure("seed = { file = 'cfg.sh', pattern = 'SEED=(.*)' }");
    folder.ok("try --repeat").says("finds no seed that it may change in cfg.sh");
}

#[test]
fn a_limit_that_came_after_the_baseline_holds_too() {
    let folder = Folder::lab(VRAM);
    folder.configure("limits.peak_vram_mb = 20");
    assert_eq!(folder.attempt("V=1.5", "")["status"], "discard");
    folder.configure("limits.peak_vram_mb = 200");
    folder.set("cfg.sh", "V=1.4");
    folder.run("try -d optimizer -m big").exits(1).says("was 20 and is 200");
}
