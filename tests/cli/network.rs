//! Certificates and proxies, with a real TLS server and a real proxy on loopback.

use std::io::{BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::common::{Folder, Ran};
use crate::model::{kernel, task};
use crate::server::{Server, read_head};

/// A server for `model.test` and 127.0.0.1, whose certificate the new authority `ca.pem` signs.
fn secure_server(folder: &Folder) -> Server {
    let new = "openssl req -x509 -config /dev/null -newkey rsa:2048 -nodes -days 1";
    let authority = "-subj /CN=company -addext basicConstraints=critical,CA:TRUE";
    let own = "-subj /CN=model -addext subjectAltName=DNS:model.test,IP:127.0.0.1";
    folder.sh(&format!("{new} {authority} -keyout ca.key -out ca.pem")).exits(0);
    folder
        .sh(&format!("{new} {own} -CA ca.pem -CAkey ca.key -keyout own.key -out own.pem"))
        .exits(0);
    let certificate = CertificateDer::from_pem_file(folder.path.join("own.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.path.join("own.key")).unwrap();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Server::start_with(config.with_single_cert(vec![certificate], key).ok(), |number, _| {
        kernel(number)
    })
}

/// A proxy that leads every request to one server. Gives its address, and the heads that it sees.
fn proxy_to(server: &Server) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, target) = (listener.local_addr().unwrap(), server.address);
    let (sender, heads) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut from_client = BufReader::new(client.try_clone().unwrap());
            let head = read_head(&mut from_client).unwrap();
            sender.send(head.clone()).unwrap();
            let mut server = TcpStream::connect(target).unwrap();
            if head.starts_with("CONNECT") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            } else {
                server.write_all(head.as_bytes()).unwrap();
            }
            let mut to_server = server.try_clone().unwrap();
            std::thread::spawn(move || copy(&mut from_client, &mut to_server));
            let _ = copy(&mut server, &mut client);
            let _ = client.shutdown(Shutdown::Both);
        }
    });
    (address.to_string(), heads)
}

fn search(folder: &Folder, variables: &str, url: &str) -> Ran {
    let flags = "--model m --max-total-tasks 1 --dir out";
    folder.sh(&format!("rm -rf out; {variables} duse run task {flags} --base-url {url}"))
}

#[test]
#[cfg(target_os = "linux")]
fn a_companys_authority_is_trusted_only_where_it_is_named() {
    let folder = task();
    let server = secure_server(&folder);
    search(&folder, "", &server.url).exits(1).says("SSL_CERT_FILE");
    assert!(server.requests().is_empty());
    search(&folder, "SSL_CERT_FILE=ca.pem", &server.url).exits(0);
    folder.sh("mkdir roots && cp ca.pem roots && openssl rehash roots").exits(0);
    search(&folder, "SSL_CERT_DIR=roots", &server.url).exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn https_goes_through_its_own_proxy_in_a_tunnel() {
    let folder = task();
    let server = secure_server(&folder);
    let ((right, used), (wrong, unused)) = (proxy_to(&server), proxy_to(&server));
    for variables in [
        format!("HTTPS_PROXY=http://me:secret@{right} ALL_PROXY={wrong} HTTP_PROXY={wrong}"),
        format!("all_proxy=me:secret@{right} http_proxy={wrong}"),
    ] {
        search(&folder, &format!("SSL_CERT_FILE=ca.pem {variables}"), "https://model.test")
            .exits(0);
        let head = used.try_recv().unwrap();
        assert!(head.starts_with("CONNECT model.test:443") && head.contains("bWU6c2VjcmV0"));
    }
    assert_eq!(unused.try_iter().count(), 0);
}

#[test]
fn http_goes_through_its_own_proxy_unless_the_host_is_listed_or_local() {
    let (folder, server) = (task(), Server::start(|number, _| kernel(number)));
    let (proxy, heads) = proxy_to(&server);
    // The resolver reads this as 127.0.0.1, but duse takes it for another host's name.
    let remote = server.url.replace("127.0.0.1", "127.1");
    for (variables, url, expected) in [
        (format!("http_proxy={proxy}"), &remote, 1),
        (format!("HTTPS_PROXY={proxy}"), &remote, 0),
        (format!("HTTP_PROXY={proxy} no_proxy='other, 127.1'"), &remote, 0),
        (format!("HTTP_PROXY={proxy}"), &server.url, 0),
    ] {
        search(&folder, &variables, url).exits(0);
        assert_eq!(heads.try_iter().count(), expected, "{variables}");
    }
    let ran = search(&folder, "HTTP_PROXY=gopher://me:secret@127.0.0.1", &remote).exits(1);
    assert!(!ran.says("HTTP_PROXY names no proxy").stderr.contains("secret"));
}
