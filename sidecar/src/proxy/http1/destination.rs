//! Works out which server a request is for, and how its head must change on the way there.

use http::header::{CONNECTION, HOST, PROXY_AUTHORIZATION, UPGRADE};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, Method};
use percent_encoding::{CONTROLS, percent_encode};
use tracekeep_genai::RequestHead;

use super::head::{HeadEdit, Http1Request};
use crate::proxy::dial::{Address, DialTarget, Dialer, ProxyHop};

const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");
const HTTP2_SETTINGS: HeaderName = HeaderName::from_static("http2-settings");

/// Where the requests of one connection go.
pub(in crate::proxy) enum Destination {
    /// Each request names its server, because the client knows that we are a proxy.
    PerRequest,
    /// All go to the server that the client believes it is connected to.
    Fixed(DialTarget),
}

/// The server for one request.
pub(super) struct RequestTarget {
    /// The server that the request is meant for, and the proxy on the way to it.
    pub(super) server: DialTarget,
    /// The server's name as the client knows it.
    pub(super) host: String,
}

/// A request target that names a server, as a request to a proxy has.
struct ProxyTarget<'a> {
    address: Address,
    is_tls: bool,
    path_and_query: &'a [u8],
}

impl Destination {
    /// Returns `None` if neither the connection nor the request names a server.
    pub(super) fn resolve(&self, request: &Http1Request, dialer: &Dialer) -> Option<RequestTarget> {
        let headers = &request.head.headers;
        match (self, ProxyTarget::of(request)) {
            (Self::PerRequest, named) => {
                let named = named?;
                let via = dialer.proxy_for(&named.address);
                Some(named.through(via))
            }
            // The agent has a proxy of its own, and we stand between the two.
            (Self::Fixed(proxy), Some(named))
                if proxy.tls_name.is_none() || request.method == Method::CONNECT =>
            {
                Some(named.through(Some(ProxyHop {
                    address: proxy.address.clone(),
                    authorization: headers.get(PROXY_AUTHORIZATION).cloned(),
                })))
            }
            (Self::Fixed(server), _) => {
                let named = server.tls_name.clone().or_else(|| host_header(headers));
                Some(RequestTarget {
                    host: named.unwrap_or_else(|| server.address.host.clone()),
                    server: server.clone(),
                })
            }
        }
    }

    /// Returns the changes that a request needs because we are its proxy. Any other needs none.
    pub(super) fn edit(&self, request: &Http1Request, server: &DialTarget) -> HeadEdit {
        let mut edit = HeadEdit::default();
        if matches!(self, Self::Fixed(_)) {
            return edit;
        }

        edit.remove(PROXY_CONNECTION);
        edit.remove(PROXY_AUTHORIZATION);
        if let Some(proxy) = server.forwarding_proxy() {
            if let Some(authorization) = &proxy.authorization {
                edit.add(&PROXY_AUTHORIZATION, authorization.as_bytes());
            }
        } else if let Some(named) = ProxyTarget::of(request) {
            let path = named.path_and_query;
            let root: &[u8] = if path.starts_with(b"/") { b"" } else { b"/" };
            edit.first_line = request.line_with_target(&[root, path].concat());
        }
        edit
    }
}

impl RequestTarget {
    /// Returns what the pipeline needs of a request's head. It takes the request's headers.
    pub(super) fn take_head(&self, request: &mut Http1Request) -> RequestHead {
        let target = match ProxyTarget::of(request) {
            Some(named) => named.path_and_query,
            None => &request.target,
        };
        let text = percent_encode(target, CONTROLS).to_string();
        let before_fragment = text.split('#').next().unwrap_or_default();
        let (path, query) = before_fragment
            .split_once('?')
            .unwrap_or((before_fragment, ""));
        RequestHead {
            method: request.method.clone(),
            tls: self.server.tls_name.is_some(),
            host: self.host.clone(),
            port: self.server.address.port,
            path: if path.is_empty() { "/" } else { path }.to_owned(),
            query: query.to_owned(),
            headers: std::mem::take(&mut request.head.headers),
            declared: None,
        }
    }
}

impl<'a> ProxyTarget<'a> {
    fn of(request: &'a Http1Request) -> Option<Self> {
        let target = &request.target[..];
        if request.method == Method::CONNECT {
            return Some(Self {
                address: Address::of(&Authority::try_from(target).ok()?, 80),
                is_tls: false,
                path_and_query: b"",
            });
        }

        let scheme_length = target.iter().position(|byte| !byte.is_ascii_alphabetic())?;
        let (scheme, rest) = target.split_at(scheme_length);
        let rest = rest.strip_prefix(b"://")?;
        let authority_length = rest.iter().position(|byte| b"/?#".contains(byte));
        let (authority, path_and_query) = rest.split_at(authority_length.unwrap_or(rest.len()));
        let authority = Authority::try_from(authority).ok()?;
        let is_tls = scheme.eq_ignore_ascii_case(b"https");
        Some(Self {
            address: Address::of(&authority, if is_tls { 443 } else { 80 }),
            is_tls,
            path_and_query,
        })
    }

    fn through(self, via: Option<ProxyHop>) -> RequestTarget {
        let host = self.address.host.clone();
        RequestTarget {
            server: DialTarget {
                tls_name: self.is_tls.then(|| host.clone()),
                address: self.address,
                via,
            },
            host,
        }
    }
}

fn host_header(headers: &HeaderMap) -> Option<String> {
    let authority = Authority::try_from(headers.get(HOST)?.as_bytes()).ok()?;
    Some(Address::of(&authority, 0).host)
}

/// Takes an offer of `h2c` out of a request, since the calls after the upgrade could not be seen.
/// Any server may decline the offer, so clients expect that.
pub(super) fn decline_h2c(headers: &HeaderMap, edit: &mut HeadEdit) {
    let tokens = |name| {
        let values = headers.get_all(name).into_iter();
        values.flat_map(|value| value.to_str().unwrap_or_default().split(',').map(str::trim))
    };
    if !tokens(UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("h2c")) {
        return;
    }

    for name in [UPGRADE, HTTP2_SETTINGS, CONNECTION] {
        edit.remove(name);
    }
    for option in tokens(CONNECTION) {
        if option != UPGRADE && option != HTTP2_SETTINGS {
            edit.add(&CONNECTION, option.as_bytes());
        }
    }
}
