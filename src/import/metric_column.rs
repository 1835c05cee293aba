//! The file's metric: its column, its name, and what the file says of its direction.

use std::rc::Rc;

use anyhow::Result;

use super::ImportOptions;
use super::columns::{GENERIC_METRIC, METRIC_NAME, is_same, normalised, short_name};
use super::direction::Trend;
use super::metric_search::Search;
use super::sheet::{Declared, Sheet};
use super::verdict_columns::VerdictColumns;
use crate::memory::storable_metric;
use crate::record::event::DirectionEvidence;
use crate::record::{Metric, direction};

pub struct MetricColumn {
    pub index: usize,
    /// The metric, whose direction is not yet decided.
    pub metric: Metric,
    /// The direction that its name has.
    pub by_name: Option<(bool, DirectionEvidence)>,
    /// The direction that the file states.
    pub stated: Option<bool>,
    /// What the verdicts show, unless they were given for another metric.
    pub trend: Option<Trend>,
}

/// Finds the metric, and leaves out the rows that the file gives to another one.
pub fn choose(
    sheet: &mut Sheet,
    verdicts: &VerdictColumns,
    options: &ImportOptions,
) -> Result<MetricColumn> {
    let generic = GENERIC_METRIC
        .iter()
        .filter_map(|name| sheet.find(&[name]))
        .find(|&column| !sheet.is_text(column));
    if generic.is_some() {
        declare_by_column(sheet);
    }
    let settled = options.settled.as_ref().map(|metric| metric.name.as_str());
    let declared = generic.zip(declared_metric(sheet, options.metric.as_deref(), settled, generic));
    if let Some((_, chosen)) = &declared {
        sheet.skip_rows(|cells| {
            let own = cells.declared.as_ref().filter(|own| !own.agrees_with(chosen))?;
            Some(format!("measures {}; --metric imports it into a memory of its own", own.name))
        });
    }
    let search = Search { sheet, verdicts };
    let index = match (&declared, &options.metric) {
        (Some((index, _)), _) => *index,
        (None, Some(name)) => {
            search.named(name).ok_or_else(|| search.missing(&format!("`{name}`")))?
        }
        (None, None) => match settled.and_then(|name| search.named(name)) {
            Some(index) => index,
            None => search.likeliest()?,
        },
    };
    let column = &sheet.columns[index];
    let declared = declared.map(|(_, declared)| declared);
    let spelt = declared.as_ref().map_or(short_name(column), |declared| &declared.name);
    let name = if declared.is_some() { spelt.to_owned() } else { normalised(spelt) };
    let is_generic = GENERIC_METRIC.contains(&name.as_str());
    let metric = match &options.settled {
        Some(own) if is_generic || is_same(&own.name, &name) || is_same(&own.name, column) => {
            own.clone()
        }
        _ => storable_metric(&name)?,
    };
    let by_name = match direction::higher_is_better(if is_generic { &metric.name } else { spelt }) {
        None if is_generic => search.quoted_name(index).and_then(|name| {
            Some((direction::higher_is_better(&name)?, DirectionEvidence::QuotedName))
        }),
        higher => higher.map(|higher| (higher, DirectionEvidence::Name)),
    };
    // The verdicts say nothing of this column if they were given for another.
    let primary = generic
        .filter(|_| sheet.rows.iter().any(|cells| cells.declared.is_some()))
        .or_else(|| search.likeliest().ok().filter(|&column| search.trend(column).is_some()));
    let is_secondary = primary.is_some_and(|primary| primary != index);
    Ok(MetricColumn {
        index,
        by_name,
        stated: declared
            .and_then(|declared| declared.higher_is_better)
            .or(sheet.higher_is_better.filter(|_| !is_secondary)),
        trend: search.trend(index).filter(|_| !is_secondary),
        metric,
    })
}

impl Declared {
    fn agrees_with(&self, other: &Self) -> bool {
        let directions = self.higher_is_better.zip(other.higher_is_better);
        is_same(&self.name, &other.name) && directions.is_none_or(|(own, other)| own == other)
    }
}

/// Lets each row declare its metric, in a table that has the name in one column and the value in
/// another.
fn declare_by_column(sheet: &mut Sheet) {
    let column = sheet.find(METRIC_NAME).filter(|&column| {
        sheet.is_text(column) && 2 * sheet.cells(column).count() > sheet.rows.len()
    });
    for cells in sheet.rows.iter_mut().filter(|cells| cells.declared.is_none()) {
        let name = cells.filled(column);
        cells.declared = name.map(|name| Rc::new(Declared { name, higher_is_better: None }));
    }
}

/// Of the metrics that the file declares, the one that is asked for, else the memory's, else the
/// first. A column that is asked for overrules them all.
fn declared_metric(
    sheet: &Sheet,
    asked: Option<&str>,
    settled: Option<&str>,
    generic: Option<usize>,
) -> Option<Rc<Declared>> {
    let mut all = sheet.rows.iter().filter_map(|cells| cells.declared.as_ref());
    let named = |name: &str| all.clone().find(|declared| is_same(&declared.name, name));
    match asked.filter(|name| generic.is_none_or(|own| !is_same(&sheet.columns[own], name))) {
        Some(name) => named(name),
        None => settled.and_then(named).or_else(|| all.next()),
    }
    .cloned()
}
