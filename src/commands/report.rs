use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Answer, Context};
use crate::memory::REPORT_FILE;
use crate::os::files::{replace_file, shown};
use crate::report::summary::MemorySummary;
use crate::report::{batch, html, lineage};
use crate::search::batch::StoredBatch;
use crate::search::batch_plan::needs_one_task;

/// Write one self-contained HTML page about the memory, or about all tasks of a batch
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write [default: duse-report.html beside the memory; stdout with --mermaid]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Give the lineage graph instead, as Markdown with a Mermaid flowchart
    #[arg(long)]
    mermaid: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    if let Some(stored) = StoredBatch::read(&cx.store_as_it_is()?)? {
        return args.report_batch(cx, &stored);
    }
    let memory = cx.memory_to_show()?;
    let summary = MemorySummary::of(&memory);
    let title = summary.task.as_ref().map_or(name_of(&memory.folder), |task| task.name.clone());
    let mut json = serde_json::to_value(&summary)?;
    let page = if args.mermaid {
        lineage::markdown(&memory, &title)
    } else {
        html::page(&memory, &title, &summary)?
    };
    if args.mermaid && args.out.is_none() {
        json["mermaid"] = page.clone().into();
        return cx.answer(&json, || page);
    }
    args.write(cx, &memory.folder, &page, json, &summary.sentence(&memory))
}

impl Args {
    fn report_batch(self, cx: &Context, stored: &StoredBatch) -> Result<Answer> {
        let folder = &stored.batch.storage_dir;
        ensure!(!self.mermaid, needs_one_task(folder));
        let page = batch::page(stored, &name_of(folder))?;
        let json = serde_json::to_value(&stored.batch)?;
        self.write(cx, folder, &page, json, &batch::sentence(&stored.batch))
    }

    fn write(
        self,
        cx: &Context,
        folder: &Path,
        page: &str,
        mut json: Value,
        sentence: &str,
    ) -> Result<Answer> {
        let file = self.out.unwrap_or_else(|| folder.join(REPORT_FILE));
        replace_file(&file, page.as_bytes())?;
        json["path"] = shown(&file).into();
        cx.answer(&json, || format!("{sentence}\nwrote {}\n", shown(&file)))
    }
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
