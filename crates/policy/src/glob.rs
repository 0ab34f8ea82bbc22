//! The patterns of a route. Each kind refuses what could never match, since a route that matches
//! nothing fails in silence.

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 512;

#[derive(Clone, Debug)]
struct Glob(GlobMatcher);

impl Glob {
    fn new(pattern: &str, configure: impl FnOnce(&mut GlobBuilder<'_>)) -> Result<Self, String> {
        if pattern.is_empty() || pattern.len() > MAX_LENGTH {
            return Err(format!("a pattern has 1 to {MAX_LENGTH} characters; write * to match everything"));
        }
        if pattern.starts_with('^') || pattern.ends_with('$') || pattern.contains(['|', '\\']) {
            return Err(format!("`{pattern}` looks like a regular expression; write a glob, with * and {{a,b}}"));
        }
        if pattern.contains(char::is_whitespace) || (pattern.contains([',', ';']) && !pattern.contains('{')) {
            return Err(format!("`{pattern}` looks like several patterns; write each as its own list item"));
        }
        let mut builder = GlobBuilder::new(pattern);
        configure(builder.case_insensitive(true));
        let glob = builder.build().map_err(|error| {
            format!(
                "`{pattern}` is not a glob: {}; use * for any text, [a-z] for a range, {{a,b}} for either",
                error.kind()
            )
        })?;
        Ok(Self(glob.compile_matcher()))
    }

    fn pattern(&self) -> &str {
        self.0.glob().glob()
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.pattern() == other.pattern()
    }
}

macro_rules! glob_kinds {
    ($($kind:ident),*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String", into = "String")]
        pub struct $kind(Glob);

        impl From<$kind> for String {
            fn from(glob: $kind) -> String {
                glob.0.pattern().to_owned()
            }
        }
    )*};
}

glob_kinds!(HostGlob, PathGlob, NameGlob);

impl TryFrom<String> for HostGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let after_scheme = pattern.rsplit("://").next().unwrap_or_default();
        let host = after_scheme.split('/').next().unwrap_or_default();
        if host != pattern {
            return Err(format!("`{pattern}` is more than a host; write `{host}`, and put any path under `paths`"));
        }
        if pattern.starts_with('.') {
            let domain = pattern.trim_start_matches(['.', '*', '\\']);
            return Err(format!("no host starts with a dot; write `*.{domain}` for its subdomains"));
        }
        Glob::new(pattern.trim_end_matches('.'), |_| {}).map(Self)
    }
}

impl HostGlob {
    pub fn matches(&self, host: &str, port: u16) -> bool {
        let Glob(glob) = &self.0;
        glob.is_match(host) || (self.0.pattern().contains(':') && glob.is_match(format!("{host}:{port}")))
    }
}

impl TryFrom<String> for PathGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let glob = Glob::new(&pattern, |builder| _ = builder.literal_separator(true))?;
        if !pattern.starts_with('/') && !pattern.starts_with("**") {
            let path =
                pattern.split_once("://").map_or(&*pattern, |(_, url)| url.split_once('/').map_or("", |parts| parts.1));
            return Err(format!("a path starts with a slash; write `/{}`", if path == "*" { "**" } else { path }));
        }
        if pattern.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(format!(
                "in `{pattern}`, ** must be a whole segment; write /** for any depth, or * within one"
            ));
        }
        if pattern.contains('?') && pattern.contains('=') {
            return Err(format!("`{pattern}` has a query, which routes do not see; remove it"));
        }
        Ok(Self(glob))
    }
}

impl PathGlob {
    /// A trailing slash makes no difference, so `/v1/**` covers `/v1` too.
    pub fn matches(&self, path: &str) -> bool {
        let (Glob(glob), bare) = (&self.0, path.trim_end_matches('/'));
        glob.is_match(bare) || glob.is_match(format!("{bare}/"))
    }
}

impl TryFrom<String> for NameGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Glob::new(&pattern, |_| {}).map(Self)
    }
}

impl NameGlob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.0.is_match(name)
    }
}
