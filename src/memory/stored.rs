//! A record's stored form. Only this file knows which keys hold the value and the baseline.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::upgrade;
use crate::record::{Metric, MetricKind, Record, State, Status, stored_id};
use crate::support::error::problem;

const PUBLISHED_KEYS: [&str; 5] = ["id", "dimension", "delta", "improvement", "status"];
/// The two keys that refine `status` into a state.
const EARLY_ABORT: &str = "early_abort";
const CUT_SHORT: &str = "cut_short";
/// An optional key may also name a metric. In a memory of that metric, duse's own value is stored with
/// this before its key.
const DISPLACED: &str = "duse_";

/// The keys that are written only where they apply. `#[serde(flatten)]` would do the same, at
/// several times the cost on a large memory.
macro_rules! optional_keys {
    ($($key:ident $(in $group:ident)?),*) => {
        const OPTIONAL_KEYS: &[&str] = &[$(stringify!($key)),*];

        /// Puts a key's value into its field. A value of another type is someone else's use of the
        /// key, and is kept as it is.
        fn read_optional(record: &mut Record, key: &str, value: Value) {
            match key {
                $(stringify!($key) => if let Some(typed) = typed(&value) {
                    record$(.$group)?.$key = Some(typed);
                    return;
                })*
                _ => {}
            }
            record.extra.insert(key.to_owned(), value);
        }

        fn write_optional<M: SerializeMap>(form: &StoredForm<'_>, record: &Record, map: &mut M) -> Result<(), M::Error> {
            $(if let Some(value) = &record$(.$group)?.$key {
                map.serialize_entry(form.stored_key(stringify!($key)), value)?;
            })*
            Ok(())
        }

        fn is_set(record: &Record, key: &str) -> bool {
            match key {
                $(stringify!($key) => record$(.$group)?.$key.is_some(),)*
                _ => false,
            }
        }
    };
}

optional_keys!(
    timestamp,
    night in training,
    device_name in training,
    hypothesis in training,
    agent_turn in training,
    follows in training,
    overtaken in training,
    rerun_refused in training,
    rerun_of in training,
    commit in training,
    tree in training,
    rewrites in training,
    hidden_inputs in training,
    limits in training,
    suspect_gain in training,
    dropped_by in training,
    holds_dropped in training,
    parent,
    compared_with,
    generation,
    selection_count,
    selection,
    base_time in kernel,
    paired_base_time in kernel,
    host_time in kernel,
    speedup in kernel,
    spread in kernel,
    uncertainty in kernel,
    busy in kernel,
    sm_clock_mhz in kernel,
    own_share in kernel,
    first_time in kernel,
    framework_only in kernel,
    reason,
    recombines,
    dimension_guessed in import,
    import_key in import,
    stopped_at in training,
    gate_gap in training,
    would_stop_at in training,
    wall_seconds in training,
    took_longer in training,
    repeat_of in training,
    noise,
    exceeds_noise,
    remarks in training,
    last_lines in training,
    setup in training,
    patch_id in training,
    maybe_suspended in training,
    patch in training,
    log in training,
    artifacts in training,
    source in kernel,
    cases in kernel,
    family in kernel,
    trial_of in kernel,
    last_round in kernel,
    lesson,
    diagnosis in kernel,
    curve in training
);

/// A value as its field's type. pandas saves a column of ids or of flags as floats, if any record
/// lacks the key.
fn typed<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok().or_else(|| {
        let whole =
            value.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number))?
                as u64;
        T::deserialize(Value::from(whole))
            .ok()
            .or_else(|| T::deserialize(Value::from(whole == 1)).ok().filter(|_| whole <= 1))
    })
}

/// The metric of a name that a user gave, unless records use that name as a key of their own.
pub fn storable_metric(name: &str) -> anyhow::Result<Metric> {
    if name.trim().is_empty() || (is_record_key(name) && !OPTIONAL_KEYS.contains(&name)) {
        return Err(problem(
            format!("`{name}` cannot name a metric: records use that key for something else"),
            "give the metric another name",
        ));
    }
    Ok(Metric::named(name))
}

fn is_record_key(key: &str) -> bool {
    [&PUBLISHED_KEYS[..], &[EARLY_ABORT, CUT_SHORT], OPTIONAL_KEYS]
        .iter()
        .any(|keys| keys.contains(&key))
}

