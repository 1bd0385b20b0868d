use std::sync::{Arc, Mutex};

use hyper::StatusCode;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::{
    pki::{Identity, issue},
    runtime::task::lock,
};

const LONG: Duration = Duration::from_secs(40);
const BRIEF: Duration = Duration::from_millis(200);

fn answer(path: &str) -> String {
    let redirect = |to: &str| format!("302 X\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n");
    if let Some(left) = path.strip_prefix("/hops/").and_then(|n| n.parse::<u8>().ok()) {
        return if left == 0 { answer("/up") } else { redirect(&(left - 1).to_string()) };
    }
    match path {
        "/up" => "204 X\r\n\r\n".into(),
        "/to-down" => redirect("/down"),
        "/away" => redirect("http://127.0.0.2:1/down"),
        "/nowhere" => "302 X\r\nContent-Length: 0\r\n\r\n".into(),
        "/early-hints" => "103 X\r\n\r\nHTTP/1.1 200 X\r\nContent-Length: 0\r\n\r\n".into(),
        "/upgrade" => "101 X\r\n\r\n".into(),
        "/cut" | "/stalls" => "200 X\r\nContent-Length: 9\r\n\r\nok".into(),
        "/long-stalls" => format!("200 X\r\n\r\n{}", "x".repeat(BODY_BYTES)),
        "/unframed" => "200 X\r\n\r\nok".into(),
        "/untidy" => format!("200 X\r\nA : b\r\n c\r\n{}\r\n", "D: e\r\n".repeat(200)),
        _ => "503 X\r\nContent-Length: 0\r\n\r\n".into(),
    }
}

async fn serve_http1(stream: impl AsyncRead + AsyncWrite + Unpin, heads: &Mutex<Vec<String>>) {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
    let path = head.split(' ').nth(1).unwrap().to_owned();
    lock(heads).push(head);
    stream.write_all(format!("HTTP/1.1 {}", answer(&path)).as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    if path.ends_with("stalls") {
        let _until_the_probe_leaves = stream.fill_buf().await;
    }
}

struct Server {
    url: String,
    heads: Arc<Mutex<Vec<String>>>,
    _task: Task,
}

impl Server {
    /// With a `protocol`, it speaks TLS.
    async fn start(protocol: Option<&'static [u8]>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if protocol.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let pem = issue::self_signed(&["other".into()], jiff::Timestamp::UNIX_EPOCH).unwrap();
        let identity = Identity::from_pem(pem.as_bytes(), pem.as_bytes()).unwrap();
        let heads = Arc::<Mutex<_>>::default();
        let seen = heads.clone();
        let _task = Task::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Some(protocol) = protocol else {
                    serve_http1(stream, &seen).await;
                    continue;
                };
                let acceptor = TlsAcceptor::from(tls::server(&identity, &[protocol]).unwrap());
                let stream = acceptor.accept(stream).await.unwrap();
                if protocol == tls::HTTP1 {
                    serve_http1(stream, &seen).await;
                    continue;
                }
                let service = hyper::service::service_fn(async |request: Request<Incoming>| {
                    let status = if request.uri().path() == "/up" { 200 } else { 503 };
                    Response::builder().status(status).body(Empty::<Bytes>::new())
                });
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, heads, _task }
    }

    /// Why the probe fails, or "passes".
    async fn judge(&self, path: &str, limit: Duration) -> String {
        match probe(&Target::http(&format!("{}{path}", self.url)).unwrap(), limit, &Pool::new(1))
            .await
        {
            Outcome::Pass => "passes".into(),
            Outcome::Fail(why) => why,
            Outcome::Unknown(why) => panic!("{why}"),
        }
    }
}

#[tokio::test]
async fn answers_are_judged_as_the_kubelet_judges_them() {
    for protocol in [None, Some(tls::HTTP1)] {
        let server = Server::start(protocol).await;
        for (path, verdict) in [
            ("/up", "passes"),
            ("/down", "503"),
            ("/to-down", "503"),
            ("/away", "passes"),
            ("/nowhere", "passes"),
            ("/hops/9", "passes"),
            ("/hops/10", "stopped after 10 redirects"),
            ("/early-hints", "passes"),
            ("/upgrade", "101"),
            ("/cut", "body"),
            ("/long-stalls", "passes"),
            ("/unframed", "passes"),
            ("/untidy", "passes"),
        ] {
            let judged = server.judge(path, LONG).await;
            assert!(judged.contains(verdict), "{}{path}: {judged}", server.url);
        }
        assert!(server.judge("/stalls", BRIEF).await.contains("no answer in"));
    }
}

