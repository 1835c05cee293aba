//! Showing a memory: tables, JSON, the stock results file and the lineage graph.

pub mod breakdown;
pub mod lineage;
pub mod numbers;
pub mod records;
pub mod scores;
pub mod table;
pub mod tsv;