/// Gives a record the state that its keys stand for. A flag that does not refine the status is
/// someone's own, and stays among the other keys.
fn read_state(record: &mut Record, status: Status) {
    let (key, refined, unflagged) = match status {
        Status::Discard => (EARLY_ABORT, State::Aborted, false),
        // The value of an aborted run is no result, so a hand edit cannot make it a baseline.
        Status::Keep if record.value.is_some() => (EARLY_ABORT, State::Aborted, false),
        Status::Crash => (CUT_SHORT, State::Unfinished, upgrade::looks_unfinished(record)),
        Status::Keep | Status::Running => return record.set_state(status.into()),
    };
    let is_refined = record.extra.get(key).and_then(typed).unwrap_or(unflagged);
    if is_refined {
        record.extra.shift_remove(key);
    }
    record.set_state(if is_refined { refined } else { status.into() });
}

/// The flag that a state is stored with, beside its status.
fn state_flag(record: &Record) -> Option<(&'static str, bool)> {
    match record.state() {
        State::Aborted => Some((EARLY_ABORT, true)),
        State::Unfinished => Some((CUT_SHORT, true)),
        State::Crash if upgrade::looks_unfinished(record) => Some((CUT_SHORT, false)),
        State::Running | State::Keep | State::Discard | State::Crash => None,
    }
}

/// Drops the flags that were read with a record, which would misdescribe its next state.
pub(super) fn drop_state_flags(record: &mut Record) {
    record
        .extra
        .retain(|key, value| !(value.is_boolean() && [EARLY_ABORT, CUT_SHORT].contains(&&**key)));
}

/// How the records of one metric are stored.
pub struct StoredForm<'a> {
    metric: &'a Metric,
    baseline_key: String,
    /// Where the optional key is stored whose name the metric has.
    displaced_key: Option<String>,
}

impl<'a> StoredForm<'a> {
    pub fn of(metric: &'a Metric) -> Self {
        let stem = if metric.kind() == MetricKind::BitsPerByte { "bpb" } else { &metric.name };
        let displaced_key = is_record_key(stem).then(|| format!("{DISPLACED}{stem}"));
        Self { metric, baseline_key: format!("baseline_{stem}"), displaced_key }
    }

    fn stored_key<'b>(&'b self, key: &'b str) -> &'b str {
        self.displaced_key.as_deref().filter(|_| key == self.metric.name).unwrap_or(key)
    }

    pub fn uses_key(&self, key: &str) -> bool {
        is_record_key(key)
            || key == self.metric.name
            || key == self.baseline_key
            || self.displaced_key.as_deref() == Some(key)
    }

    pub fn parse(&self, text: &str) -> serde_json::Result<Vec<Record>> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let mut records = deserializer.deserialize_seq(ArrayReader(self))?;
        deserializer.end()?;
        upgrade::link_baselines(&mut records);
        Ok(records)
    }

    pub fn stored<'b>(&'b self, record: &'b Record) -> impl Serialize + 'b {
        Stored { form: self, record }
    }
}

/// The metric that a record holds beside its baseline, if the file was read with the wrong one.
pub fn stray_metric(record: &Record) -> Option<&str> {
    let mut names = record.extra.keys().filter_map(|key| key.strip_prefix("baseline_"));
    names.find_map(|stem| {
        let name = if stem == "bpb" { Metric::VAL_BPB } else { stem };
        record.number(name).map(|_| name)
    })
}

struct Stored<'a> {
    form: &'a StoredForm<'a>,
    record: &'a Record,
}

impl Serialize for Stored<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { form, record } = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &record.id)?;
        map.serialize_entry("dimension", &record.dimension)?;
        map.serialize_entry("delta", &record.delta)?;
        map.serialize_entry(&form.metric.name, &record.value)?;
        map.serialize_entry(&form.baseline_key, &record.baseline)?;
        map.serialize_entry("improvement", &record.improvement)?;
        map.serialize_entry("status", &record.state().status())?;
        let flag = state_flag(record);
        if let Some((key, value)) = flag {
            map.serialize_entry(key, &value)?;
        }
        write_optional(form, record, &mut map)?;
        for (key, value) in &record.extra {
            let is_written = is_set(record, key) || flag.is_some_and(|(own, _)| own == key);
            if !is_written && *key != form.metric.name && *key != form.baseline_key {
                map.serialize_entry(key, value)?;
            }
        }
        map.end()
    }
}

struct ArrayReader<'a>(&'a StoredForm<'a>);

