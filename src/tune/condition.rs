//! A `tune-if:` condition, which may be written as in C or as in Python.

use std::sync::{Arc, LazyLock};

use minijinja::{Environment, Expression, Value};
use regex::Regex;

use super::line::Knob;
use super::values::{KnobValue, QUOTES};
use crate::record::Sizes;
use crate::support::text::{compile, is_among, one_line};

const MOST_TOKENS: usize = 200;
const OPERATORS: &str = "and or not in if else ** // <= >= == != < > + - * / % ( ) [ ] ,";

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(Environment::empty);
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#""[^"]*"|'[^']*'|[0-9.]+[eE][-+][0-9]+|-?[A-Za-z][\w.]*(?:::\w+)*|[\w.]+|&&|\|\||\*\*|//|[<>=!]=|<<|>>|--|\S"#,
    )
});

#[derive(Clone)]
pub struct Condition {
    pub text: String,
    /// The same as Jinja spells it.
    pub translation: String,
    /// The expression, in which `v[i]` is the value of knob i.
    expression: Arc<Expression<'static, 'static>>,
}

impl Condition {
    /// Where several sources have a knob of one name, it means that of its own `source`.
    pub fn parse(
        written: &str,
        source: usize,
        knobs: &[Knob],
        sizes: &Sizes,
    ) -> Result<Self, String> {
        let (mut terms, mut end) = (Vec::new(), 0);
        for token in TOKEN.find_iter(written) {
            let follows_operand = terms.last().is_some_and(|last: &String| {
                !is_among(OPERATORS, last) || last == ")" || last == "]"
            });
            let opens_remark = token.as_str() == "(" && follows_operand && token.start() > end;
            if opens_remark || is_among("# ; --", token.as_str()) {
                break;
            }
            if terms.len() == MOST_TOKENS {
                return Err("the condition is too long: split it into several".to_owned());
            }
            terms.push(translate(token.as_str(), source, knobs, sizes)?);
            end = token.end();
        }
        let text = one_line(&written[..end], 200);
        let translation = terms.join(" ");
        let expression = JINJA.compile_expression_owned(translation.clone());
        let expression = expression
            .map_err(|_| format!("`{text}` is not a condition, such as `A * B <= 64 && A > B`"))?;
        Ok(Self { text, translation, expression: Arc::new(expression) })
    }

    /// Whether these values of the knobs meet it. If it cannot be worked out, as with a division by
    /// zero, they do not.
    pub fn holds(&self, values: &Value) -> bool {
        self.expression.eval(values.clone()).is_ok_and(|result| result.is_true())
    }
}

/// One value of each knob, as conditions read them.
pub fn bind<'a>(values: impl Iterator<Item = &'a KnobValue>) -> Value {
    minijinja::context! { v => Value::from_iter(values.map(operand)) }
}

fn operand(value: &KnobValue) -> Value {
    match (value.number, value.word().to_lowercase().parse::<bool>()) {
        (Some(number), _) if number.fract() == 0.0 => (number as i64).into(),
        (Some(number), _) => number.into(),
        (None, Ok(truth)) => truth.into(),
        (None, Err(_)) => value.word().into(),
    }
}

/// A token as Jinja spells it. Only knobs, their values, sizes, numbers and operators get through.
fn translate(token: &str, source: usize, knobs: &[Knob], sizes: &Sizes) -> Result<String, String> {
    let named = knobs.iter().enumerate().filter(|(_, knob)| knob.name == token);
    if let Some((index, _)) = named.min_by_key(|(_, knob)| knob.source != source) {
        return Ok(format!("v[{index}]"));
    }
    if let Some(size) = sizes.get(token) {
        return Ok(size.to_string());
    }
    let value = KnobValue::new(token);
    let is_listed = || knobs.iter().any(|knob| knob.values.contains(&value));
    match token {
        // A minus belongs to the word only in a value such as `-O2`.
        _ if token.starts_with('-') && token.len() > 1 && !is_listed() => {
            translate(&token[1..], source, knobs, sizes).map(|term| format!("- {term}"))
        }
        "&&" => Ok("and".to_owned()),
        "||" => Ok("or".to_owned()),
        "!" => Ok("not".to_owned()),
        _ if is_among(OPERATORS, token) => Ok(token.to_owned()),
        _ if value.number.is_some() || is_listed() => Ok(format!("{:?}", operand(&value))),
        _ if token
            .starts_with(|c: char| c.is_alphanumeric() || c == '_' || QUOTES.contains(&c)) =>
        {
            let names = Vec::from_iter(
                knobs.iter().map(|knob| &knob.name).chain(sizes.keys()).map(String::as_str),
            );
            Err(format!(
                "`{}` is no knob and no value of one; a condition takes numbers and these names: {}",
                one_line(token, 60),
                one_line(&names.join(", "), 200)
            ))
        }
        _ => Err(format!("a condition cannot use `{token}`, but: && || ! {OPERATORS}")),
    }
}
