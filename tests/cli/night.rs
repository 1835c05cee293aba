//! A repository with a stand-in trainer, for the commands that supervise one.

use crate::common::Folder;

/// Prints the stock format at once. The loss is `EARLY` times the usual until 40%, then `SCALE`
/// times; `SCALE` is also the result. `before` runs first, and `HALFWAY` at 50%.
pub fn trainer(scale: f64, before: &str) -> String {
    format!(
        r#"SCALE={scale}
{before}
steps() {{ awk -v from=$1 -v to=$2 -v scale=$SCALE -v early=${{EARLY:-$SCALE}} 'BEGIN {{
    for (s = from; s < to; s++) printf "\rstep %05d (%.1f%%) | loss: %.6f    ", s, s, (s == 0 ? 1 : s <= 40 ? early : scale) * (3 + 4 * exp(-s / 25)) }}'; }}
steps 0 50
eval "$HALFWAY"
steps 50 100
printf '\n---\nval_bpb: %s\npeak_vram_mb: 2048\n' $SCALE
"#
    )
}

/// Waits half-way until the file `../go` exists, with a worker in a session of its own.
pub const PAUSE: &str =
    "HALFWAY='setsid sleep 600 & echo $! > ../worker; until [ -e ../go ]; do sleep 0.02; done'";

impl Folder {
    /// Set up and committed, with no baseline yet.
    pub fn repository() -> Self {
        let folder = Self::new();
        folder.edit(1.0, "");
        folder.write("prepare.py", "TIME_BUDGET = 4\n");
        folder.git("init -q -b main");
        folder.ok("init --command 'sh train.sh'");
        folder.configure("timeout_seconds = 60");
        folder.git("add -A && git commit -qm start");
        folder
    }

    /// With a measured baseline of 1.0.
    pub fn night() -> Self {
        let folder = Self::repository();
        folder.ok("try -m baseline");
        folder
    }

    pub fn edit(&self, scale: f64, before: &str) {
        self.write("train.sh", trainer(scale, before));
    }

    /// Sets a top-level key of `duse.toml`.
    pub fn configure(&self, line: &str) {
        let key = line.split(' ').next().unwrap();
        let others: String = self
            .read("duse.toml")
            .split_inclusive('\n')
            .filter(|own| !own.starts_with(key))
            .collect();
        self.write("duse.toml", format!("{line}\n{others}"));
    }

    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.sh(&format!("git {arguments}")).exits(0).stdout
    }

    /// The result that `train.sh` is set to give.
    pub fn scale(&self) -> String {
        self.read("train.sh").lines().next().unwrap().replace("SCALE=", "")
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.git("status --porcelain --untracked-files=no -- . ':!duse.toml'"), "");
    }
}
