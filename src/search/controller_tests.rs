//! The controller alone, with a scripted generator and evaluator.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::*;
use crate::decide::parent::ParentOptions;
use crate::evaluate::{Candidate, Survey, Verdict};
use crate::memory::Location;
use crate::policy::inspiration::Tier;
use crate::policy::parent;
use crate::policy::timing::Timing;
use crate::record::event::{Event, Events};
use crate::record::{Metric, State};
use crate::search::ending::StopAt;
use crate::search::generate::{Offer, TaskProposal};
use crate::support::cancel::Cancel;

/// Task n's code is `script(n)` and then n, so that no two are the same.
struct Scripted {
    script: Box<dyn Fn(u64) -> String>,
    has_starter: bool,
    limit: usize,
    offers: RefCell<Vec<Offer>>,
    /// The id and the state of each record that it has heard of.
    heard: Vec<(u64, State)>,
}

impl Scripted {
    fn new(script: impl Fn(u64) -> String + 'static) -> Self {
        Self {
            script: Box::new(script),
            has_starter: false,
            limit: usize::MAX,
            offers: RefCell::default(),
            heard: Vec::new(),
        }
    }

    fn next(&self, offer: &Offer) -> Option<TaskProposal> {
        self.offers.borrow_mut().push(offer.clone());
        let number = self.offers.borrow().len() as u64;
        let code = (self.script)(number).replace("{n}", &number.to_string());
        (self.offers.borrow().len() <= self.limit).then(|| TaskProposal {
            parent: offer.parent,
            dimension: offer.dimension.clone(),
            delta: "scripted".into(),
            facts: serde_json::Map::new(),
            write: Writer::of(Candidate { file_name: "k.c".into(), code }),
        })
    }
}

impl Generator for Scripted {
    fn starter(&self) -> Option<TaskProposal> {
        self.has_starter.then(|| self.next(&Offer::default()))?
    }

    fn propose(&self, offer: &Offer, _: &Memory, _: &mut StdRng) -> Result<Option<TaskProposal>> {
        Ok(self.next(offer))
    }

    fn resume(&self, _: &Record, _: &Memory, _: &mut StdRng) -> Result<Writer> {
        Ok(self.next(&Offer::default()).unwrap().write)
    }

    fn observe(&mut self, record: &Record) {
        self.heard.push((record.id, record.state()));
    }
}

/// Reads the code's first word as its time, after calling `before` on the code.
struct Clock<F>(F);

impl<F: Fn(&str) + Sync> Judge for Clock<F> {
    fn judge(&self, Candidate { code, .. }: &Candidate, _: Option<f64>) -> Result<Verdict> {
        self.0(code);
        anyhow::ensure!(!code.starts_with("broken"), "the machine is broken");
        Ok(match code.split(' ').next().unwrap().parse() {
            Ok(gen_time) => Verdict::Correct(
                Timing { gen_time, base_time: Some(1000.0), ..Timing::default() }.into(),
            ),
            Err(_) => Verdict::Rejected(Rejection::new(RejectionKind::Crash, code)),
        })
    }

    fn check_machine(&self) -> Result<()> {
        Ok(())
    }
}

/// A budget, a number of slots and a number of initial tasks, with a seed and no random factor.
fn tasks(max_total_tasks: usize, max_concurrent: usize, initial_task_count: usize) -> Parameters {
    let rule = parent::Rule { random_factor: 0.0, ..parent::Rule::default() };
    let parent = ParentOptions { rule, inspirations: 3, seed: Some(1) };
    Parameters { max_total_tasks, max_concurrent, initial_task_count, tasks_per_parent: 1, parent }
}

