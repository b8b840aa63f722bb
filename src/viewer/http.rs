//! As much HTTP as a browser on this machine needs to fetch files: one request a connection.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub const BINARY: &str = "application/octet-stream";

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Response<'a> {
    pub content_type: &'static str,
    pub body: Cow<'a, [u8]>,
}

impl<'a> Response<'a> {
    pub fn new(content_type: &'static str, body: impl Into<Cow<'a, [u8]>>) -> Response<'a> {
        Response { content_type, body: body.into() }
    }
}

pub fn content_type(extension: &str) -> &'static str {
    match extension {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript",
        "css" => "text/css",
        "json" => "application/json",
        "wasm" => "application/wasm",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        _ => BINARY,
    }
}

/// Reads one request, and sends what `respond` gives for its path.
pub fn answer<'a>(
    mut stream: &TcpStream,
    respond: impl FnOnce(&str) -> Option<Response<'a>>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
    let lines = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines: Vec<String> = lines.collect::<io::Result<_>>()?;
    let mut request = lines.first().map_or("", String::as_str).split([' ', '?']);
    let method = request.next().unwrap_or_default();
    let path = request.next().unwrap_or_default();

    let (status, response) = if !is_for_loopback(&lines) {
        ("403 Forbidden", None)
    } else if !["GET", "HEAD"].contains(&method) {
        ("405 Method Not Allowed", None)
    } else {
        respond(path).map_or(("404 Not Found", None), |response| ("200 OK", Some(response)))
    };
    let Response { content_type, body } =
        response.unwrap_or_else(|| Response::new("text/plain", status.as_bytes()));
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n",
        body.len()
    );
    stream.write_all((head + "\r\n").as_bytes())?;
    stream.write_all(if method == "HEAD" { &[] } else { &body })
}

/// A web page can make its own host name lead to 127.0.0.1, but its requests then bear that name.
fn is_for_loopback(request: &[String]) -> bool {
    let mut headers = request.iter().skip(1).filter_map(|line| line.split_once(':'));
    let host = headers.find(|(name, _)| name.eq_ignore_ascii_case("host"));
    let host = host.and_then(|(_, value)| value.trim().split(':').next());
    matches!(host, Some("127.0.0.1" | "localhost"))
}
