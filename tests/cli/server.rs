//! A scripted model server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn prompt(&self) -> String {
        let text = |message: &Value| match message["content"].as_array() {
            Some(blocks) => blocks.iter().map(|block| block["text"].as_str().unwrap()).collect(),
            None => message["content"].as_str().unwrap().to_owned(),
        };
        self.body["messages"].as_array().unwrap().iter().map(text).collect()
    }
}

pub struct Server {
    pub url: String,
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `script` gets each request with its number from 0, and gives the raw HTTP response.
    pub fn start(script: impl Fn(usize, &Request) -> String + Send + Sync + 'static) -> Self {
        Self::start_with(None, script)
    }

    /// The same, behind TLS if that is given.
    pub fn start_with(
        tls: Option<ServerConfig>,
        script: impl Fn(usize, &Request) -> String + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, tls) = (listener.local_addr().unwrap(), tls.map(Arc::new));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let server =
            Self { url: format!("{scheme}://{address}/v1"), address, requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        let answer = Arc::new(move |request: Request| {
            let number = {
                let mut requests = requests.lock().unwrap();
                requests.push(request.clone());
                requests.len() - 1
            };
            script(number, &request)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), Arc::clone(&answer));
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).ok()?, stream), &*answer)
                    }
                    None => serve(stream, &*answer),
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(mut stream: impl Read + Write, answer: impl Fn(Request) -> String) -> Option<()> {
    let response = answer(read(&mut stream)?);
    stream.write_all(response.as_bytes()).and_then(|()| stream.flush()).ok()
}

/// The request line and the headers.
pub fn read_head(reader: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|count| *count > 0)?;
    }
    Some(head)
}

fn read(stream: impl Read) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader)?.to_lowercase();
    let mut body = vec![0; head.split("content-length: ").nth(1)?.lines().next()?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: serde_json::from_slice(&body).ok()?, at: Instant::now() })
}

pub fn response(status: &str, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub fn events(events: &[Value]) -> String {
    let body: String =
        events.iter().map(|event| format!(": keep-alive\n\ndata: {event}\n\n")).collect();
    response("200 OK", "content-type: text/event-stream\r\n", &body)
}

/// A chat completion that used 100 tokens in and 10 out.
pub fn completion(text: &str, finish_reason: &str) -> String {
    events(&[
        json!({"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}),
    ])
}
