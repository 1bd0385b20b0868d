//! Which redirects a probe follows, and where they lead.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, LOCATION, REFERER},
};
use iri_string::types::{UriReferenceStr, UriStr};

use crate::model::check::Target;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It does not quote the location, which may hold a secret.
const BAD_LOCATION: &str = "it redirects to a URL that cannot be followed";

pub struct Redirect {
    pub target: Target,
    /// What the next request has beside a probe's usual headers.
    pub headers: HeaderMap,
}

/// `None` if this answer is the last: it is no redirect, or it leads to another host.
pub fn follow(from: &Target, status: StatusCode, headers: &HeaderMap) -> Result<Option<Redirect>> {
    let (Some(url), Some(location)) = (&from.url, headers.get(LOCATION)) else { return Ok(None) };
    if !matches!(status.as_u16(), 301 | 302 | 303 | 307 | 308) || location.is_empty() {
        return Ok(None);
    }
    let base = escape(url.to_string().as_bytes());
    let base = UriStr::new(&base).or(Err(BAD_LOCATION))?.to_absolute();
    let location = escape(location.as_bytes());
    let location = UriReferenceStr::new(&location).or(Err(BAD_LOCATION))?;
    let next = location.resolve_against(base).to_string();
    let next = UriStr::new(&next).or(Err(BAD_LOCATION))?;
    let Some(authority) = next.authority_components() else { return Ok(None) };
    if authority.host().trim_matches(['[', ']']) != from.host {
        return Ok(None);
    }

    let scheme = next.scheme_str().to_ascii_lowercase();
    let host = authority.host();
    let port = authority.port().filter(|port| !port.is_empty()).map(|port| format!(":{port}"));
    let query = next.query_str().map(|query| format!("?{query}"));
    let port = port.unwrap_or_default();
    let query = query.unwrap_or_default();
    let target = Target::http(&format!("{scheme}://{host}{port}{}{query}", next.path_str()));

    let mut headers = HeaderMap::new();
    if scheme == "https" || url.scheme_str() == Some("http") {
        headers.insert(REFERER, base.as_str().try_into()?);
    }
    if let Some(userinfo) = authority.userinfo() {
        let mut pair: Vec<u8> = percent_encoding::percent_decode_str(userinfo).collect();
        if !userinfo.contains(':') {
            pair.push(b':');
        }
        headers
            .insert(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into()?);
    }
    Ok(Some(Redirect { target: target.ok_or(BAD_LOCATION)?, headers }))
}

/// Escapes what Go accepts in a URL and RFC 3986 does not, and drops the fragment.
fn escape(url: &[u8]) -> String {
    let url = url.split(|&byte| byte == b'#').next().unwrap_or_default();
    let mut escaped = String::new();
    let mut in_query = false;
    for (index, &byte) in url.iter().enumerate() {
        in_query |= byte == b'?';
        let is_allowed = match byte {
            // Brackets may only enclose an IPv6 address, which comes before the third slash.
            b'[' | b']' => {
                !in_query && escaped.contains("//") && escaped.matches('/').nth(2).is_none()
            }
            b'%' if in_query => url
                .get(index + 1..index + 3)
                .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)),
            _ => byte.is_ascii_alphanumeric() || b"-._~:/?@!$&'()*+,;=%".contains(&byte),
        };
        if is_allowed {
            escaped.push(byte.into());
        } else {
            escaped.push_str(percent_encoding::percent_encode_byte(byte));
        }
    }
    escaped
}
