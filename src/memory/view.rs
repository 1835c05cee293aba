//! A record as `--json` prints it.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::Memory;
use super::stored::StoredForm;
use crate::os::files::shown;
use crate::record::Record;

/// A record in its stored form, with paths that open from the current folder.
pub struct View<'a>(pub &'a Memory, pub &'a Record);

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(memory, record) = *self;
        let mut record = Cow::Borrowed(record);
        if record.files().next().is_some() {
            record.to_mut().files_mut().for_each(|path| *path = shown(&memory.folder.join(&*path)));
        }
        StoredForm::of(&memory.metric).stored(&record).serialize(serializer)
    }
}
