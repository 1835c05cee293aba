//! The text of each event.

use std::path::Path;

use crate::os::files::shown;
use crate::record::State;
use crate::record::direction::way;
use crate::record::event::{DirectionEvidence, Event, RestoreCause, RunProgress};
use crate::report::records::experiment_account;
use crate::support::error::hint_of;
use crate::support::numbers::{counted, number, some_of};
use crate::support::text::one_line;

/// The text of an event, unless only the progress bar shows it.
pub fn of(event: Event<'_>) -> Option<String> {
    Some(match event {
        Event::HandEditKept { file, entries_gone, saved } => {
            let gone = (entries_gone > 0).then(|| format!(", with {entries_gone} fewer entries"));
            format!(
                "{} was edited by hand, and the edit stands{}; the version before it is {}",
                shown(file),
                gone.unwrap_or_default(),
                shown(saved)
            )
        }
        Event::FileRestored { file, cause } => {
            let cause = match cause {
                RestoreCause::Missing => "it was missing",
                RestoreCause::RolledBackByGit => {
                    "git had put an earlier version in its place (`duse remove` deletes a record)"
                }
            };
            format!("restored {}: {cause}", shown(file))
        }
        Event::RepairFailed(error) => format!("warning: {error:#}"),
        Event::LockTakenOver(lock) => {
            format!("took over {}, which another host had left", shown(lock))
        }
        Event::StockFileSetAside { file, saved, had_grown } => {
            let advice =
                if had_grown { ", and `duse import` adds any new rows from it" } else { "" };
            format!("duse writes {}; yours is now {}{advice}", shown(file), shown(saved))
        }
        Event::WriteDelayed { error, limit } => {
            format!("warning: {error:#}; trying again for {} s", limit.as_secs())
        }

        Event::NotUtf8 { file, line } => format!(
            "warning: {}, line {line}: bytes that are not UTF-8 are read as \u{fffd}; save the \
             file as UTF-8 to keep them",
            shown(file)
        ),
        Event::DirectionGuessed { metric, evidence } => {
            let evidence = match evidence {
                DirectionEvidence::Keeps => "the kept results",
                DirectionEvidence::Name => "its name",
                DirectionEvidence::QuotedName => "the name that the descriptions give it",
            };
            let [way, other] = [metric.higher_is_better, !metric.higher_is_better].map(way);
            format!(
                "going by {evidence}, a {way} {} is better; if not, run `duse metric \
                 --{other}-is-better`",
                metric.name
            )
        }
        Event::DirectionContradicted { metric } => format!(
            "the file's keeps go against {}; if they are right, `duse metric` corrects it",
            metric.describe()
        ),
        Event::VerdictUnknown { word, lines } => format!(
            "line {}: the verdict `{word}` is not understood, and is no keep; `duse amend ID \
             --status keep` makes it one",
            some_of(&Vec::from_iter(lines.iter().map(usize::to_string)))
        ),

        Event::AgentAsked { dimension } => format!("asking the agent for a change in {dimension}"),
        Event::AgentPassed { dimension, why, saved } => {
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            format!("the agent passed on {dimension}{why}{}", set_aside(saved))
        }
        Event::EditSentBack { delta, cause } => {
            format!("no run for \"{}\": {cause}", one_line(delta, 100))
        }
        Event::TunerStaysOut(error) => format!("warning: the tuner stays out: {error:#}"),
        Event::BaselineDoubted(error) => format!("{error:#}, so both are measured again"),
        Event::DeviceTrails { device, by } => format!(
            "warning: beside the others, device {device} gives the baseline's code a result that is \
             worse by {}. The first keep has to make up for that",
            number(by)
        ),
        Event::KeepDropped { id, commit: Ok(commit) } => {
            format!("#{id} is dropped, by commit {commit:.7}")
        }
        Event::KeepDropped { id, commit: Err(error) } => {
            format!("warning: #{id} is not dropped: {}", with_hint(error))
        }
        Event::NotificationFailed(cause) => format!("warning: {cause}"),
        Event::NightNotVerified(error) => {
            format!("warning: the gain is not verified: {}", with_hint(error))
        }
        Event::RunStarted { id, device, dimension, delta, paths, rerun_of } => {
            let device = device.map(|name| format!(" on device {name}"));
            let again = rerun_of.map(|id| format!(", as a rerun of #{id}"));
            let dimension = dimension.map(|name| format!(" [{name}]"));
            let files = (!paths.is_empty()).then(|| format!(" ({})", some_of(paths)));
            let [device, again, dimension, files] =
                [device, again, dimension, files].map(Option::unwrap_or_default);
            format!("#{id} starts{device}{again}:{dimension} {}{files}", one_line(delta, 200))
        }
        Event::TurnFailed { cause, pause } if pause.is_zero() => format!("{cause}\nasking again"),
        Event::TurnFailed { cause, pause } => {
            format!("{cause}\nasking again in {:.0} s", pause.as_secs_f64().ceil())
        }
        Event::NightPaused(error) => format!("the loop waits: {}", with_hint(error)),
        Event::NightResumed => "the loop goes on".to_owned(),
        Event::EditSetAside { saved } => {
            format!("the agent's edit got no run, and is saved in {}", shown(saved))
        }
        Event::CommitIsEdit(commit) => {
            format!("the edit is commit {commit:.7}, which a discard undoes")
        }
        Event::ProtectedMissing(entry) => {
            format!("warning: `protected` names {entry}, which does not exist")
        }
        Event::RunProgressed(progress) => run_progress(progress),
        Event::RunEnded(report) => experiment_account(report).trim_end().to_owned(),
        Event::RunAbandoned { id } => {
            format!("#{id} is recorded as unfinished: duse ended before the run did")
        }
        Event::RunSettled { record, is_undone, remarks } => {
            let (id, state) = (record.id, record.label());
            let done = match record.state() {
                _ if is_undone => {
                    format!(
                        "cleaning up after #{id} ({state}); `duse restore {id}` brings its edit back"
                    )
                }
                State::Keep => format!("committing the keep #{id}"),
                _ => return None,
            };
            remarks.iter().fold(done, |text, remark| format!("{text}\nnote: {remark}"))
        }
        Event::VerifyStarted { night, codes, seeds } => {
            format!("verifying night {night}: {} on {seeds} seeds", counted(codes * seeds, "run"))
        }
        Event::VerifyRunEnded { metric, code, seed, result } => match result {
            Ok(value) => format!("seed {seed}, {code}: {}", metric.format_value(Some(value))),
            Err(reason) => format!("seed {seed}, {code}: {reason}"),
        },

        Event::SearchStarted { name, folder, budget, seed, .. } => {
            format!(
                "searching {name} in {}: {}, seed {seed}",
                shown(folder),
                counted(budget, "task")
            )
        }
        Event::TaskEnded(_) | Event::SearchEnded => return None,
        Event::ResultLost { id, time: Some(time) } => format!("not saved: #{id} took {time} us"),
        Event::ResultLost { id, time: None } => format!("not saved: #{id} failed"),
        Event::ConditionsChanged => {
            "the task or the device has changed, so the best kernels are measured again".to_owned()
        }
        Event::OutputSetAside { path, saved } => {
            format!(
                "{} is not known to be duse's own, so it is kept as {}",
                shown(path),
                shown(saved)
            )
        }
        Event::SandboxSuspected => "candidates run in a sandbox; if it is in the way, open a path \
                                    with --readable, or with `writable` in task.toml"
            .to_owned(),
        Event::TaskSkipped { name, error } => format!("warning: {name} is left out: {error:#}"),

        Event::MeasuringModel(tasks) => format!("measuring the model with {}", tasks.join(", ")),
        Event::TaskWarning(text) => format!("warning: {text}"),
        Event::WaitingForDevice(name) => {
            format!("waiting for device {name}, which another duse is using")
        }
        Event::ComparisonFailed { with, reason } => {
            format!("warning: there is no comparison with {with}: {reason}")
        }
        Event::ExportFailed { id, reason } => {
            format!("warning: #{id} is not exported, because its file fails by itself: {reason}")
        }
        Event::RequestRetried { cause, pause } => {
            format!("warning: {cause}; trying again in {:.0} s", pause.as_secs_f64().ceil())
        }
        Event::WaitingForCluster => {
            "waiting for a Slurm job that checks the task; `squeue --me` shows its state".to_owned()
        }
        Event::ClusterReady { hardware } => format!("the jobs run on {hardware}"),
        Event::JobResubmitted { cause } => format!("warning: {cause}; submitting it again"),
    })
}

pub fn run_progress(RunProgress { id, is_queued, seconds, share, loss }: RunProgress) -> String {
    let share = share.map(|share| format!(", {:.0}% of the budget", 100.0 * share));
    match (seconds, loss) {
        _ if is_queued => format!("#{id} waits in Slurm's queue"),
        (None, _) => format!("#{id} running"),
        (Some(seconds), None) => format!("#{id} running for {seconds:.0} s, no loss yet"),
        (Some(seconds), Some(loss)) => {
            format!("#{id} running for {seconds:.0} s{}, loss {loss:.4}", share.unwrap_or_default())
        }
    }
}

fn with_hint(error: &anyhow::Error) -> String {
    let hint = hint_of(error).map(|hint| format!("\nhint: {hint}"));
    format!("{error:#}{}", hint.unwrap_or_default())
}

fn set_aside(saved: Option<&Path>) -> String {
    saved.map(|path| format!("; its edit is saved in {}", shown(path))).unwrap_or_default()
}
