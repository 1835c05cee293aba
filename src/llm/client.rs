//! Sends a request until it is answered, or cannot be.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ureq::http::HeaderMap;

use super::endpoint::{Endpoint, Protocol};
use super::failure::RequestFailure;
use super::meter::Meter;
use super::protocol::Assembly;
use super::retry::Attempts;
use super::{Message, Reply, network, request, transcript};
use crate::os::files::decode_lossy;
use crate::support::cancel::{Cancel, TICK};
use crate::support::error::problem;
use crate::support::sync::lock;

/// The most bytes of one reply's stream. A stream wraps each token in a few hundred bytes.
const LONGEST_STREAM: usize = 256 << 20;
const LONGEST_EVENT: usize = 16 << 20;
/// How many unexplained refusals after a reply are put down to their prompts, since nothing else in
/// a request changes. More in a row point to the account.
const MOST_UNEXPLAINED: i64 = 3;

pub struct Client {
    /// It changes as the server refuses features.
    endpoint: Mutex<Endpoint>,
    http: ureq::Agent,
    has_answered: AtomicBool,
    /// Whether a request with the cache's mark has had a reply, so that no failure is the mark's.
    has_taken_mark: AtomicBool,
    unexplained_left: AtomicI64,
}

impl Client {
    pub fn new(endpoint: Endpoint, limit: Duration) -> Result<Self> {
        Ok(Self {
            http: network::client_for(&endpoint.url(), limit)?,
            endpoint: endpoint.into(),
            has_answered: false.into(),
            has_taken_mark: false.into(),
            unexplained_left: 0.into(),
        })
    }

    pub fn endpoint(&self) -> Endpoint {
        lock(&self.endpoint).clone()
    }

    pub fn ask(&self, messages: &[Message], meter: &Meter, logs: &Path) -> Result<Option<Reply>> {
        let (mut endpoint, mut attempts) = (self.endpoint(), Attempts::new());
        let key = endpoint.key.clone();
        let hide = |message: String| {
            key.as_ref().map_or(message.clone(), |key| message.replace(key, "[key]"))
        };
        let mut was_mark_refused = false;
        let fatal = loop {
            let Some((outcome, assembly)) =
                self.send_unless_interrupted(&endpoint, messages, &meter.cancel)
            else {
                return Ok(None);
            };
            let usage = assembly.usage(&transcript(messages));
            if let Some(usage) = usage {
                meter.record(logs, usage)?;
            }
            self.has_answered
                .fetch_or(!matches!(outcome, Err(RequestFailure::Unreachable(_))), Relaxed);

            // Servers refuse the mark in any words, so only a request without it can tell.
            let is_marked = request::marked_blocks(&endpoint, messages).is_some();
            let suspects_mark = is_marked && usage.is_none() && !self.has_taken_mark.load(Relaxed);
            let (message, named_pause) = match outcome {
                Ok(()) => {
                    self.has_taken_mark.fetch_or(is_marked, Relaxed);
                    lock(&self.endpoint).takes_cache_mark &= !was_mark_refused;
                    self.unexplained_left.store(MOST_UNEXPLAINED, Relaxed);
                    return Ok(Some(assembly.reply));
                }
                Err(RequestFailure::Unsupported(feature, _)) if endpoint.avoid(feature) => {
                    lock(&self.endpoint).avoid(feature);
                    continue;
                }
                Err(RequestFailure::Unreachable(message)) => (message, None),
                Err(RequestFailure::Passing(message, pause)) => {
                    endpoint.takes_cache_mark &= !suspects_mark;
                    (message, pause)
                }
                Err(_) if suspects_mark => {
                    (endpoint.takes_cache_mark, was_mark_refused) = (false, true);
                    continue;
                }
                Err(RequestFailure::Unexplained(message))
                    if self.unexplained_left.fetch_sub(1, Relaxed) <= 0 =>
                {
                    break message;
                }
                Err(RequestFailure::Prompt(message) | RequestFailure::Unexplained(message)) => {
                    return Ok(Some(Reply::refusal(hide(message))));
                }
                Err(RequestFailure::Fatal(message) | RequestFailure::Unsupported(_, message)) => {
                    break message;
                }
            };
            if attempts.are_used_up(self.has_answered.load(Relaxed)) {
                break format!("{message}, after {} attempts", attempts.number);
            }
            if !attempts.pause(&hide(message), named_pause, meter) {
                return Ok(None);
            }
        };
        meter.halt();
        Err(problem(
            format!("{}: {}", endpoint.url(), hide(fatal)),
            "check --model, --base-url, the key and its quota; `duse run --resume` goes on from here",
        ))
    }

