//! What Linux and macOS each do in a way of their own. Both files have the same items.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod native;

pub use self::native::*;

/// A live process, as the system lists it.
pub struct Entry {
    pub id: u32,
    pub parent: u32,
    /// The start time, in any unit that tells it from a later process with the same id.
    pub started: u64,
    pub name: String,
}
