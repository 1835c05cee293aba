//! Which environment variables and files hold secrets.

use crate::support::text::{is_among, words};

pub fn is_secret(variable: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"]
        .iter()
        .any(|word| variable.to_uppercase().contains(word))
}

fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_lowercase()
}

/// Whether a file is one of environment variables, such as `.env` or `.env.local`.
pub fn is_dotenv(path: &str) -> bool {
    let name = name_of(path);
    name == ".env" || name == ".envrc" || name.starts_with(".env.")
}

/// Whether a file, or a folder above it, has a name that only those with secrets have.
pub fn is_surely_secret(path: &str) -> bool {
    const WORDS: &str = "secret secrets credential credentials creds password passwords passwd \
                         apikey netrc npmrc pypirc pgpass htpasswd ssh gnupg kubeconfig s3cfg boto \
                         pem p12 pfx jks keystore ppk tfvars tfstate";
    const PARTS: &str = ".aws/ .kube/ .docker/ service-account service_account id_rsa id_ecdsa \
                         id_ed25519 api_key kaggle.json";
    is_dotenv(path)
        || name_of(path).ends_with(".key")
        || words(path).any(|word| is_among(WORDS, &word))
        || PARTS.split_whitespace().any(|part| path.contains(part))
}

/// The same, or whether it has a word that outside a program often means a secret.
pub fn may_be_secret(path: &str) -> bool {
    let name = name_of(path);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_program = is_among("py c cc cpp cu h rs jl go js ts", extension) && stem != "keys";
    is_surely_secret(path)
        || !is_program && words(&name).any(|word| is_among("env key keys token tokens auth", &word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_name_and_a_tokenizer_is_none() {
        let secrets = ".env a/.env.local prod.env id_rsa server.KEY hf_token.txt secrets.py \
                       secrets/wandb.txt .aws/config .netrc api_keys.py kaggle.json";
        for path in secrets.split_whitespace() {
            assert!(may_be_secret(path), "{path}");
        }
        for path in "train.py tokenizer.json token_mixer.py env/maze.yaml key_cache.cu".split(' ') {
            assert!(!may_be_secret(path), "{path}");
        }
    }
}
