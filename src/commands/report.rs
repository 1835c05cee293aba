use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Context, output};
use crate::memory::{Memory, REPORT_FILE};
use crate::os::files::{replace_file, shown};
use crate::os::signals::cancel_on_signal;
use crate::report::night::NightSummary;
use crate::report::serve::Server;
use crate::report::summary::{MemorySummary, Scope, name_of};
use crate::report::{batch, html, lineage, markdown};
use crate::search::batch::StoredBatch;
use crate::search::batch_plan::needs_one_task;
use crate::support::error::misuse;

/// Write one self-contained HTML page about a night, a search, or all tasks of a batch
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write [default: duse-report.html beside the memory; stdout with --mermaid or --markdown]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The night to show [default: the latest]
    #[arg(long, value_name = "N", conflicts_with = "mermaid")]
    night: Option<u64>,
    /// Show the records of all nights together
    #[arg(long, conflicts_with_all = ["night", "markdown"])]
    all: bool,
    /// Give a summary of the night instead, as Markdown for a pull request
    #[arg(long, conflicts_with = "mermaid")]
    markdown: bool,
    /// Give the lineage graph instead, as Markdown with a Mermaid flowchart
    #[arg(long)]
    mermaid: bool,
    /// Serve the page on 127.0.0.1 until Ctrl-C, with what runs now, and keep it up to date
    #[arg(long, conflicts_with_all = ["out", "markdown", "mermaid"])]
    serve: bool,
    /// The port to serve on [default: a free one]
    #[arg(long, value_name = "N", requires = "serve")]
    port: Option<u16>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    if let Some(stored) = StoredBatch::read(&cx.store_as_it_is()?)? {
        return args.report_batch(cx, &stored);
    } else if args.serve {
        return args.serve(cx);
    }
    let memory = cx.memory_to_show()?;
    let summary = MemorySummary::within(&memory, args.scope())?;
    // The keys at the top are about the whole memory, whichever night is shown.
    let mut json = serde_json::to_value(MemorySummary::of(&memory))?;
    json["night"] = serde_json::to_value(&summary.night)?;
    json["nights"] = serde_json::to_value(NightSummary::all(&memory))?;
    let title = summary.title(&memory);
    let (key, page) = match args {
        Args { mermaid: true, .. } => (Some("mermaid"), lineage::markdown(&memory, &title)),
        Args { markdown: true, .. } => (Some("markdown"), args.night_in_markdown(&memory)?),
        _ => (None, html::page(&memory, &title, &summary)?),
    };
    if let Some(key) = key.filter(|_| args.out.is_none()) {
        json[key] = page.clone().into();
        return cx.answer(&json, || page);
    }
    args.write(cx, &memory.folder, &page, json, &summary.sentence(&memory))
}

impl Args {
    fn scope(&self) -> Scope {
        match self.night {
            Some(id) => Scope::Night(id),
            None if self.all || self.mermaid => Scope::Everything,
            None => Scope::LatestNight,
        }
    }

    fn night_in_markdown(&self, memory: &Memory) -> Result<String> {
        ensure!(
            !memory.metric.is_kernel_time(),
            misuse("a kernel search has no nights", "--mermaid gives a search as Markdown")
        );
        Ok(markdown::night(memory, &NightSummary::of(memory, memory.named_night(self.night)?)))
    }

    fn serve(&self, cx: &Context) -> Result<Answer> {
        let (store, cancel) = (cx.store_as_it_is()?, cancel_on_signal()?);
        store.read()?.named_night(self.night)?;
        let server = Server::listen(store, self.scope(), self.port.unwrap_or(0))?;
        // Either form is one line, so that a script can read it while the server goes on.
        let line = match cx.json {
            true => json!({ "url": server.url(), "port": server.port }).to_string(),
            false => server.url(),
        };
        output::print(&(line + "\n"))?;
        cx.reporter.print("the report is live at that address; Ctrl-C ends it");
        server.run(&cancel)?;
        Ok(Answer::plain(String::new()))
    }

    fn report_batch(self, cx: &Context, stored: &StoredBatch) -> Result<Answer> {
        let folder = &stored.batch.storage_dir;
        let is_of_one = self.mermaid || self.markdown || self.serve || self.night.is_some();
        ensure!(!is_of_one, needs_one_task(folder));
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
