//! The HTTP port: probes, Prometheus metrics and a read-only console.
//!
//! It opens before the store does and closes after it, so that a node is seen to be alive
//! through a long recovery or stop. The probes are open to anyone, in plain HTTP too. Everything
//! else takes a [`visitor::Visitor`], which is where TLS and credentials are asked for.

mod broker_metrics;
mod console;
mod exposition;
mod listener;
mod name_server;
mod visitor;

use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::access::Access;
use crate::broker::observe::Observer;
use crate::config::{HttpConfig, TlsConfig};
use crate::namesrv::NameServer;
use crate::remoting::tls::Acceptor;

/// Responses that grow with the topics and groups, while they are being made or sent.
const MAX_LARGE_RESPONSES: usize = 4;

/// The console's own files are all that a page may load, and no string can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const COMMON_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// A broker or a name server, as its HTTP port sees it.
pub trait Node: Send + Sync + Sized + 'static {
    /// Those besides `/livez` and `/readyz`.
    fn routes() -> Router<Arc<Site<Self>>>;

    fn access(&self) -> &Access;

    /// The error is the reason why clients should not be sent here.
    fn readiness(&self) -> Result<(), String>;
}

pub struct Site<N> {
    /// Unset while the node starts.
    node: OnceLock<Arc<N>>,
    is_on_loopback: bool,
    large_responses: Arc<Semaphore>,
}

/// Closes when it is dropped.
pub struct Port<N> {
    site: Arc<Site<N>>,
    _server: AbortOnDropHandle<()>,
}

impl<N: Node> Port<N> {
    /// `None` if the settings ask for no HTTP.
    pub async fn open(config: &HttpConfig, tls: &TlsConfig) -> anyhow::Result<Option<Self>> {
        let Some(addr) = config.addr() else {
            return Ok(None);
        };
        let acceptor = Acceptor::load(tls).await?;
        let listener = TcpListener::bind(addr).await;
        let listener = listener.with_context(|| format!("cannot listen on {addr} (httpPort)"))?;
        tracing::info!("serving HTTP at {addr}");
        let site = Arc::new(Site {
            node: OnceLock::new(),
            is_on_loopback: addr.ip().is_loopback(),
            large_responses: Arc::new(Semaphore::new(MAX_LARGE_RESPONSES)),
        });
        let router = N::routes()
            .route("/livez", get(|| async { OK }))
            .route("/readyz", get(ready::<N>))
            .fallback(|| async { Fault(StatusCode::NOT_FOUND, "there is no such page".into()) })
            .layer(map_response(add_common_headers))
            .with_state(site.clone());
        let server = tokio::spawn(listener::serve(listener, acceptor, router));
        Ok(Some(Self {
            site,
            _server: AbortOnDropHandle::new(server),
        }))
    }

    /// Until this, the node is alive and not ready.
    pub fn show(&self, node: Arc<N>) {
        self.site.node.get_or_init(|| node);
    }
}

impl<N> Site<N> {
    fn node(&self) -> Result<&Arc<N>, Fault> {
        let starting = || Fault::unavailable("the node is opening its store");
        self.node.get().ok_or_else(starting)
    }
}

impl Node for Observer {
    fn routes() -> Router<Arc<Site<Self>>> {
        console::routes()
            .route("/leaderz", get(leading))
            .route("/metrics", get(broker_metrics::serve))
    }

    fn access(&self) -> &Access {
        self.access()
    }

    fn readiness(&self) -> Result<(), String> {
        self.readiness()
    }
}

impl Node for NameServer {
    fn routes() -> Router<Arc<Site<Self>>> {
        Router::new().route("/metrics", get(name_server::metrics))
    }

    fn access(&self) -> &Access {
        self.access()
    }

    fn readiness(&self) -> Result<(), String> {
        Ok(())
    }
}

const OK: &str = "ok\n";

async fn ready<N: Node>(State(site): State<Arc<Site<N>>>) -> Result<&'static str, Fault> {
    let readiness = site.node()?.readiness();
    readiness.map(|()| OK).map_err(Fault::unavailable)
}

async fn leading(State(site): State<Arc<Site<Observer>>>) -> Result<&'static str, Fault> {
    let leadership = site.node()?.leadership();
    leadership.map(|()| OK).map_err(Fault::unavailable)
}

async fn add_common_headers(mut response: Response) -> Response {
    let headers = COMMON_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

/// An error status, and its cause as a line of plain text.
pub struct Fault(StatusCode, String);

impl Fault {
    fn unavailable(cause: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        let challenge = [(
            header::WWW_AUTHENTICATE,
            r#"Basic realm="keelmq", charset="UTF-8""#,
        )];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        (status, challenge, cause + "\n").into_response()
    }
}
