//! The best kernel, as a file to ship.

use anyhow::Result;

use super::outputs;
use super::summary::{Implementation, Summary};
use crate::memory::{Memory, Store};
use crate::os::files::read_text;
use crate::support::text::one_line;

/// Writes the best kernel, and names it in the summary.
pub fn export(summary: &mut Summary, store: &Store, memory: &Memory) -> Result<()> {
    if let Some(Implementation { id, source: Some(stored), .. }) =
        summary.best_implementations.first()
    {
        let extension = stored.extension().unwrap_or_default();
        let (mut name, mut code) = (summary.op_name.clone(), read_text(stored)?);
        if extension == "py" && summary.verified_on.contains_key("precision") {
            // A name that `import` accepts, and a head that says what the result holds for.
            name = name.replace(|c: char| !c.is_alphanumeric(), "_");
            name.insert_str(0, if name.starts_with(char::is_numeric) { "kernel_" } else { "" });
            let facts = summary
                .verified_on
                .iter()
                .map(|(name, value)| format!("#   {name}: {}\n", one_line(value, 500)));
            code = format!(
                "# Verified by duse at {}, with:\n{}\n{code}",
                memory.get(*id)?.time_and_speedup(),
                facts.collect::<String>()
            );
        }
        let copy = summary.storage_dir.join(format!("{name}_best.{}", extension.display()));
        outputs::write(store, &copy, &code)?;
        summary.best_source = Some(copy);
    }
    Ok(())
}
