use std::io::Write;

use serde_json::{Value, json};

use crate::common::{Folder, column, write_sum_task};
use crate::night_report::{assert_has, two_nights};

/// A clone of a folder's repository, with that folder's export beside it.
fn clone_with_export(folder: &Folder, flags: &str) -> Folder {
    let clone = Folder::new();
    clone.git(&format!("clone -q {} .", folder.path.display()));
    folder.ok(&format!("export {}/../night.tar.gz {flags}", clone.path.display()));
    clone
}

#[test]
fn another_clone_shows_restores_and_goes_on() {
    let folder = Folder::night();
    for scale in [0.99, 0.995] {
        folder.edit(scale, "");
        folder.ok(&format!("try -d optimizer -m {scale}"));
    }
    folder.git("commit -qam settings --allow-empty");
    let clone = clone_with_export(&folder, "--logs");
    clone.ok("import ../night.tar.gz").says("imported 3 records");
    assert_eq!(clone.records(), folder.records());
    assert_eq!(clone.read(".duse/logs/2.log"), folder.read(".duse/logs/2.log"));
    clone.ok("show 3").says("+SCALE=0.995");
    assert_has(&clone.page(""), &["Loss curves", "curve discard"], &[]);
    clone.ok("restore 3");
    assert_eq!(clone.scale(), "0.995");
    clone.edit(0.98, "");
    assert_eq!(clone.json("try -d optimizer -m more")["compared_with"], 2);
}

#[test]
fn a_memory_with_records_renumbers_everything_once() {
    let folder = two_nights();
    folder.confirm_first_night();
    folder.ok("rescue add --from 3 --mechanism half --reuse-signal later");
    folder.ok("note 'stay small'");
    let clone = clone_with_export(&folder, "");
    clone.ok("try -m own");
    clone.ok("import ../night.tar.gz").says("#1 is now #2").says("for the agent: stay small");
    let records = clone.records();
    assert_eq!(column(&records, "parent"), json!([null, null, 2, 3, 3, 5, 6]));
    assert_eq!(column(&records, "night"), json!([1, 2, 2, 2, 2, 3, 3]));
    assert!(records[1]["log"].is_null());
    clone.ok("show 4").says("+V=2.5").says("rescue from #4");
    let night = &clone.json("report --night 2")["night"];
    assert_eq!(json!([night["verification"]["best"], night["passes"][0]["after"]]), json!([5, 5]));

    let files = "cat experiments.json rescue_pool.json .duse/passes.json .duse/nights.json .duse/notes.json";
    let before = clone.sh(files).stdout;
    clone.ok("import ../night.tar.gz").says("imported 0 records");
    assert_eq!(clone.sh(files).stdout, before);

    // Work here stays in the night that was begun here, and a later export adds only what is new.
    assert_eq!(clone.attempt("V=3", "")["night"], 1);
    folder.attempt("V=1.6", "");
    folder.ok(&format!("export {}/../night.tar.gz", clone.path.display()));
    clone.ok("import ../night.tar.gz").says("imported 1 record ");
    let last = clone.last_record();
    assert_eq!(json!([last["id"], last["parent"], last["night"]]), json!([9, 6, 3]));
}

#[test]
fn secret_files_and_running_records_stay_behind_and_no_file_is_overwritten() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("", "echo hidden > .env; echo W=1 > more.sh");
    folder.ok("loop --max 1 --agent agent");
    folder.ok("log -d optimizer -m open --status running");
    let unpacked =
        |flags| folder.sh(&format!("duse export ../m.tgz {flags} && tar xzOf ../m.tgz")).stdout;
    let said = ["still running: #5", "named like secrets: #4", "+W=1"];
    assert_has(&unpacked(""), &said, &["+hidden"]);
    assert_has(&unpacked("--secrets"), &["+hidden"], &[]);
    folder.run("export experiments.json").exits(1).says("is no earlier export");
}

#[test]
fn a_search_is_carried_with_its_code_but_not_into_another_search() {
    let folder = Folder::new();
    for (name, most) in [("one", 2), ("other", 1)] {
        write_sum_task(&folder, most, &format!("# {name}"));
        folder.ok(&format!("run task --dir {name}"));
    }
    folder.ok("export one.tar.gz --dir one");
    folder.ok("import one.tar.gz --dir copy");
    assert_eq!(folder.records_in("copy"), folder.records_in("one"));
    assert_eq!(folder.read("copy/.duse/sources/1.c"), folder.read("one/.duse/sources/1.c"));
    folder.ok("import one.tar.gz --dir copy").says("imported 0 records");
    folder.run("import one.tar.gz --dir other").exits(1).says("another task or device");
}

