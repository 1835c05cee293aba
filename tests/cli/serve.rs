use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::common::{Folder, eventually};
use crate::night_report::assert_has;
use crate::report::{CHROMIUM, HOSTILE};

struct Served {
    server: Child,
    port: u64,
}

impl Served {
    fn from(folder: &Folder) -> Self {
        let (mut server, mut line) = (folder.start("--json report --serve"), String::new());
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self {
            server,
            port: serde_json::from_str::<Value>(&line).unwrap()["port"].as_u64().unwrap(),
        }
    }

    fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{}", self.port)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn ask(&self, request: &str, headers: &str) -> String {
        let mut reply = String::new();
        let mut stream =
            self.send(&format!("{request} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n"));
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    fn get(&self, path: &str) -> String {
        self.ask(&format!("GET {path}"), "Host: localhost:1\r\n")
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
fn the_server_only_reads_answers_only_as_loopback_and_ends_cleanly() {
    let folder = Folder::night();
    let mut served = Served::from(&folder);
    let _stalled = [
        served.send("GET / HT"),
        served.send("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n"),
    ];
    let own = "Host: 127.0.0.1\r\n";
    for (request, headers, code) in [
        ("GET /", own, 200),
        ("GET /?night=all", own, 200),
        ("GET /", "", 403),
        ("GET /status", "Host: example.com\r\n", 403),
        ("GET /", "Host: localhost.example.com\r\n", 403),
        ("GET /", "Host: 127.0.0.1:1@example.com\r\n", 403),
        ("GET /", "Host: localhost\r\nHost: example.com\r\n", 403),
        ("DELETE /", own, 405),
        ("GET /?night=9", own, 404),
        ("GET /experiments.json", own, 404),
        ("GET /../work/train.sh", own, 404),
    ] {
        let reply = served.ask(request, headers);
        assert!(reply.starts_with(&format!("HTTP/1.1 {code}")), "{request} {headers}: {reply}");
        assert_has(&reply, &["default-src 'none'; script-src 'self'"], &["unsafe"]);
    }
    assert!(served.ask("HEAD /", own).ends_with("\r\n\r\n"));
    folder.run(&format!("report --serve --port {}", served.port)).exits(1).says("cannot listen");

    folder.start_paused_run(HOSTILE);
    eventually(|| served.get("/status").contains("loss 3.5278 against 3.5634"));
    assert_has(&served.get("/"), &["curve live", "&lt;img src=x&gt;"], &["<img", "<script>"]);
    folder.finish_paused_run();
    eventually(|| served.get("/").contains("The gain of +0.010000 is unconfirmed"));

    folder.sh(&format!("kill -INT {}", served.server.id())).exits(0);
    assert!(served.server.wait().unwrap().success());
}

/// Chromium with one page, driven through its debugging pipe.
struct Browser {
    process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Value,
}

impl Browser {
    fn open(folder: &Folder, url: &str) -> Self {
        let script = format!("exec {CHROMIUM} --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1");
        let mut command = folder.command("sh");
        command.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (commands, replies) = (process.stdin.take().unwrap(), process.stdout.take().unwrap());
        let mut browser =
            Self { process, commands, replies: BufReader::new(replies), session: Value::Null };
        let page = browser.call("Target.createTarget", json!({ "url": url }));
        let target = json!({"targetId": page["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", target)["sessionId"].clone();
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        write!(self.commands, "{message}\0").unwrap();
        let messages = (&mut self.replies).split(0);
        let mut messages =
            messages.map(|own| serde_json::from_slice::<Value>(&own.unwrap()).unwrap());
        messages.find(|message| message["id"] == 1).unwrap()["result"].take()
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    fn wait_for(&mut self, condition: &str) {
        let browser = std::cell::RefCell::new(self);
        eventually(|| browser.borrow_mut().evaluate(&format!("!!({condition})")) == true);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = write!(self.commands, "{}\0", json!({"id": 2, "method": "Browser.close"}));
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_the_page_follows_the_night_and_keeps_the_readers_place() {
    let folder = Folder::night();
    folder.edit(1.01, &"# a long diff\n".repeat(200));
    folder.ok("try -d optimizer -m worse");
    let served = Served::from(&folder);
    let mut browser = Browser::open(&folder, &format!("http://127.0.0.1:{}/", served.port));
    browser.wait_for(
        "document.readyState == 'complete' && document.querySelector('.bar div').style.width",
    );
    let (row, top) = ("document.getElementById('r2')", "getBoundingClientRect().top");
    browser.evaluate(&format!("{row}.open = true; {row}.scrollIntoView()"));
    browser.wait_for(&format!(
        "{row}.scrollIntoView(), scrollBy(0, 50), Math.abs({row}.{top} + 50) < 2"
    ));

    folder.start_paused_run(HOSTILE);
    browser.wait_for(
        "document.querySelector('#status .curve.live')?.getBoundingClientRect().width > 50",
    );
    let change = browser.evaluate("document.querySelector('.slots b').textContent");
    assert_eq!(change, format!("#3 [optimizer] {HOSTILE}"));
    folder.finish_paused_run();
    browser.wait_for("document.querySelector('#r3 .keep') && !document.querySelector('.slots')");
    let state = format!(
        "[{row}.open, Math.abs({row}.{top} + 50) < 4, document.querySelectorAll('img, script').length]"
    );
    assert_eq!(browser.evaluate(&state), json!([true, true, 1]));

    drop(served);
    browser.wait_for("!document.getElementById('offline').hidden");
}
