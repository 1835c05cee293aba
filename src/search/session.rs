//! One task's search from start to finish: prove the set-up, search, confirm, and write the result.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::context::{Author, DrawLineage, SearchContext};
use super::controller::Search;
use super::ending::{Ending, StopAt};
use super::finalists::Finals;
use super::generate::Generator;
use super::generate::model::{GeneratorContext, ModelGenerator};
use super::generate::prompt::Prompter;
use super::generate::reply::Entry;
use super::generate::tuner::TunerGenerator;
use super::judge::SearchJudge;
use super::limit::limit_for;
use super::outputs;
use super::parameters::ModelOptions;
use super::renewal::{Digest, bring_up_to_date};
use super::stop::StopReason;
use super::summary::{LOGS, Summary};
use super::task_info::{Rules, TaskInfo};
use super::trials::Trials;
use super::winner::Export;
use crate::evaluate::{Candidate, PreparedTask, Survey, Task};
use crate::llm::meter::Meter;
use crate::llm::{LlmBackend, Usage};
use crate::memory::{Memory, Store};
use crate::os::files::shown;
use crate::record::Metric;
use crate::record::event::Event;
use crate::support::error::{misuse, problem};
use crate::tune::knobs::Space;
use crate::tune::tuner::{Strategy, Tuner};

/// A task that is ready to be searched. Nothing has been written or spent yet.
pub struct Session<'a> {
    context: &'a SearchContext<'a>,
    task: &'a Task,
    began: Instant,
    prepared: PreparedTask,
    survey: Survey,
    starter: Option<Candidate>,
    input: GeneratorInput,
}

/// What one task's generator is made from.
enum GeneratorInput {
    Tuner(Strategy, Space),
    Model { backend: Arc<LlmBackend>, prompter: Box<Prompter>, repairs: usize },
}

pub fn read_starter(task: &Task, given: Option<&Path>) -> Result<Option<Candidate>> {
    given.or(task.starter.as_deref()).map(|path| task.read_candidate(path)).transpose()
}

pub fn knobs_of(task: &Task, starter: Option<&Candidate>) -> Result<Space> {
    let starter = starter.ok_or_else(|| {
        misuse(
            "there is nobody to write candidates",
            "give --model or --agent, or a --starter with `tune:` knobs for the tuner",
        )
    })?;
    Space::parse(&starter.code, &task.sizes()).map_err(|cause| {
        problem(
            format!("{}: {cause}", starter.file_name),
            "without --model or --agent, the starter needs knobs such as: #define TILE 32 // tune: 8 16 32 64",
        )
    })
}

impl<'a> Session<'a> {
    pub fn prepare(context: &'a SearchContext<'a>, task: &'a Task) -> Result<Self> {
        let (settings, began) = (context.settings, Instant::now());
        let starter = read_starter(task, settings.starter.as_deref())?;
        let prepare = || -> Result<_> {
            let prepared = PreparedTask::prepare(task, &context.evaluation)?.emit_warnings();
            Ok((prepared.survey(), prepared))
        };
        let ((survey, prepared), input) = match &context.author {
            Author::Tuner(strategy) => {
                let space = knobs_of(task, starter.as_ref())?;
                (prepare()?, GeneratorInput::Tuner(*strategy, space))
            }
            Author::Model(backend, options, template) => {
                let ModelOptions { repairs, tunes, ref prompt, .. } = **options;
                for starter in starter.iter().filter(|_| tunes) {
                    for fault in Space::read(&starter.code, &task.sizes()).faults {
                        let warning = format!("{}: {fault}", starter.file_name);
                        context.events.emit(Event::TaskWarning(&warning));
                    }
                }
                let (survey, prepared) = prepare()?;
                let (facts, template) =
                    (&prepared.facts_for(starter.as_ref()), template.as_ref().clone());
                let prompter =
                    Box::new(Prompter::new(task, facts, &survey, tunes, template, prompt)?);
                let backend = Arc::clone(backend);
                ((survey, prepared), GeneratorInput::Model { backend, prompter, repairs })
            }
        };
        Ok(Self { context, task, began, prepared, survey, starter, input })
    }