#[tokio::test]
async fn a_request_has_the_kubelets_headers() {
    let server = Server::start(None).await;
    server.judge("/to-down", LONG).await;
    server.judge("?a=b", LONG).await;
    let heads = lock(&server.heads).clone();
    let host = server.url.replace("http://", "Host: ");
    for line in ["Accept: */*", "Connection: close", &host] {
        assert!(heads.iter().all(|head| head.contains(line)), "{line}: {heads:?}");
    }
    assert!(heads[1].contains(&format!("Referer: {}/to-down", server.url)));
    assert!(heads[2].starts_with("GET /?a=b "), "{}", heads[2]);
}

#[tokio::test]
async fn a_server_that_speaks_only_http_2_is_judged() {
    let server = Server::start(Some(tls::HTTP2)).await;
    assert_eq!(server.judge("/up", LONG).await, "passes");
    assert!(server.judge("/down", LONG).await.contains("503"));
}

#[tokio::test]
async fn a_name_is_reached_in_whichever_family_answers() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let open = listener.local_addr().unwrap();
    let other_family = SocketAddr::from((Ipv6Addr::LOCALHOST, 0));
    for addresses in [[open, other_family], [other_family, open]] {
        assert_eq!(connect_to_either_family(&addresses).await.unwrap().peer_addr().unwrap(), open);
    }
    assert!(connect_to_either_family(&[]).await.is_err());
    let target = Target::tcp(&open.port().to_string(), "localhost").unwrap();
    assert_eq!(probe(&target, LONG, &Pool::new(1)).await, Outcome::Pass);
}

fn redirected(status: u16, location: &[u8]) -> Result<Option<redirect::Redirect>> {
    let headers = HeaderMap::from_iter([(header::LOCATION, HeaderValue::from_bytes(location)?)]);
    let from = Target::http("https://db:8008/a/b?q").unwrap();
    redirect::follow(&from, StatusCode::from_u16(status)?, &headers)
}

#[test]
fn a_location_is_resolved_as_go_resolves_it() {
    for (status, location, next) in [
        (301, "c", "https://db:8008/a/c"),
        (302, "../c#part", "https://db:8008/c"),
        (303, "?x[]=1|2%", "https://db:8008/a/b?x%5B%5D=1%7C2%25"),
        (307, "/log in/é", "https://db:8008/log%20in/%C3%A9"),
        (308, "//db/c", "https://db/c"),
        (302, "HTTP://db:81", "http://db:81/"),
        (300, "/c", "stays"),
        (304, "/c", "stays"),
        (302, "", "stays"),
        (302, "https://DB/c", "stays"),
        (302, "http://[::1]/c", "stays"),
        (302, "mailto:a@db", "stays"),
        (302, "ftp://db/c", "fails"),
        (302, "/%zz", "fails"),
        (302, "http://db:port/", "fails"),
    ] {
        let found = match redirected(status, location.as_bytes()) {
            Ok(Some(redirect)) => redirect.target.url.unwrap().to_string(),
            Ok(None) => "stays".into(),
            Err(_) => "fails".into(),
        };
        assert_eq!(found, next, "{status} {location}");
    }
    let headers = redirected(302, b"http://a:b@db/").unwrap().unwrap().headers;
    assert_eq!(headers[header::AUTHORIZATION], "Basic YTpi");
    assert!(!headers.contains_key(header::REFERER));
}

#[test]
fn no_location_leads_a_probe_to_another_host() {
    let pieces =
        ["http:", "/", "//", "db", "x", "@", ":", "..", "\\", "%2f", "%", "[", "]", "?", "#"];
    let mut rng = fastrand::Rng::with_seed(11);
    let mut followed = 0;
    for _ in 0..20_000 {
        let location: String = (0..rng.usize(1..8)).map(|_| rng.choice(pieces).unwrap()).collect();
        if let Ok(Some(redirect)) = redirected(302, location.as_bytes()) {
            assert_eq!(redirect.target.host, "db", "{location}");
            followed += 1;
        }
    }
    assert!(followed > 1000);
}
