//! Lets other processes see what the loop is doing, and adds what it spends to its night.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::Coordinator;
use super::options::NightOptions;
use super::queue::Waiting;
use super::slots::Slot;
use crate::night::NightContext;
use crate::night::activity::{Activity, ActivityFile, DeviceActivity, QueuedEdit, Stage};
use crate::os::machine;
use crate::record::{Night, Spending};
use crate::support::text::{now, timestamp};

pub struct Publisher {
    file: ActivityFile,
    /// What the file says.
    written: Activity,
    /// What the loop has spent that its night does not have yet.
    pub unsaved: Spending,
}

impl Publisher {
    pub fn new(
        cx: NightContext<'_>,
        options: &NightOptions,
        night: &Night,
        has_agent: bool,
    ) -> Result<Self> {
        let worktree = xxh3_64(cx.checkout.root().as_os_str().as_encoded_bytes());
        let duration = options.duration.and_then(|own| chrono::TimeDelta::from_std(own).ok());
        let activity = Activity {
            night: night.id,
            host: machine::name(),
            folder: cx.checkout.work_folder.clone(),
            began: now(),
            ends: duration
                .and_then(|own| chrono::Utc::now().checked_add_signed(own))
                .map(timestamp),
            max: options.max,
            has_agent,
            spent: night.spent,
            ..Activity::default()
        };
        let file = ActivityFile::create(cx.store, &format!("{worktree:016x}"))?;
        Ok(Self { file, written: activity, unsaved: Spending::default() })
    }
}

impl Coordinator<'_, '_> {
    pub(super) fn publish(&mut self, stage: Stage) {
        let Publisher { file, written, unsaved } = &mut self.publisher;
        self.slots.count_idle_time(unsaved);
        let mut spent = written.spent;
        // What cannot be saved now waits for the next time.
        if *unsaved != Spending::default()
            && let Ok(sum) = self.cx.store.update(|memory| {
                let night = memory.night_mut(written.night);
                night.spent += *unsaved;
                Ok(night.spent)
            })
        {
            (spent, *unsaved) = (sum, Spending::default());
        }
        let device = |slot: &Slot| DeviceActivity {
            name: slot.device.name.clone(),
            run: slot.run.as_ref().map(|run| run.id),
        };
        let queued = |waiting: &Waiting| QueuedEdit {
            dimension: waiting.edit.request.dimension.clone().unwrap_or_default(),
            delta: waiting.edit.request.delta.clone(),
            rerun_of: waiting.rerun_of(),
        };
        let activity = Activity {
            experiments: self.tally.experiments.len(),
            stage,
            devices: self.slots.all.iter().map(device).collect(),
            turns: self.turns.running.iter().map(|(_, turn)| turn.clone()).collect(),
            queue: self.queue.iter().map(queued).collect(),
            obstacle: self.obstacle.clone(),
            agent_pause: self.turns.pause_cause().map(str::to_owned),
            spent,
            ..written.clone()
        };
        if activity != *written {
            file.write(&activity);
            *written = activity;
        }
    }
}
