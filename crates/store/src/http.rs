//! GET requests to the hub. Redirects are followed here, so that the token goes to the hub's origin and no other.

use std::{net::IpAddr, time::Duration};

use ureq::{
    Agent, Body,
    http::{HeaderValue, Response, Uri, header},
    tls::{RootCerts, TlsConfig},
};

use crate::{StoreError, environment::Environment};

const REDIRECT_LIMIT: usize = 10;

pub(crate) struct Client {
    agent: Agent,
    /// With no slash at its end.
    pub endpoint: String,
    origin: Uri,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(environment: &Environment) -> Result<Self, StoreError> {
        let endpoint = environment.endpoint();
        let origin = web_address(&endpoint).ok_or(StoreError::BadVariable {
            variable: "HF_ENDPOINT",
            expected: "an address that starts with https:// or http://",
        })?;
        let authorization =
            environment.token().map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let authorization = authorization
            .map_err(|_| StoreError::BadVariable { variable: "HF_TOKEN", expected: "one line of plain text" })?;
        let config = Agent::config_builder()
            .user_agent(concat!("calla/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            // Offsets must count the file's own bytes.
            .accept_encoding("identity");
        Ok(Self { agent: config.build().into(), endpoint, origin, authorization })
    }

    /// The final answer for `url`, from byte `offset` on, whatever its status. `patience` limits each silence.
    pub fn get(&self, url: &str, offset: u64, patience: Duration) -> Result<Response<Body>, StoreError> {
        let mut url = self.next_address(&self.origin, url)?;
        for _ in 0..=REDIRECT_LIMIT {
            let response = self.get_once(&url, offset, patience)?;
            let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(location) => url = self.next_address(&url, location)?,
                None => return Ok(response),
            }
        }
        Err(self.bad_answer("it redirects without end"))
    }

    fn get_once(&self, url: &Uri, offset: u64, patience: Duration) -> Result<Response<Body>, StoreError> {
        let mut request = self.agent.get(url);
        if let Some(authorization) = self.authorization.as_ref().filter(|_| origin(url) == origin(&self.origin)) {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        let patience = Some(patience);
        let config = request.config().timeout_resolve(patience).timeout_connect(patience).timeout_per_read(patience);
        // A proxy would take this machine's own address for its own.
        let config = if is_loopback(url) { config.proxy(None) } else { config };
        config.build().call().map_err(|cause| {
            let (host, cause) = (host(url), cause.to_string());
            // The TLS library's errors arrive wrapped as I/O errors, with no type to tell them by.
            if cause.contains("certificate") {
                StoreError::Certificate { host, cause }
            } else {
                StoreError::Network { host, cause }
            }
        })
    }

    /// Resolves `reference` against `from`, and never leaves HTTPS.
    fn next_address(&self, from: &Uri, reference: &str) -> Result<Uri, StoreError> {
        let (scheme, authority) =
            (from.scheme_str().unwrap_or_default(), from.authority().map_or("", |at| at.as_str()));
        let next = web_address(&match reference.as_bytes() {
            [b'/', b'/', ..] => format!("{scheme}:{reference}"),
            [b'/', ..] => format!("{scheme}://{authority}{reference}"),
            _ => reference.into(),
        });
        next.filter(|next| scheme == "http" || next.scheme_str() == Some("https"))
            .ok_or_else(|| self.bad_answer("it redirects to an address that is not valid or not encrypted"))
    }

    pub fn host(&self) -> String {
        host(&self.origin)
    }

    pub fn bad_answer(&self, problem: impl ToString) -> StoreError {
        StoreError::BadAnswer { host: self.host(), problem: problem.to_string() }
    }
}

fn web_address(text: &str) -> Option<Uri> {
    text.parse().ok().filter(|url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    })
}

fn origin(url: &Uri) -> (Option<&str>, Option<String>, u16) {
    let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
    (url.scheme_str(), url.host().map(str::to_lowercase), url.port_u16().unwrap_or(default_port))
}

/// All of an address that a message may show: the rest can hold a password or a signature.
fn host(url: &Uri) -> String {
    let host = url.host().unwrap_or_default();
    url.port().map_or(host.into(), |port| format!("{host}:{port}"))
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
