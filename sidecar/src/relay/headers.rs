//! The headers that concern one connection, and so are not passed on.

use http::header::{CONNECTION, COOKIE, PROXY_AUTHORIZATION, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// Whether the message asks for, or agrees to, another protocol. An offer of `h2c` is declined, as
/// any server may decline it, since the calls inside could not be seen.
pub(super) fn is_upgrade(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol != "h2c")
}

pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, upgrading: bool) {
    if !upgrading && let Some(connection) = headers.remove(CONNECTION) {
        // gRPC needs `te: trailers` at the far end.
        let names = connection.to_str().unwrap_or_default().split(',').map(str::trim);
        for name in names.filter(|name| !name.eq_ignore_ascii_case(TE.as_str())) {
            headers.remove(name);
        }
    }
    for name in [KEEP_ALIVE, PROXY_CONNECTION, PROXY_AUTHORIZATION] {
        headers.remove(name);
    }
}

/// HTTP/2 may split a cookie header, and HTTP/1.1 servers need it whole.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(cookie) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        headers.insert(COOKIE, cookie);
    }
}