impl<'de> Visitor<'de> for ArrayReader<'_> {
    type Value = Vec<Record>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Vec<Record>, A::Error> {
        let mut records = Vec::new();
        let mut ids = HashSet::new();
        while let Some(record) = array.next_element_seed(RecordReader(self.0))? {
            if !ids.insert(record.id) {
                return Err(de::Error::custom(format!("two records have the id {}", record.id)));
            }
            records.push(record);
        }
        Ok(records)
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Id(#[serde(deserialize_with = "stored_id")] u64);

struct RecordReader<'a>(&'a StoredForm<'a>);

impl<'de> DeserializeSeed<'de> for RecordReader<'_> {
    type Value = Record;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Record, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for RecordReader<'_> {
    type Value = Record;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let StoredForm { metric, baseline_key, displaced_key } = self.0;
        let mut record = Record::default();
        let (mut id, mut status) = (None, None);
        let mut absent = [Some("dimension"), Some("delta"), Some(&metric.name), Some(baseline_key)];
        while let Some(Text(key)) = map.next_key()? {
            for name in &mut absent {
                name.take_if(|name| *name == key);
            }
            match &*key {
                "id" => id = Some(map.next_value::<Id>()?.0),
                "dimension" => record.dimension = map.next_value()?,
                "delta" => record.delta = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "improvement" => record.improvement = map.next_value()?,
                "status" => {
                    let Text(word) = map.next_value()?;
                    status = Some(Status::from_word(&word).ok_or_else(|| {
                        de::Error::unknown_variant(&word, &["keep", "discard", "crash", "running"])
                    })?);
                }
                key if key == metric.name => record.value = map.next_value()?,
                key if key == baseline_key => record.baseline = map.next_value()?,
                key if displaced_key.as_deref() == Some(key) => {
                    if let Some(own) = map.next_value::<Option<Value>>()? {
                        read_optional(&mut record, &metric.name, own);
                    }
                }
                key => read_optional(&mut record, key, map.next_value()?),
            }
        }
        // In a record that was stored under another metric, the key still has its usual meaning.
        if displaced_key.is_some()
            && absent.contains(&Some(baseline_key))
            && record.extra.keys().any(|key| key.starts_with("baseline_"))
            && let Some(own) = record.value.take()
        {
            read_optional(&mut record, &metric.name, own.into());
        }
        for name in absent.into_iter().flatten() {
            if let Some(key) = record.extra.keys().find(|key| key.trim().eq_ignore_ascii_case(name))
            {
                return Err(de::Error::custom(format!("the key `{key}` must be spelt `{name}`")));
            }
        }
        record.id = id.ok_or_else(|| de::Error::missing_field("id"))?;
        read_state(&mut record, status.ok_or_else(|| de::Error::missing_field("status"))?);
        if record.value.is_some_and(|value| !metric.can_be(value)) {
            (record.value, record.improvement) = (None, None);
        }
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_metric_cannot_take_the_name_of_a_records_key() {
        assert!(storable_metric("status").is_err() && storable_metric("accuracy").is_ok());
    }

    #[test]
    fn a_metric_and_the_measurement_of_its_name_are_both_stored() {
        let metric = storable_metric("wall_seconds").unwrap();
        let read = |file: &Value| {
            let record = StoredForm::of(&metric).parse(&file.to_string()).unwrap().remove(0);
            (record.value, record.training.wall_seconds)
        };
        let file = json!([{"id": 1, "dimension": null, "delta": "", "wall_seconds": 20.0,
            "baseline_wall_seconds": null, "improvement": null, "status": "keep",
            "duse_wall_seconds": 31.0}]);
        assert_eq!((read(&file), rewritten(&metric, &file)), ((Some(20.0), Some(31.0)), file));
        let older = json!([{"id": 1, "baseline_bpb": null, "wall_seconds": 31, "status": "crash"}]);
        assert_eq!(read(&older), (None, Some(31.0)));
    }

    #[test]
    fn a_metric_may_have_the_name_of_a_key_that_holds_a_text() {
        let file = json!([{"id": 1, "dimension": null, "delta": "", "artifacts": 3.0,
            "baseline_artifacts": null, "improvement": null, "status": "keep",
            "duse_artifacts": ".duse/artifacts/1"}]);
        assert_eq!(rewritten(&storable_metric("artifacts").unwrap(), &file), file);
    }

    fn rewritten(metric: &Metric, file: &Value) -> Value {
        let form = StoredForm::of(metric);
        let records = form.parse(&file.to_string()).unwrap();
        json!([form.stored(&records[0])])
    }

    #[test]
    fn foreign_keys_and_foreign_uses_of_our_keys_survive() {
        let file = json!([{"id": 1, "dimension": null, "delta": "x", "val_bpb": 0.1 + 0.2,
            "baseline_bpb": null, "improvement": null, "status": "keep",
            "timestamp": 1712, "parent": "abc123", "reason": null, "notes": {"seed": 42}}]);
        assert_eq!(rewritten(&Metric::val_bpb(), &file).to_string(), file.to_string());
    }

    #[test]
    fn a_zero_written_for_a_crash_is_no_measurement() {
        let file = json!([{"id": 1, "val_bpb": 0.0, "improvement": 0.99, "status": "Discarded"}]);
        let record = &rewritten(&Metric::val_bpb(), &file)[0];
        assert!(record["val_bpb"].is_null() && record["improvement"].is_null());
        assert_eq!(record["status"], "discard");
    }

    #[test]
    fn zero_is_a_value_of_other_metrics() {
        let file = json!([{"id": 1, "errors": 0.0, "baseline_errors": 2.0, "status": "keep"}]);
        assert_eq!(rewritten(&Metric::named("errors"), &file)[0]["errors"], 0.0);
    }

    #[test]
    fn pandas_floats_are_ids_and_flags_and_another_letter_case_is_named() {
        let file = json!([{"id": 2, "status": "discard", "parent": 1.0, "early_abort": 1.0}]);
        let record = &rewritten(&Metric::val_bpb(), &file)[0];
        assert_eq!((&record["parent"], &record["early_abort"]), (&json!(1), &json!(true)));
        let file = json!([{"id": 1, "status": "keep", "Val_BPB": 1.0}]).to_string();
        let error = StoredForm::of(&Metric::val_bpb()).parse(&file).unwrap_err();
        assert!(error.to_string().starts_with("the key `Val_BPB` must be spelt `val_bpb`"));
    }

    #[test]
    fn each_state_is_stored_as_a_published_status_and_read_back() {
        let metric = Metric::val_bpb();
        for (keys, state) in [
            (json!({"status": "running"}), State::Running),
            (json!({"status": "keep", "early_abort": false}), State::Keep),
            (json!({"status": "discard", "early_abort": false}), State::Discard),
            (json!({"status": "discard", "early_abort": true}), State::Aborted),
            (json!({"status": "crash", "early_abort": true}), State::Crash),
            (json!({"status": "crash", "cut_short": true}), State::Unfinished),
        ] {
            let mut file = json!([{"id": 1, "dimension": null, "delta": "", "val_bpb": null,
                "baseline_bpb": null, "improvement": null}]);
            file[0].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
            assert_eq!(StoredForm::of(&metric).parse(&file.to_string()).unwrap()[0].state(), state);
            assert_eq!(rewritten(&metric, &file), file);
        }
    }

    #[test]
    fn the_value_of_an_aborted_run_is_no_result_whatever_its_status() {
        let file = json!([{"id": 1, "status": "keep", "val_bpb": 0.5, "early_abort": true}]);
        let records = StoredForm::of(&Metric::val_bpb()).parse(&file.to_string()).unwrap();
        assert_eq!((records[0].state(), records[0].measured()), (State::Aborted, None));
    }

    #[test]
    fn a_baseline_of_0_1_0_with_no_verdict_is_unfinished_unless_it_was_amended() {
        let setup = json!({"command": "", "budget_seconds": 1, "device": "", "protected": {}});
        let state = |reason, cut_short: Option<bool>| {
            let file = json!([{"id": 1, "status": "crash", "setup": setup, "reason": reason,
                "cut_short": cut_short}]);
            let file = rewritten(&Metric::val_bpb(), &file).to_string();
            StoredForm::of(&Metric::val_bpb()).parse(&file).unwrap()[0].state()
        };
        assert_eq!(state("the trainer was interrupted", None), State::Unfinished);
        assert_eq!(state("the trainer was interrupted", Some(false)), State::Crash);
        assert_eq!(state("the trainer exited with code 1", None), State::Crash);
    }

    #[test]
    fn a_repeated_id_is_damage() {
        let file = json!([{"id": 1, "status": "crash"}, {"id": 1, "status": "crash"}]);
        let error = StoredForm::of(&Metric::val_bpb()).parse(&file.to_string()).unwrap_err();
        assert!(error.to_string().starts_with("two records have the id 1 at line 1"));
    }
}
