//! Holds a request's line and headers.

mod url;

use std::borrow::Cow;

use http::{HeaderMap, Method, Uri};

pub(crate) use self::url::MASK;
use crate::Provider;

/// This is an HTTP request without its body.
#[derive(Clone, Debug, Default)]
pub struct RequestHead {
    pub method: Method,
    pub tls: bool,
    /// The host is in lower case, and has no port.
    pub host: String,
    pub port: u16,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    /// What a policy says of the server, beyond the built-in lists.
    pub declared: Option<Box<Declaration>>,
}

/// A policy's word that a host serves models.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub provider: Provider,
    /// The API at the request's path, if the policy names it.
    pub api: Option<DeclaredApi>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclaredApi {
    OpenAiChat,
    OpenAiResponses,
    AnthropicMessages,
    Gemini,
    Embeddings,
    /// The call costs nothing, and is only counted.
    Free,
}

/// An API over WebSocket whose messages can be read.
#[derive(Clone, Copy)]
pub(crate) enum SessionApi {
    Responses,
    Realtime,
    Live,
}

impl RequestHead {
    /// Returns `None` unless the URL is absolute.
    pub fn new(method: Method, url: &Uri, headers: HeaderMap) -> Option<Self> {
        let tls = url.scheme_str()? == "https";
        let host = url.host()?.to_ascii_lowercase();
        let port = url.port_u16().unwrap_or(default_port(tls));
        Some(Self {
            method,
            tls,
            host,
            port,
            path: url.path().into(),
            query: url.query().unwrap_or_default().into(),
            headers,
            declared: None,
        })
    }

    /// Returns the provider whose models are at the request's URL.
    pub fn provider(&self) -> Option<&Provider> {
        match &self.declared {
            Some(declared) => Some(&declared.provider),
            None => Provider::for_url(&self.host, &self.resolved_path()),
        }
    }

    pub(crate) fn declared_api(&self) -> Option<DeclaredApi> {
        self.declared.as_ref()?.api
    }

    pub fn is_websocket(&self) -> bool {
        self.header("upgrade").eq_ignore_ascii_case("websocket")
    }

    pub(crate) fn session_api(&self) -> Option<SessionApi> {
        if !self.is_websocket() {
            return None;
        }
        let path = self.resolved_path();
        let (parent, last) = path.trim_end_matches('/').rsplit_once('/')?;
        // Other services use these two words too.
        let is_for_models = parent.ends_with("/v1") || self.provider().is_some();
        match last.rsplit('.').next()? {
            "responses" if is_for_models => Some(SessionApi::Responses),
            "realtime" if is_for_models => Some(SessionApi::Realtime),
            "BidiGenerateContent" | "BidiGenerateContentConstrained" => Some(SessionApi::Live),
            _ => None,
        }
    }

    pub fn is_grpc(&self) -> bool {
        self.header("content-type").starts_with("application/grpc")
    }

    /// Returns the header's value, or an empty string.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| str::from_utf8(value.as_bytes()).ok())
            .unwrap_or_default()
    }

    /// Returns the value of a header that holds a name or an id. Clients write those in UTF-8 or,
    /// as Python's and Node's do, in Latin-1.
    pub fn header_text(&self, name: &str) -> Option<Cow<'_, str>> {
        let value = self.headers.get(name).filter(|value| !value.is_empty())?;
        Some(decode_header(value.as_bytes()))
    }

    /// Returns the path as a server understands it, so that no other spelling slips past a route.
    pub fn resolved_path(&self) -> Cow<'_, str> {
        let is_mark = |pair: &[u8]| matches!(pair, [b'%', _] | [b'/', b'/' | b'.']);
        if !self.path.as_bytes().windows(2).any(is_mark) {
            return Cow::Borrowed(&self.path);
        }
        let decoded = percent_encoding::percent_decode_str(&self.path).decode_utf8_lossy();
        let mut segments = Vec::new();
        for segment in decoded.split('/') {
            match segment {
                "" | "." => {}
                ".." => {
                    segments.pop();
                }
                name => segments.push(name),
            }
        }
        Cow::Owned(format!("/{}", segments.join("/")))
    }

    /// Returns a value from the W3C `baggage` header.
    pub fn baggage(&self, key: &str) -> Option<String> {
        self.headers
            .get_all("baggage")
            .iter()
            .find_map(|header| baggage_value(&decode_header(header.as_bytes()), key))
    }

    /// Returns how many earlier attempts the SDK says that it made.
    pub fn resend_count(&self) -> Option<u64> {
        if let Ok(retries) = self.header("x-stainless-retry-count").parse() {
            return Some(retries);
        }
        let mut fields = self.header("amz-sdk-request").split(';');
        let attempt = fields.find_map(|field| field.trim().strip_prefix("attempt="))?;
        attempt.parse::<u64>().ok()?.checked_sub(1)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    pub(crate) fn posts_to(&self, path_end: &str) -> bool {
        self.method == Method::POST
            && self
                .resolved_path()
                .trim_end_matches('/')
                .ends_with(path_end)
    }

    /// Returns the decoded path segment that follows the one called `name`.
    pub(crate) fn segment_after(&self, name: &str) -> Option<String> {
        let segment = self
            .path
            .split('/')
            .skip_while(|segment| *segment != name)
            .nth(1)?;
        Some(percent_decode(segment))
    }
}

fn decode_header(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

pub(crate) fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

pub(crate) fn baggage_value(baggage: &str, key: &str) -> Option<String> {
    let mut pairs = baggage
        .split(',')
        .filter_map(|member| member.split(';').next()?.split_once('='));
    let (_, value) = pairs.find(|(name, value)| name.trim() == key && !value.trim().is_empty())?;
    Some(percent_decode(value.trim()))
}