    /// Sends one request. A blocked read cannot be cancelled, so it gets a thread that is left
    /// behind on Ctrl-C.
    fn send_unless_interrupted(
        &self,
        endpoint: &Endpoint,
        messages: &[Message],
        cancel: &Cancel,
    ) -> Option<(Result<(), RequestFailure>, Assembly)> {
        let body = request::body(endpoint, messages).to_string();
        let (http, endpoint) = (self.http.clone(), endpoint.clone());
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut assembly = Assembly::default();
            let _ = sender.send((send(&http, &endpoint, &body, &mut assembly), assembly));
        });
        loop {
            match receiver.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if !cancel.is_cancelled() => {}
                outcome => return outcome.ok(),
            }
        }
    }
}

fn send(
    http: &ureq::Agent,
    endpoint: &Endpoint,
    body: &str,
    assembly: &mut Assembly,
) -> Result<(), RequestFailure> {
    let mut request = http.post(endpoint.url()).content_type("application/json");
    if endpoint.protocol == Protocol::Anthropic {
        request = request.header("anthropic-version", "2023-06-01");
    }
    request = match (&endpoint.key, endpoint.protocol) {
        (Some(key), Protocol::Anthropic) => request.header("x-api-key", key),
        (Some(key), _) => request.header("authorization", format!("Bearer {key}")),
        (None, _) => request,
    };
    let (head, body) = request.send(body).map_err(unanswered)?.into_parts();
    let mut reader = BufReader::new(body.into_reader().take(LONGEST_STREAM as u64));
    let dropped = |cause: std::io::Error| {
        RequestFailure::Passing(format!("the connection broke: {cause}"), None)
    };
    let is_stream = head.status.is_success()
        && header(&head.headers, "content-type").is_some_and(|kind| kind.contains("event-stream"));
    let mut bytes = Vec::new();
    if is_stream {
        while reader
            .by_ref()
            .take(LONGEST_EVENT as u64)
            .read_until(b'\n', &mut bytes)
            .map_err(dropped)?
            > 0
        {
            if bytes.len() == LONGEST_EVENT {
                return Err(RequestFailure::too_long(LONGEST_EVENT));
            } else if reader.get_ref().limit() == 0 {
                return Err(RequestFailure::too_long(LONGEST_STREAM));
            }
            // The other lines name an event, or only keep the connection alive.
            let line = decode_lossy(&bytes).0;
            if let Some(data) =
                line.strip_prefix("data:").map(str::trim).filter(|data| !data.is_empty())
            {
                assembly.add(data)?;
            }
            bytes.clear();
        }
    } else {
        let read = reader.take(LONGEST_EVENT as u64).read_to_end(&mut bytes);
        let text = decode_lossy(&bytes).0;
        if !head.status.is_success() {
            return Err(RequestFailure::of_response(
                head.status.as_u16(),
                &text,
                retry_after(&head.headers),
            ));
        }
        if read.map_err(dropped)? == LONGEST_EVENT {
            return Err(RequestFailure::too_long(LONGEST_EVENT));
        }
        if text.trim_start().starts_with('<') {
            return Err(RequestFailure::Fatal(
                "the server sent a web page, and not an API's answer".to_owned(),
            ));
        }
        assembly.add(text.trim())?;
    }
    assembly.finish(is_stream)
}

fn unanswered(error: ureq::Error) -> RequestFailure {
    use std::io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionReset, InvalidData, UnexpectedEof,
    };
    let untrusted = || {
        let advice = "SSL_CERT_FILE names the certificates to trust";
        RequestFailure::Unreachable(format!("no secure connection: {error} ({advice})"))
    };
    match &error {
        ureq::Error::Io(cause)
            if matches!(
                cause.kind(),
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
            ) =>
        {
            RequestFailure::Passing(format!("the connection broke: {cause}"), None)
        }
        ureq::Error::Io(cause) if cause.kind() == InvalidData => untrusted(),
        ureq::Error::Rustls(_) => untrusted(),
        _ => RequestFailure::Unreachable(format!("no answer: {error}")),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The pause that the server asks for, in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = header(headers, "retry-after")?;
    let until_date = || {
        (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now())
            .to_std()
            .ok()
    };
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(until_date)
}