    /// Searches, in a folder whose lock the caller holds. An error in the search itself is the
    /// [`StopReason`], and comes with the summary of what was found before it.
    pub fn run(self, store: &Store) -> Result<(Summary, StopReason)> {
        let SearchContext { settings, meter, events, cancel, .. } = self.context;
        let file_name = self.file_name();
        let mut judge = SearchJudge::new(&self.prepared, &self.prepare_folder(store)?, file_name);
        judge.diagnoses = matches!(self.input, GeneratorInput::Model { .. });
        let (judge, framework_may_win) = (&judge, settings.allow_framework);
        let finals = Finals { store, cancel, judge, file_name, framework_may_win };
        let profile = &self.prepared.profile;
        let rules = Rules::new(&settings.evaluation, settings.allow_framework);
        let info = TaskInfo::new(self.task, &profile.facts, rules);
        let memory = bring_up_to_date(&finals, &Digest::new(self.task, profile)?, &info)?;

        judge.expect_evaluator_noise(&memory);
        let (mut generator, budget) = self.generator(&memory);
        self.announce(&memory, budget);
        drop(memory);
        let (parameters, reached_cap) = (&settings.parameters, &|| meter.reached_cap());
        let (plateau, stop_at, survey) = (settings.plateau, settings.stop_at, &self.survey);
        let ending = Ending { plateau, stop_at, survey, framework_may_win };
        let tuner = match &self.input {
            GeneratorInput::Model { prompter, .. } => prompter.tuner.as_ref(),
            GeneratorInput::Tuner(..) => None,
        };
        let trials = tuner.map(|tuner| {
            Trials::new(
                tuner,
                profile.devices,
                file_name,
                framework_may_win,
                parameters.parent.rng(),
            )
        });
        let generator = &mut *generator;
        let stop =
            Search { store, cancel, parameters, ending, generator, trials, judge, reached_cap }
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
        if matches!(stop, StopReason::StarterFailed | StopReason::SameFailure)
            && profile.is_confined
        {
            events.emit(Event::SandboxSuspected);
        }
        let conclusion = Conclusion {
            task: self.task,
            prepared: &self.prepared,
            survey,
            finals: &finals,
            is_final,
            torch_compile: settings.evaluation.torch_compile,
            stop_reason: stop.describe(),
            usage: meter.caps.priced(Meter::spent_in(&store.folder().join(LOGS))),
            began: self.began,
            draw_lineage: self.context.draw_lineage,
        };
        let summary = conclusion.write()?;
        if matches!(stop_at, StopAt::Limit | StopAt::Either) && summary.limit.is_none() {
            events.emit(Event::TaskWarning(
                "--stop-at had no limit to stop at, since none is known for this task",
            ));
        }
        Ok((summary, stop))
    }

    /// The name that every candidate's file gets, if the starter or the task fixes one.
    fn file_name(&self) -> Option<&str> {
        let starters = self.starter.as_ref().map(|starter| &starter.file_name);
        starters.or(self.prepared.profile.facts.file_name.as_ref()).map(String::as_str)
    }

    /// Makes the folder a kernel memory with a log folder, and gives the memory.
    fn prepare_folder(&self, store: &Store) -> Result<Memory> {
        store.update(|memory| {
            memory.adopt(&Metric::gen_time())?;
            if let GeneratorInput::Tuner(_, space) = &self.input {
                let has_others = memory
                    .settings
                    .dimensions
                    .as_ref()
                    .is_some_and(|own| *own != space.dimensions());
                ensure!(
                    !(has_others && memory.records.is_empty()),
                    problem(
                        format!(
                            "the duse.toml in {} has [dimensions] of its own",
                            shown(&memory.folder)
                        ),
                        "the tuner's dimensions are its knobs: name a new folder with --dir",
                    )
                );
                memory.replace_dimensions(space.dimensions());
            }
            Ok(())
        })?;
        let (memory, logs) = (store.read()?, store.folder().join(LOGS));
        if memory.records.is_empty() && logs.exists() {
            // Replies to an earlier memory's prompts must not pass for this one's.
            outputs::set_aside(&logs, &store.events)?;
        }
        std::fs::create_dir_all(&logs)?;
        self.context.meter.count(Meter::spent_in(&logs));
        Ok(memory)
    }