fn search_until(
    parameters: Parameters,
    generator: &mut Scripted,
    judge: &dyn Judge,
    cancel: &Cancel,
) -> (StopReason, Vec<Record>) {
    let folder = tempfile::tempdir().unwrap();
    let reported = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&reported);
    let events = Events::to(move |event| {
        counter.fetch_add(matches!(event, Event::TaskEnded(_)).into(), SeqCst);
    });
    let store = &Store::new(Location::at(folder.path()).unwrap(), events);
    store.update(|memory| memory.adopt(&Metric::gen_time())).unwrap();

    let survey = &Survey::default();
    let ending = Ending { plateau: 8, stop_at: StopAt::Budget, survey, framework_may_win: false };
    let (parameters, reached_cap) = (&parameters, &|| None);
    let stop =
        Search { store, cancel, parameters, ending, generator, trials: None, judge, reached_cap }
            .run()
            .unwrap();
    let records = store.read().unwrap().records;
    assert_eq!(reported.load(SeqCst), records.len());
    assert!(records.iter().all(|record| record.state() != State::Running));
    (stop, records)
}

fn search(parameters: Parameters, generator: &mut Scripted) -> (StopReason, Vec<Record>) {
    search_until(parameters, generator, &Clock(|_: &str| {}), &Cancel::default())
}

fn ever_faster() -> Scripted {
    Scripted::new(|number| format!("{} {{n}}", 1000 - number))
}

fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the controller stalled");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_budget_is_spent_exactly_and_the_queue_is_first_in_first_out() {
    let order = Mutex::new(Vec::new());
    let judge = Clock(|code: &str| {
        order.lock().unwrap().push(code.split(' ').nth(1).unwrap().parse::<u64>().unwrap())
    });
    let parameters = Parameters { tasks_per_parent: 4, ..tasks(10, 1, 3) };
    let (stop, records) = search_until(parameters, &mut ever_faster(), &judge, &Cancel::default());
    assert!(matches!(stop, StopReason::Budget));
    assert_eq!(order.into_inner().unwrap(), Vec::from_iter(1..=10));
    let parents: Vec<u64> = records.iter().map(|record| record.parent.unwrap_or(0)).collect();
    assert_eq!(parents, [0, 0, 0, 3, 3, 3, 3, 7, 7, 7]);
    assert_eq!((records[2].selection_count, records[9].generation), (Some(1), Some(2)));
    assert_ne!(records[3].dimension, records[4].dimension);
}

#[test]
fn a_slow_task_holds_up_no_other_slot_and_the_pool_has_its_size() {
    let (active, peak, ended) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let judge = Clock(|code: &str| {
        peak.fetch_max(active.fetch_add(1, SeqCst) + 1, SeqCst);
        wait_for(|| peak.load(SeqCst) >= 3 && (!code.ends_with(" 1") || ended.load(SeqCst) == 19));
        active.fetch_sub(1, SeqCst);
        ended.fetch_add(1, SeqCst);
    });
    let (_, records) =
        search_until(tasks(20, 3, 8), &mut ever_faster(), &judge, &Cancel::default());
    assert_eq!((peak.into_inner(), records[0].value), (3, Some(999.0)));
    assert_eq!(records.iter().filter(|record| record.measured().is_some()).count(), 20);
}

#[test]
fn initial_tasks_go_on_until_one_succeeds() {
    let mut generator =
        Scripted::new(|number| if number < 5 { "wrong {n}" } else { "10 {n}" }.into());
    let (_, records) = search(tasks(6, 1, 2), &mut generator);
    let parents: Vec<_> = records.iter().map(|record| record.parent).collect();
    assert_eq!(parents, [None, None, None, None, None, Some(5)]);
    assert_eq!(
        (records[0].reason.as_deref(), records[5].state()),
        (Some("wrong 1"), State::Discard)
    );
}

