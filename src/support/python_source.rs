//! Text as a part of Python source.

/// A literal of exactly this text, which keeps its lines.
pub fn string_literal(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('\r', r"\r").replace('\0', r"\x00");
    let (quote, start) = if text.contains('\n') { ("'''", "\\\n") } else { ("'", "") };
    let escaped = match text.contains('\n') && !text.ends_with('\'') {
        true => escaped.replace(quote, r"\'\'\'"),
        false => escaped.replace('\'', r"\'"),
    };
    format!("{quote}{start}{escaped}{quote}")
}

/// A name that `import` accepts.
pub fn module_name(name: &str) -> String {
    let start = if name.starts_with(char::is_numeric) { "kernel_" } else { "" };
    start.to_owned() + &name.replace(|c: char| !c.is_alphanumeric(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_its_literal() {
        assert_eq!(string_literal(r"it's \n"), r"'it\'s \\n'");
        assert_eq!(string_literal("'a'\r\n''''b\n"), "'''\\\n'a'\\r\n\\'\\'\\''b\n'''");
        assert_eq!(string_literal("\n'a'"), "'''\\\n\n\\'a\\''''");
    }
}
