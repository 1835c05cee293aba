//! Showing a memory: tables, JSON, the lineage graph and the HTML page.

pub mod batch;
pub mod breakdown;
mod chart;
pub mod html;
pub mod lineage;
mod plots;
pub mod records;
pub mod scores;
pub mod summary;
