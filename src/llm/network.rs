//! The way to a server: which certificates are trusted, and which proxy is used.

use std::time::Duration;

use anyhow::Result;
use proxyvars::NoProxy;
use ureq::Proxy;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

use crate::support::error::problem;

/// An HTTP client for one server. `limit` is the time for one request.
pub fn client_for(url: &str, limit: Duration) -> Result<ureq::Agent> {
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .proxy(proxy_for(&url.to_lowercase().parse()?, |name| std::env::var(name).ok())?)
        .http_status_as_error(false)
        // A redirect could carry the key to another host.
        .max_redirects(0)
        .timeout_global(Some(limit))
        .timeout_connect(Some(Duration::from_secs(20)));
    Ok(config.build().into())
}

/// The proxy that the environment names for a server. ureq's own choice ignores the scheme.
fn proxy_for(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let setting = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        [name.clone(), name.to_uppercase()].into_iter().find_map(|name| {
            variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
        })
    };
    let listed = setting("no").map(|(_, hosts)| hosts.to_lowercase()).unwrap_or_default();
    // A loopback address matches any list.
    if NoProxy::from(format!("localhost,{listed}")).matches_uri(server) {
        return Ok(None);
    }
    let chosen = server.scheme_str().and_then(setting).or_else(|| setting("all"));
    let proxy = |(name, address): (String, String)| {
        // The address may hold a password, so it is not shown.
        Proxy::new(address.trim()).map_err(|_| {
            problem(
                format!("{name} names no proxy"),
                "set it to an address such as http://HOST:PORT",
            )
        })
    };
    chosen.map(proxy).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_follows_the_scheme_and_spares_listed_and_local_hosts() {
        for (url, environment, expected) in [
            ("https://m.test", "HTTP_PROXY=plain HTTPS_PROXY=tls ALL_PROXY=any", Some("tls")),
            ("http://m.test", "HTTP_PROXY=plain HTTPS_PROXY=tls ALL_PROXY=any", Some("plain")),
            ("https://m.test", "http_proxy=plain", None),
            ("http://m.test", "https_proxy=tls", None),
            ("https://m.test", "https_proxy= all_proxy=socks5h://any:1", Some("any")),
            ("https://m.test", "https_proxy=lower HTTPS_PROXY=upper", Some("lower")),
            ("https://a.m.test", "all_proxy=any NO_PROXY=other,M.test", None),
            ("https://a.m.test", "all_proxy=any no_proxy=.m.test", None),
            ("https://am.test", "all_proxy=any no_proxy=m.test", Some("any")),
            ("http://m.test:81", "all_proxy=any no_proxy=m.test:81", None),
            ("http://192.0.2.7", "all_proxy=any no_proxy=192.0.2.0/24", None),
            ("https://m.test", "all_proxy=any no_proxy=*", None),
            ("http://localhost:1", "all_proxy=any", None),
            ("http://127.0.0.2:1", "all_proxy=any", None),
            ("http://[::1]:1", "all_proxy=any", None),
        ] {
            let variable = |name: &str| {
                let mut settings = environment.split(' ').filter_map(|own| own.split_once('='));
                settings.find(|(own, _)| *own == name).map(|(_, value)| value.to_owned())
            };
            let proxy = proxy_for(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(proxy.as_ref().map(Proxy::host), expected, "{url} with {environment}");
        }
    }
}
