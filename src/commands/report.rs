use std::path::PathBuf;

use anyhow::Result;

use super::{Answer, Context};
use crate::memory::REPORT_FILE;
use crate::os::files::{replace_file, shown};
use crate::report::summary::MemorySummary;
use crate::report::{html, lineage};

/// Write one self-contained HTML page about the memory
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
    let memory = cx.memory_to_show()?;
    let title = memory.folder.file_name().unwrap_or_default().to_string_lossy();
    let summary = MemorySummary::of(&memory);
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
    let file = args.out.unwrap_or_else(|| memory.folder.join(REPORT_FILE));
    replace_file(&file, page.as_bytes())?;
    json["path"] = shown(&file).into();
    cx.answer(&json, || format!("{}\nwrote {}\n", summary.sentence(&memory), shown(&file)))
}
