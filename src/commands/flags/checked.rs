//! Settings that pass the same check whether they come from a flag, a config or a saved run.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::values;
use crate::evaluate::{parse_device, parse_task_name};

macro_rules! checked {
    ($($name:ident($inner:ty) by $check:path;)*) => {$(
        #[derive(Clone, Debug, Serialize)]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $check(text).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                text_of(&Value::deserialize(deserializer)?).parse().map_err(de::Error::custom)
            }
        }
    )*};
}

checked! {
    Whole(usize) by values::whole;
    Count(usize) by values::count;
    Slots(usize) by values::slots;
    Positive(f64) by values::positive;
    NotNegative(f64) by values::not_negative;
    Seconds(f64) by values::seconds;
    Text(String) by values::text;
    TaskName(String) by parse_task_name;
    DeviceName(String) by parse_device;
    SrunOption(String) by values::srun_option;
    Url(String) by values::url;
    Variable(String) by values::variable;
    AbsolutePath(PathBuf) by values::absolute;
    Program(PathBuf) by values::program;
    JsonObject(Map<String, Value>) by values::json_object;
}

impl fmt::Display for NotNegative {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A setting's value as it would be typed after its flag.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