/// An archive of entries that state their own sizes, with no check of their names.
fn archive(entries: &[(&str, u64, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, size, text) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(*size);
        header.set_cksum();
        tar.append(&header, text.as_bytes()).unwrap();
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&tar.into_inner().unwrap()).unwrap();
    gzip.finish().unwrap()
}

fn archive_of(format: u32, record: Value) -> Vec<u8> {
    let manifest = json!({"format": format, "metric": "val_bpb", "higher_is_better": false});
    let (manifest, records) = (manifest.to_string(), json!([record]).to_string());
    let lists = ["rescue_pool.json", ".duse/passes.json", ".duse/nights.json", ".duse/notes.json"]
        .map(|name| (name, "[]"));
    let entries = [("duse-export.json", &*manifest), ("experiments.json", &records)];
    let entries =
        entries.into_iter().chain(lists).map(|(name, text)| (name, text.len() as u64, text));
    archive(&Vec::from_iter(entries))
}

#[test]
fn a_damaged_or_hostile_file_changes_nothing() {
    let whole = archive_of(1, json!({"id": 1, "status": "crash"}));
    let mut wrong_checksum = whole.clone();
    wrong_checksum[whole.len() - 6] ^= 1;
    let with_patch = |patch| archive_of(1, json!({"id": 1, "status": "crash", "patch": patch}));
    let folder = Folder::new();
    for (bytes, cause) in [
        (whole[..whole.len() / 2].to_vec(), "cut off"),
        (whole[..whole.len() - 1].to_vec(), "cut off"),
        (wrong_checksum, "damaged"),
        (archive(&[("../outside", 1, "x")]), "leads outside"),
        (archive(&[("big", 1 << 32, "")]), "more than 1024 MiB"),
        (archive(&[("notes.txt", 1, "x")]), "no duse-export.json"),
        (archive_of(2, json!({})), "needs a newer duse"),
        (archive_of(1, json!({"id": 1, "status": "crash", "parent": u64::MAX})), "too large"),
        (with_patch(".duse/../outside"), "not its own"),
        (with_patch(".duse/patches/1.patch"), "no .duse/patches/1.patch"),
    ] {
        folder.write("../file", bytes);
        folder.run("import ../file").exits(1).says(cause);
        assert_eq!((folder.sh("ls -A").stdout, folder.has("../outside")), (String::new(), false));
    }
    folder.write("../file", whole);
    folder.ok("import ../file").says("imported 1 record");
}

#[test]
fn a_drop_is_carried_and_a_checkpoint_is_not() {
    let folder = Folder::lab("echo weights > $DUSE_ARTIFACTS/model");
    folder.attempt("V=1.9", "");
    folder.ok("drop 2 -m leak");
    assert!(folder.last_record()["artifacts"].is_string());
    let clone = clone_with_export(&folder, "");
    clone.ok("log -m own --val-bpb 3");
    clone.ok("import ../night.tar.gz");
    assert_eq!(column(&clone.records(), "holds_dropped"), json!([null, null, [3]]));
    assert!(clone.records().iter().all(|record| record["artifacts"].is_null()));
}

#[test]
fn another_archive_is_not_overwritten_and_the_trainers_words_stay_behind() {
    let folder = Folder::lab("");
    folder.attempt("echo Error: key hunter$((1 + 1)); exit 1", "");
    folder.sh("tar czf ../data.tar.gz cfg.sh").exits(0);
    folder.run("export ../data.tar.gz").exits(1).says("no earlier export");
    let count = |flags: &str| {
        folder.ok(&format!("export ../night.tar.gz {flags}"));
        folder.sh("tar xzOf ../night.tar.gz experiments.json | grep -c hunter2").stdout
    };
    assert_eq!([count(""), count("--logs")], ["0\n", "1\n"]);
}

#[test]
fn a_later_export_carries_a_drop_and_no_ban() {
    let folder = Folder::lab("");
    folder.set("more.sh", "W=-1.5");
    folder.ok("try -d other -m cheat");
    folder.attempt("V=1.9", "");
    folder.ok("steer --ban schedule,batching");
    let clone = clone_with_export(&folder, "");
    clone.ok("import ../night.tar.gz");
    clone.ok("steer").says("nothing is pinned or banned");
    assert_eq!(clone.git("status --porcelain"), "");
    folder.ok("drop 2 -m why");
    folder.ok(&format!("export {}/../night.tar.gz", clone.path.display()));
    clone.ok("import ../night.tar.gz");
    for key in ["status", "holds_dropped", "dropped_by"] {
        assert_eq!(column(&clone.records(), key), column(&folder.records(), key));
    }
}
