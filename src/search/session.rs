//! One task's search from start to finish: prove the set-up, search, confirm, and write the result.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::controller::Search;
use super::finalists::{Finals, candidate_of};
use super::generate::Generator;
use super::generate::model::{GeneratorContext, ModelGenerator};
use super::generate::prompt::Prompter;
use super::generate::tuner::TunerGenerator;
use super::judge::SearchJudge;
use super::outputs;
use super::parameters::{GeneratorChoice, ModelOptions, SearchSettings};
use super::stop::StopReason;
use super::summary::{LOGS, Summary};
use crate::evaluate::{Candidate, EvalContext, Origin, PreparedTask, Profile, Task};
use crate::llm::LlmBackend;
use crate::llm::meter::Meter;
use crate::memory::{Memory, Private, Store};
use crate::os::files::{read_source, read_text, replace_file, shown};
use crate::record::Metric;
use crate::record::event::{Event, Events};
use crate::support::cancel::Cancel;
use crate::support::error::{misuse, problem};
use crate::tune::knobs::Space;
use crate::tune::tuner::{Strategy, Tuner};

/// Gives the lineage graph of a memory, under a title.
pub type DrawLineage = fn(&Memory, &str) -> String;

/// What the tasks of one command share.
pub struct SearchContext<'a> {
    pub settings: &'a SearchSettings,
    author: Author<'a>,
    pub meter: Arc<Meter>,
    pub events: Events,
    pub cancel: Cancel,
    evaluation: EvalContext,
    draw_lineage: DrawLineage,
}

impl<'a> SearchContext<'a> {
    /// Fails if a key is missing.
    pub fn new(
        settings: &'a SearchSettings,
        draw_lineage: DrawLineage,
        events: &Events,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (author, origin) = match &settings.generator {
            GeneratorChoice::Tuner(strategy) => (Author::Tuner(*strategy), Origin::Tuner),
            GeneratorChoice::Model(options) => {
                let backend = LlmBackend::new(&options.backend, options.reply_timeout)?;
                let origin = Origin::Model(backend.key_variable());
                (Author::Model(Arc::new(backend), options), origin)
            }
        };
        Ok(Self {
            settings,
            author,
            meter: Arc::new(Meter::new(settings.caps.clone(), events, cancel)),
            events: events.clone(),
            cancel: cancel.clone(),
            evaluation: EvalContext::new(&settings.evaluation, origin, events, cancel)?,
            draw_lineage,
        })
    }
}

/// A task that is ready to be searched. Nothing has been written or spent yet.
pub struct Session<'a> {
    context: &'a SearchContext<'a>,
    task: &'a Task,
    began: Instant,
    prepared: PreparedTask,
    starter: Option<Candidate>,
    source: Source,
}

/// Who makes the candidates of every task.
enum Author<'a> {
    Tuner(Strategy),
    Model(Arc<LlmBackend>, &'a ModelOptions),
}

/// What one task's generator is made from.
enum Source {
    Tuner(Strategy, Space),
    Model { backend: Arc<LlmBackend>, prompter: Box<Prompter>, repairs: usize },
}

pub fn read_starter(task: &Task, given: Option<&Path>) -> Result<Option<Candidate>> {
    let read = |path: &Path| {
        Ok(Candidate {
            file_name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            code: read_source(path)?,
        })
    };
    given.or(task.starter.as_deref()).map(read).transpose()
}

pub fn knobs_of(starter: Option<&Candidate>) -> Result<Space> {
    let starter = starter.ok_or_else(|| {
        misuse(
            "there is nobody to write candidates",
            "give --model or --agent, or a --starter with `tune:` knobs for the tuner",
        )
    })?;
    Space::parse(&starter.code).map_err(|cause| {
        problem(
            format!("{}: {cause}", starter.file_name),
            "give --model or --agent, or add a knob: #define TILE 32 // tune: 8 16 32 64",
        )
    })
}

impl<'a> Session<'a> {
    pub fn prepare(context: &'a SearchContext<'a>, task: &'a Task) -> Result<Self> {
        let (settings, began) = (context.settings, Instant::now());
        let starter = read_starter(task, settings.starter.as_deref())?;
        let (prepared, source) = match &context.author {
            Author::Tuner(strategy) => {
                let space = knobs_of(starter.as_ref())?;
                (
                    PreparedTask::prepare(task, &context.evaluation)?.emit_warnings(),
                    Source::Tuner(*strategy, space),
                )
            }
            Author::Model(backend, options) => {
                let prepared = PreparedTask::prepare(task, &context.evaluation)?.emit_warnings();
                let prompter = Prompter::new(task, &prepared.profile.facts, &options.prompt)?;
                (
                    prepared,
                    Source::Model {
                        backend: Arc::clone(backend),
                        prompter: Box::new(prompter),
                        repairs: options.repairs,
                    },
                )
            }
        };
        Ok(Self { context, task, began, prepared, starter, source })
    }

