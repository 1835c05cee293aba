//! Which environment variables hold secrets.

pub fn is_secret(variable: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"]
        .iter()
        .any(|word| variable.to_uppercase().contains(word))
}
