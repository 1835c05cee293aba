//! What every layer uses: errors, text and numbers, back-off and cancellation.

pub mod backoff;
pub mod cancel;
pub mod error;
pub mod numbers;
pub mod python_json;
pub mod python_source;
pub mod sync;
pub mod table;
pub mod text;
