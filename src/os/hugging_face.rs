//! Where Hugging Face's libraries keep their models and their token.

use std::env;
use std::path::PathBuf;

fn variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => std::path::absolute(path).ok(),
    }
}

fn default_home() -> Option<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Some(cache?.join("huggingface"))
}

pub fn home() -> Option<PathBuf> {
    variable("HF_HOME").or_else(default_home)
}

/// The cache, with a folder named `models--OWNER--NAME` for each model.
pub fn model_cache() -> Option<PathBuf> {
    let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    named.or_else(|| Some(home()?.join("hub")))
}

/// The files that exist and hold tokens, by their real paths.
pub fn token_files() -> Vec<PathBuf> {
    let homes = [home(), default_home()].into_iter().flatten();
    let usual = homes.flat_map(|home| ["token", "stored_tokens"].map(|name| home.join(name)));
    usual.chain(variable("HF_TOKEN_PATH")).filter_map(|file| file.canonicalize().ok()).collect()
}