    /// The generator, and the most tasks that the search can come to with it.
    fn generator(&self, memory: &Memory) -> (Box<dyn Generator + '_>, usize) {
        let budget = self.context.settings.parameters.max_total_tasks;
        let file_name = self.file_name().map(str::to_owned);
        match &self.input {
            GeneratorInput::Tuner(strategy, space) => {
                let tuner = Tuner::new(*strategy, space.clone(), memory);
                let budget = budget.min(tuner.untried().saturating_add(memory.records.len()));
                (
                    Box::new(TunerGenerator { tuner, file_name: file_name.unwrap_or_default() }),
                    budget,
                )
            }
            GeneratorInput::Model { backend, prompter, repairs } => {
                let context = Arc::new(GeneratorContext {
                    backend: Arc::clone(backend),
                    meter: Arc::clone(&self.context.meter),
                    logs: memory.folder.join(LOGS),
                    file_name,
                    entry: Entry::of(&self.prepared.profile.facts),
                    repairs: *repairs,
                });
                (
                    Box::new(ModelGenerator { context, prompter, starter: self.starter.clone() }),
                    budget,
                )
            }
        }
    }

    fn announce(&self, memory: &Memory, budget: usize) {
        // A starter that failed gets another try.
        let redone = usize::from(self.starter.is_some() && memory.has_one_unmeasured_record());
        let finished = memory.records.iter().skip(redone).filter(|own| own.state().has_verdict());
        self.context.events.emit(Event::SearchStarted {
            name: &self.task.name,
            folder: &memory.folder,
            budget,
            seed: self.context.settings.parameters.parent.seed.unwrap_or_default(),
            finished: &Vec::from_iter(finished),
        });
    }
}

/// How a search has ended.
pub(super) struct Conclusion<'a> {
    pub task: &'a Task,
    pub prepared: &'a PreparedTask,
    pub survey: &'a Survey,
    pub finals: &'a Finals<'a>,
    /// Whether the finals ran to their end.
    pub is_final: bool,
    /// Whether the winner is compared with `torch.compile`.
    pub torch_compile: bool,
    pub stop_reason: String,
    pub usage: Usage,
    pub began: Instant,
    pub draw_lineage: DrawLineage,
}

impl Conclusion<'_> {
    /// Writes the result files.
    pub fn write(self) -> Result<Summary> {
        let Self { task, prepared, finals, is_final, torch_compile, .. } = self;
        let (store, name) = (finals.store, &task.name);
        let memory = store.read()?;
        let mut summary = Summary::of(&memory, name, finals.framework_may_win, is_final);
        Export { task, prepared, finals, is_final, torch_compile }.write(&memory, &mut summary)?;
        let best =
            summary.best_implementations.first().map(|best| memory.get(best.id)).transpose()?;
        summary.limit = best.and_then(|best| limit_for(best, &memory, self.survey));
        summary.limit_takes_all_cores = prepared.profile.facts.has_c_threads();
        summary.usage = self.usage;
        summary.verified_on = self.prepared.profile.facts.conditions.clone();
        summary.stop_reason = self.stop_reason;
        summary.elapsed_time = self.began.elapsed().as_millis() as f64 / 1e3;
        summary.write(store, &(self.draw_lineage)(&memory, name))?;
        Ok(summary)
    }
}
