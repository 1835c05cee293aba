use crate::common::Folder;

#[test]
fn the_archive_is_a_whole_memory() {
    let folder = Folder::new();
    folder.write("k.c", "int old;");
    folder.ok("log -m old --gen-time 3 --source k.c");
    folder.ok("rescue add --from 1 -d tiling --mechanism m --reuse-signal s");
    let archive = folder.json("reset")["archive"].as_str().unwrap().to_owned();
    folder.write("k.c", "int new;");
    assert_eq!(folder.json("log -m new --gen-time 9 --source k.c")["id"], 1);
    assert_eq!(folder.json("rescue list"), serde_json::json!([]));
    let old = folder.json(&format!("show 1 --dir {archive}"));
    assert_eq!(folder.read(old["source"].as_str().unwrap()), "int old;");
    assert_eq!(folder.json(&format!("rescue list --dir {archive}"))[0]["mechanism"], "m");
}

#[test]
fn a_damaged_file_is_archived_as_it_is() {
    let folder = Folder::new();
    folder.run("reset").exits(1).says("there is no memory");
    folder.write("experiments.json", "[{");
    let archive = folder.json("reset")["archive"].as_str().unwrap().to_owned();
    assert_eq!(folder.read(&format!("{archive}/experiments.json")), "[{");
    assert!(folder.records().is_empty());
}
