//! Model providers that a policy adds to the built-in ones.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::glob::{HostGlob, PathGlob};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderSpec {
    /// The value of gen_ai.provider.name on the spans. The name of a built-in provider, such as openai,
    /// also brings its list prices.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Globs for the provider's hosts. The sidecar intercepts TLS to them, and takes every call that is
    /// not known to be free for a paid one.
    #[schemars(length(min = 1, max = 256))]
    pub hosts: Vec<HostGlob>,
    /// The APIs that the provider serves under paths of its own. The usual paths need no entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub apis: Vec<ProviderApi>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderApi {
    /// Globs for the URL's path, such as /v2/generate.
    #[schemars(length(min = 1, max = 256))]
    pub paths: Vec<PathGlob>,
    /// The format of the calls. With Free they are only counted, and no budget of dollars or tokens
    /// refuses them.
    pub format: ApiFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApiFormat {
    ChatCompletions,
    Responses,
    Messages,
    GenerateContent,
    Embeddings,
    Free,
}

impl ProviderSpec {
    pub(crate) fn serves(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|glob| glob.matches(host, port))
    }

    pub fn format_at(&self, path: &str) -> Option<ApiFormat> {
        let has_path = |api: &&ProviderApi| api.paths.iter().any(|glob| glob.matches(path));
        Some(self.apis.iter().find(has_path)?.format)
    }
}
