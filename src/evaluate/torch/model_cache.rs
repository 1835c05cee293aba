//! What a task and its runners get of the Hugging Face cache.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::messages::Environment;
use crate::os::hugging_face;
use crate::os::secrets::is_secret;

/// The variables that a download goes by, such as a proxy's.
const NETWORK_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// The variables with which a judge, which is not confined, finds or downloads a task's models.
pub fn judge_environment() -> Environment {
    let is_passed = |name: &str| name.starts_with("HF_") || NETWORK_VARIABLES.contains(&name);
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let places = [("HF_HOME", hugging_face::home()), ("HF_HUB_CACHE", hugging_face::model_cache())];
    let places = places.map(|(name, path)| Some((name.to_owned(), path?.display().to_string())));
    own.filter(|(name, _)| is_passed(name) && !is_secret(name))
        .chain(places.into_iter().flatten())
        .collect()
}

/// Gives a runner a Hugging Face home in its scratch folder, with the user's models and no token.
pub fn runner_environment(scratch: &Path) -> Result<Environment> {
    let home = scratch.join(".cache/huggingface");
    let mut variables =
        vec![("HF_HOME", home.display().to_string()), ("HF_HUB_OFFLINE", "1".into())];
    if let Some(cache) = hugging_face::model_cache().filter(|cache| cache.is_dir()) {
        if !home.exists() {
            std::fs::create_dir_all(&home)?;
            std::os::unix::fs::symlink(&cache, home.join("hub"))?;
        }
        variables.push(("HF_HUB_CACHE", cache.display().to_string()));
    }
    Ok(variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The cached models that a task's source names in quotes. They are all that a candidate may read.
pub fn models_named_in(source: &str) -> Vec<PathBuf> {
    let entries = hugging_face::model_cache().and_then(|cache| std::fs::read_dir(cache).ok());
    let is_named = |folder: &PathBuf| {
        let name = folder.file_name().and_then(|name| name.to_str()?.strip_prefix("models--"));
        name.map(|name| name.replace("--", "/"))
            .is_some_and(|id| ['"', '\''].iter().any(|q| source.contains(&format!("{q}{id}{q}"))))
    };
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_named).collect()
}