#[test]
fn a_count_comes_back_when_all_children_fail_but_only_three_times_in_a_row() {
    let count_after = |budget, tasks_per_parent, succeeding: &'static [u64]| {
        let mut generator = Scripted::new(|number| {
            if succeeding.contains(&number) { "{n}" } else { "wrong {n}" }.into()
        });
        let mut parameters = Parameters { tasks_per_parent, ..tasks(budget, 1, 1) };
        parameters.parent.rule.exploration_coef = 0.0;
        search(parameters, &mut generator).1[0].selection_count.unwrap()
    };
    assert_eq!(count_after(4, 1, &[1]), 0);
    assert_eq!(count_after(6, 1, &[1]), 2);
    assert_eq!(count_after(8, 1, &[1, 5]), 1);
    assert_eq!(count_after(4, 3, &[1]), 0);
    assert_eq!(count_after(4, 3, &[1, 3]), 1);
}

#[test]
fn the_offer_holds_the_best_of_each_tier() {
    let mut generator = ever_faster();
    search(tasks(12, 1, 11), &mut generator);
    let offer = generator.offers.get_mut().last().unwrap();
    assert_eq!(offer.parent, Some(11));
    assert_eq!(offer.inspirations, [(10, Tier::Good), (7, Tier::Medium), (3, Tier::Poor)]);
}

#[test]
fn the_generator_hears_of_each_task_when_it_opens_and_of_its_result() {
    let mut generator = Scripted::new(|number| if number == 2 { "wrong" } else { "5" }.into());
    search(tasks(2, 1, 1), &mut generator);
    let expected = [(1, State::Running), (1, State::Keep), (2, State::Running), (2, State::Crash)];
    assert_eq!(generator.heard, expected);
}

#[test]
fn a_duplicate_never_reaches_the_device() {
    let calls = AtomicUsize::new(0);
    let judge = Clock(|_: &str| _ = calls.fetch_add(1, SeqCst));
    let (_, records) = search_until(
        tasks(9, 8, 8),
        &mut Scripted::new(|_| "5".into()),
        &judge,
        &Cancel::default(),
    );
    assert_eq!(
        (calls.into_inner(), records.iter().filter(|record| record.failed()).count()),
        (1, 8)
    );
}

#[test]
fn a_failing_starter_is_the_only_record() {
    let mut generator = Scripted { has_starter: true, ..Scripted::new(|_| "wrong".into()) };
    let (stop, records) = search(tasks(9, 8, 8), &mut generator);
    assert!(matches!((stop, records.len()), (StopReason::StarterFailed, 1)));
}

#[test]
fn a_used_up_space_still_runs_what_is_queued() {
    let (stop, records) = search(tasks(100, 1, 8), &mut Scripted { limit: 5, ..ever_faster() });
    assert!(matches!(stop, StopReason::SpaceUsedUp));
    assert_eq!(records.iter().filter(|record| record.measured().is_some()).count(), 5);
}

#[test]
fn an_interrupt_keeps_the_result_in_flight_and_closes_the_queue() {
    let cancel = Cancel::default();
    let judge = Clock(|code: &str| {
        if code.ends_with(" 2") {
            cancel.cancel();
        }
    });
    let (stop, records) = search_until(tasks(100, 1, 8), &mut ever_faster(), &judge, &cancel);
    assert!(matches!(stop, StopReason::Interrupted));
    assert_eq!((records.len(), records[1].value), (8, Some(998.0)));
    assert_eq!(records[2].reason.as_deref(), Some("no verdict: interrupted"));
}

#[test]
fn a_broken_machine_stops_the_search() {
    let mut generator = Scripted::new(|number| if number == 3 { "broken" } else { "{n}" }.into());
    let (stop, records) = search(tasks(100, 1, 1), &mut generator);
    assert_eq!((stop.describe().as_str(), records.len()), ("error: the machine is broken", 3));
}

#[test]
fn ten_equal_failures_stop_a_search_only_before_its_first_success() {
    let parameters = tasks(15, 1, 1);
    let (stop, records) = search(parameters, &mut Scripted::new(|_| "error in line {n}".into()));
    assert!(matches!((stop, records.len()), (StopReason::SameFailure, 10)));
    let (stop, _) = search(
        parameters,
        &mut Scripted::new(|number| if number == 1 { "5" } else { "error in line {n}" }.into()),
    );
    assert!(matches!(stop, StopReason::Budget));
}
