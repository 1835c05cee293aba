//! The Jinja template of a prompt: the built-in one, or the user's own.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use crate::os::files::read_source;
use crate::support::error::problem;
use crate::support::text::{as_data, fenced};

const NAME: &str = "prompt";

/// A compiled template. A command reads its file only once, since that may be a pipe.
#[derive(Clone)]
pub struct Template(Environment<'static>);

impl Template {
    pub fn built_in() -> Result<Self> {
        Self::compile(include_str!("text/prompt.md").to_owned())
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::compile(read_source(path)?)
    }

    pub(super) fn compile(text: String) -> Result<Self> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("fenced", fenced);
        environment.add_filter("as_data", as_data);
        environment.add_template_owned(NAME, text).map_err(bad_template)?;
        Ok(Self(environment))
    }

    /// The names of the variables that it reads.
    pub fn variables(&self) -> HashSet<String> {
        self.0.templates().flat_map(|(_, own)| own.undeclared_variables(false)).collect()
    }

    pub fn fill(&self, context: Value) -> Result<String> {
        self.0.get_template(NAME).and_then(|own| own.render(Serde(context))).map_err(bad_template)
    }
}

fn bad_template(cause: minijinja::Error) -> anyhow::Error {
    problem(
        format!("the prompt's template does not work: {cause}"),
        "correct the file that --template names",
    )
}