    /// The caller holds the folder's lock. An error in the search itself is in the [`StopReason`].
    pub fn run(self, store: &Store) -> Result<(Summary, StopReason)> {
        let (SearchContext { settings, meter, events, cancel, .. }, task, prepared) =
            (self.context, self.task, &self.prepared);
        let logs = store.folder().join(LOGS);
        let memory = store
            .update(|memory| {
                memory.adopt(&Metric::gen_time())?;
                if let Source::Tuner(_, space) = &self.source {
                    if memory.records.is_empty()
                        && memory
                            .settings
                            .dimensions
                            .as_ref()
                            .is_some_and(|own| *own != space.dimensions())
                    {
                        let message = format!(
                            "the duse.toml in {} has [dimensions] of its own",
                            shown(&memory.folder)
                        );
                        return Err(problem(
                            message,
                            "the tuner's dimensions are its knobs: name a new folder with --dir",
                        ));
                    }
                    memory.replace_dimensions(space.dimensions());
                }
                Ok(())
            })
            .and_then(|()| store.read())?;
        if memory.records.is_empty() && logs.exists() {
            // Replies to an earlier memory's prompts must not pass for this one's.
            outputs::set_aside(&logs, events)?;
        }
        std::fs::create_dir_all(&logs)?;
        meter.count(Meter::spent_in(&logs));
        let file_name = self.starter.as_ref().map(|starter| starter.file_name.clone()).or(prepared
            .profile
            .facts
            .file_name
            .clone());
        let judge = &SearchJudge::new(prepared, &memory, file_name.as_deref());
        let finals = Finals {
            store,
            cancel,
            judge,
            file_name: file_name.as_deref(),
            framework_may_win: settings.allow_framework,
        };
        let is_renewed = self.renew_if_changed(&finals)?;
        let is_outdated = memory.ranked().iter().any(|record| !judge.has_current_checks(record));
        if is_outdated {
            finals.recheck()?;
        }
        let memory = if is_renewed || is_outdated { store.read()? } else { memory };
        judge.expect_reference_times(memory.reference_times(|_| true));

        let mut budget = settings.parameters.max_total_tasks;
        let mut generator: Box<dyn Generator> = match self.source {
            Source::Tuner(strategy, space) => {
                let tuner = Tuner::new(strategy, space, &memory);
                budget = budget.min(tuner.untried().saturating_add(memory.records.len()));
                Box::new(TunerGenerator { tuner, file_name: file_name.clone().unwrap_or_default() })
            }
            Source::Model { backend, prompter, repairs } => {
                let context = GeneratorContext {
                    backend,
                    meter: Arc::clone(meter),
                    logs: logs.clone(),
                    file_name: file_name.clone(),
                    repairs,
                };
                Box::new(ModelGenerator {
                    context: Arc::new(context),
                    prompter: *prompter,
                    starter: self.starter.clone(),
                })
            }
        };
        let seed = settings.parameters.parent.seed.unwrap_or_default();
        // A starter that failed gets another try.
        let redone = usize::from(self.starter.is_some() && memory.has_one_unmeasured_record());
        let finished = memory.records.iter().skip(redone).filter(|own| own.state().has_verdict());
        events.emit(Event::SearchStarted {
            name: &task.name,
            folder: store.folder(),
            budget,
            seed,
            finished: &Vec::from_iter(finished),
        });
        drop(memory);
        let stop = Search {
            store,
            cancel,
            parameters: &settings.parameters,
            generator: &mut *generator,
            judge,
            reached_cap: &|| meter.reached_cap(),
        }
        .run();
        events.emit(Event::SearchEnded);
        let stop = stop?;
        let confirmed = finals.confirm();
        let is_final = confirmed.is_ok() && !cancel.is_cancelled();
        let stop = match confirmed {
            Err(error) => StopReason::Error(error),
            Ok(()) if !is_final && stop.drains() => StopReason::Interrupted,
            Ok(()) => stop,
        };

        let memory = store.read()?;
        let mut summary = Summary::of(&memory, &task.name, settings.allow_framework, is_final);
        let winner = summary
            .best_implementations
            .first()
            .filter(|_| settings.evaluation.torch_compile && is_final);
        if let Some(candidate) = winner.and_then(|winner| {
            candidate_of(&memory, memory.get(winner.id).ok()?, file_name.as_deref())
        }) {
            summary.speedup_over_torch_compile = prepared.speedup_over_compiled(&candidate)?;
        }
        if matches!(stop, StopReason::StarterFailed | StopReason::SameFailure)
            && prepared.profile.is_confined
        {
            events.emit(Event::SandboxSuspected);
        }
        summary.usage = Meter::spent_in(&logs);
        summary.cost = meter.caps.cost(summary.usage);
        summary.verified_on = prepared.profile.facts.conditions.clone();
        summary.stop_reason = stop.describe();
        summary.elapsed_time = self.began.elapsed().as_millis() as f64 / 1e3;
        summary.write(store, &memory, &(self.context.draw_lineage)(&memory, &task.name))?;
        Ok((summary, stop))
    }

    /// Says whether the memory's times were measured again.
    fn renew_if_changed(&self, finals: &Finals<'_>) -> Result<bool> {
        let Profile { facts, hardware, .. } = &self.prepared.profile;
        let described = serde_json::to_vec(&(
            &facts.files,
            &facts.conditions,
            self.task.fingerprint(),
            hardware,
        ))?;
        let (file, now) =
            (finals.store.path(Private::Conditions), format!("{:016x}", xxh3_64(&described)));
        let before = read_text(&file).ok();
        let has_changed = before.as_ref().is_some_and(|before| *before != now)
            && !finals.store.read()?.records.is_empty();
        if has_changed {
            self.context.events.emit(Event::ConditionsChanged);
            if !finals.renew()? {
                return Err(anyhow::anyhow!(crate::support::cancel::INTERRUPTED));
            }
        }
        if before.as_ref() != Some(&now) {
            replace_file(&file, now.as_bytes())?;
        }
        Ok(has_changed)
    }
}
