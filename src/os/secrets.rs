//! Which environment variables and files hold secrets.

use crate::support::text::words;

pub fn is_secret(variable: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"]
        .iter()
        .any(|word| variable.to_uppercase().contains(word))
}

/// Whether a file, or a folder above it, is named as those with secrets are.
pub fn is_secret_file(path: &str) -> bool {
    const ANYWHERE: &str = "secret secrets credential credentials creds password passwords passwd \
                            apikey netrc npmrc pypirc pgpass htpasswd envrc ssh gnupg kubeconfig \
                            s3cfg boto pem p12 pfx jks keystore ppk tfvars tfstate";
    // In the name of a program, these are the field's own words.
    const OUTSIDE_CODE: &str = "env key keys token tokens auth rsa dsa ecdsa ed25519 kaggle";
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|own| own == word);
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_code = is_among("py c cc cpp cu h rs jl go js ts", extension)
        && !is_among("keys api_key api_keys", stem);
    words(path).any(|word| is_among(ANYWHERE, &word))
        || !is_code && words(&name).any(|word| is_among(OUTSIDE_CODE, &word))
        || [".aws/", ".kube/", ".docker/", "service-account", "service_account"]
            .iter()
            .any(|part| path.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_name_and_a_tokenizer_is_none() {
        let secrets = ".env a/.env.local prod.env id_rsa server.KEY hf_token.txt secrets.py \
                       secrets/wandb.txt .aws/config .netrc api_keys.py kaggle.json";
        for path in secrets.split_whitespace() {
            assert!(is_secret_file(path), "{path}");
        }
        for path in "train.py tokenizer.json token_mixer.py env/maze.yaml key_cache.cu".split(' ') {
            assert!(!is_secret_file(path), "{path}");
        }
    }
}
