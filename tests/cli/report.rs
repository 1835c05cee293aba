use serde_json::json;

use crate::common::{Folder, write_sum_task};
use crate::night::PAUSE;

pub const HOSTILE: &str = "</title></pre><script>document.title=1</script><img src=x>{{ 7 * 7 }}";
pub const CHROMIUM: &str = "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --user-data-dir=../profile $([ $(id -u) = 0 ] && echo --no-sandbox)";

fn night() -> Folder {
    let folder = Folder::night();
    for (scale, before) in [
        (0.9, format!("# {HOSTILE}")),
        (0.91, "EARLY=0.8".into()),
        (1.5, PAUSE.into()),
        (1.0, format!("echo '{HOSTILE}'; exit 1")),
    ] {
        folder.edit(scale, &before);
        folder.ok(&format!("try -d optimizer -m '{HOSTILE}'"));
    }
    folder
}

#[test]
fn the_page_has_every_part_and_users_text_stays_text() {
    let folder = night();
    let summary = folder.json("report");
    assert_eq!(
        (&summary["kept"], &summary["aborted"], &summary["best"]["id"]),
        (&2.into(), &1.into(), &2.into())
    );
    let page = folder.read(summary["path"].as_str().unwrap());
    for part in [
        "Best value over time",
        "Dimensions",
        "Loss curves",
        "Rescue pool",
        "saved by the gate",
        "dot aborted",
        "+SCALE=0.91",
    ] {
        assert!(page.contains(part), "no {part}");
    }
    assert!(
        !page.contains("<script")
            && !page.contains("<img")
            && !page.contains("http:")
            && page.contains("{{ 7 * 7 }}")
    );
    folder.assert_clean();
    folder.ok("report --mermaid").says("init_1 --> gen1_2");
}

#[test]
fn hours_saved_come_from_the_budget_where_no_clock_was_read() {
    let folder = Folder::with_baseline();
    folder.write("run.log", crate::common::stock_log(1.2, 40));
    folder.ok("log -d optimizer -m stopped --early-abort --from-log run.log");
    assert_eq!(folder.json("report --out page.html")["hours_saved"], 0.05);
}

#[test]
fn a_kernel_search_shows_its_lineage_and_an_empty_memory_a_page() {
    let folder = Folder::new();
    folder.ok("report --out empty.html").says("0 records");
    write_sum_task(&folder, 9, "");
    folder.ok("run task --dir out --max-total-tasks 20 --max-concurrent 1");
    folder.ok("report --dir out");
    let page = folder.read("out/duse-report.html");
    assert!(page.contains("class=\"edge\"") && page.contains("+#define"));
}

#[test]
fn a_search_is_titled_by_its_task_with_its_device_units_and_cases() {
    let folder = Folder::new();
    folder.install("nvidia-smi", "echo '0, GPU-0, Test card'");
    write_sum_task(&folder, 2, "");
    let best = folder.json("run task --dir out")["best_implementations"][0]["id"].as_u64().unwrap();
    let mut records = folder.records_in("out");
    records[best as usize - 1]["cases"] = json!([
        {"inputs": "N=<1>", "gen_time": 1.0, "base_time": 30.0, "speedup": 30.0},
        {"inputs": "N=64", "gen_time": 4.0, "base_time": 120.0, "speedup": 30.0},
    ]);
    folder.write("out/experiments.json", json!(records).to_string());

    let table =
        "time (us)  reference (us)  speedup  case\n     1.00           30.00   30.00x  N=<1>\n";
    folder.ok(&format!("show {best} --dir out")).says(table);
    folder.ok("run --resume --dir out").says(&format!("each case of #{best}:\n{table}"));
    folder
        .ok("report --mermaid --dir out")
        .says("# Lineage of sum\n")
        .says("| N=64 | 4.00 | 120.00 | 30.00x |")
        .says("device: Test card");
    // Either of the two files says what the times hold for.
    for hidden in ["out/result.json", "out/.duse/task.json"] {
        folder
            .sh(&format!("mv {hidden} aside && duse report --dir out && mv aside {hidden}"))
            .exits(0)
            .says("from 4.00 us to 2.00 us");
        let page = folder.read("out/duse-report.html");
        for part in [
            "<h1>sum</h1>",
            "A kernel search on Test card",
            "<b>2.00 µs</b>",
            "which takes 60.00 µs",
            "Gain (µs)",
            "<th>evaluator<td>sh measure.sh",
            "N=&lt;1&gt;<td class=\"number\">1.00<td class=\"number\">30.00",
        ] {
            assert!(page.contains(part), "no {part} without {hidden}");
        }
    }
}

#[test]
fn a_call_of_the_framework_is_not_a_searchs_best_kernel() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.ok("run task --dir out");
    let mut records = folder.records_in("out");
    for record in &mut records {
        record["framework_only"] = json!(record["gen_time"] != 4.0);
    }
    folder.write("out/experiments.json", json!(records).to_string());
    assert_eq!(folder.json("report --dir out")["best"]["gen_time"], 4.0);
    assert!(folder.read("out/duse-report.html").contains("(only calls PyTorch) "));
}

#[test]
fn a_record_cannot_pull_another_file_into_the_page() {
    let folder = Folder::new();
    folder.write("secret", "not for the report");
    folder.write("experiments.json", r#"[{"id": 1, "status": "crash", "patch": "secret"}, {"id": 2, "status": "crash", "patch": ".duse/../secret"}]"#);
    folder.ok("log -m x --val-bpb 1");
    folder.ok("report");
    assert!(!folder.read("duse-report.html").contains("not for the report"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_lays_the_page_out_and_shows_the_text_as_typed() {
    let folder = night();
    folder.ok("report");
    // The page allows no script, so a copy without that rule gets one that reports on the layout.
    let probe = "<script>document.body.replaceWith(Object.assign(document.createElement('body'), {textContent: [\
        document.querySelectorAll('img, script').length, document.querySelector('#r2 summary').lastChild.textContent.length,\
        document.querySelector('#progress .dot.keep').getBoundingClientRect().left > 0, document.querySelectorAll('svg').length]}))</script>";
    folder.write(
        "probe.html",
        folder.read("duse-report.html").replace("Content-Security-Policy", "x") + probe,
    );
    let ran = folder.sh(&format!("{CHROMIUM} --dump-dom probe.html"));
    ran.exits(0).says(&format!("<body>1,{},true,2</body>", HOSTILE.len()));
}

#[test]
fn the_page_leaves_out_a_file_that_is_named_like_a_secret() {
    let folder = Folder::lab("");
    let files = "for name in .env 'my keys/wandb é.key' secrets/hub.json z.sh; do echo content of $name > \"$name\"; done";
    folder.agent_beside("", &format!("mkdir 'my keys' secrets; {files}"));
    folder.ok("loop --max 1 --agent agent");
    folder.ok("show 4").says("+content of .env");
    folder.ok("report");
    let page = folder.read("duse-report.html");
    assert_eq!(page.matches("content of").count(), 1);
    assert!(page.contains("+content of z.sh"));
}
