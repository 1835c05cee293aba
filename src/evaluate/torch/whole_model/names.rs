//! The dotted names of modules, as people read them.

use indexmap::IndexSet;

use crate::support::numbers::some_of;

/// The most modules that are named one by one.
const MOST_NAMED: usize = 3;

/// Lists modules, and many of them as patterns. The root has an empty name.
pub fn list_modules(modules: &[String]) -> String {
    if modules == [""] {
        return "the whole model".to_owned();
    }
    if modules.len() <= MOST_NAMED {
        return modules.join(", ");
    }
    let pattern = |name: &String| {
        let parts =
            name.split('.').map(|part| if part.parse::<u64>().is_ok() { "*" } else { part });
        Vec::from_iter(parts).join(".")
    };
    let patterns = Vec::from_iter(IndexSet::<String>::from_iter(modules.iter().map(pattern)));
    format!("{} ({})", some_of(&patterns), modules.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_layers_are_one_pattern() {
        let list = |text: &str| list_modules(&Vec::from_iter(text.split(' ').map(str::to_owned)));
        assert_eq!(list("h.0.ln_1 h.1.ln_1"), "h.0.ln_1, h.1.ln_1");
        assert_eq!(list("h.0.ln_1 h.1.ln_1 h.12.ln_1 ln_f"), "h.*.ln_1, ln_f (4)");
    }
}
