//! Showing a memory: tables, JSON, Markdown, what runs now, and the HTML page with its server.

pub mod batch;
pub mod breakdown;
mod chart;
mod diff;
pub mod html;
pub mod lineage;
pub mod markdown;
pub mod night;
mod plots;
pub mod records;
pub mod scores;
pub mod serve;
pub mod status;
pub mod summary;
mod wording;
