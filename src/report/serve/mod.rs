//! The live report's HTTP server. It is on loopback, changes nothing, and serves no file by its path.

mod site;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Method, Request, Response};

use self::site::Site;
use super::html::STYLE;
use super::summary::Scope;
use crate::memory::Store;
use crate::support::cancel::{Cancel, TICK};
use crate::support::error::problem;
use crate::support::sync::lock;

const SCRIPT: &str = include_str!("live.js");
const HEADERS: [(&str, &str); 6] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("Allow", "GET, HEAD"),
];

pub struct Server {
    pub port: u16,
    http: tiny_http::Server,
    /// It is locked while an answer is made, and never while one is sent.
    site: Arc<Mutex<Site>>,
}

struct Reply {
    code: u16,
    /// What follows `text/` in its content type.
    format: &'static str,
    body: String,
}

impl Reply {
    fn ok(format: &'static str, body: impl Into<String>) -> Self {
        Self { code: 200, format, body: body.into() }
    }

    fn error(code: u16, message: impl Into<String>) -> Self {
        Self { code, ..Self::ok("plain", message) }
    }
}

impl Server {
    /// Listens on a port of 127.0.0.1, or with 0 on a free one. `home` is what `/` shows.
    pub fn listen(store: Store, home: Scope, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|cause| {
            problem(
                format!("cannot listen on port {port} of 127.0.0.1: {cause}"),
                "name another with --port, or leave that out for a free one",
            )
        })?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            http: tiny_http::Server::from_listener(listener, None)
                .map_err(|cause| anyhow!(cause))?,
            site: Arc::new(Mutex::new(Site::new(store, home))),
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// Answers until it is cancelled, each request on a thread of its own.
    pub fn run(self, cancel: &Cancel) -> Result<()> {
        while !cancel.is_cancelled() {
            let request = self.http.recv_timeout(TICK).context("cannot take a connection")?;
            let Some(request) = request else { continue };
            let site = Arc::clone(&self.site);
            // A request that gets no thread is dropped, which answers it with an error.
            let _ = std::thread::Builder::new().spawn(move || {
                let reply = answer(&request, &site);
                send(request, reply);
            });
        }
        Ok(())
    }
}

fn answer(request: &Request, site: &Mutex<Site>) -> Reply {
    let hosts = request.headers().iter().filter(|header| header.field.equiv("Host"));
    if !matches!(Vec::from_iter(hosts)[..], [host] if is_loopback(host.value.as_str())) {
        return Reply::error(403, "this page answers only as 127.0.0.1 or localhost");
    } else if !matches!(request.method(), Method::Get | Method::Head) {
        return Reply::error(405, "this page is read-only");
    }
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    let night = query.split('&').find_map(|pair| pair.strip_prefix("night="));
    let html = match (path, night.map(|own| (own, own.parse()))) {
        ("/live.js", _) => return Reply::ok("javascript", SCRIPT),
        ("/style.css", _) => return Reply::ok("css", STYLE),
        ("/status", _) => lock(site).status().map(Some),
        ("/", None) => lock(site).page(None),
        ("/", Some(("all", _))) => lock(site).page(Some(Scope::Everything)),
        ("/", Some((_, Ok(id)))) => lock(site).page(Some(Scope::Night(id))),
        _ => Ok(None),
    };
    match html {
        Ok(Some(html)) => Reply::ok("html", html),
        Ok(None) => Reply::error(404, "there is no such page"),
        Err(error) => Reply::error(500, format!("{error:#}")),
    }
}

/// Whether a Host header names this machine. Another name may be that of a web site which has pointed
/// it here. The port is free, since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    let (name, port) = host.split_once(':').unwrap_or((host, ""));
    (name == "127.0.0.1" || name.eq_ignore_ascii_case("localhost"))
        && port.bytes().all(|byte| byte.is_ascii_digit())
}

fn send(request: Request, Reply { code, format, body }: Reply) {
    let content_type = format!("text/{format}; charset=utf-8");
    let headers = HEADERS.into_iter().chain([("Content-Type", content_type.as_str())]);
    let headers = headers.filter_map(|(name, value)| Header::from_bytes(name, value).ok());
    let response =
        Response::new(code.into(), headers.collect(), body.as_bytes(), Some(body.len()), None);
    // A client that has gone needs no answer.
    let _ = request.respond(response.with_chunked_threshold(usize::MAX));
}
