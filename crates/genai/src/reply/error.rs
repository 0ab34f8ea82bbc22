//! Reads the errors that providers put in their replies.

use super::Reply;
use crate::json::Json;

/// No provider's error code is longer than this.
const MAX_CODE_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderError {
    /// This is the provider's code for the error.
    pub kind: Option<String>,
    pub message: Option<String>,
}

impl ProviderError {
    pub(crate) fn of_kind(kind: &str) -> Self {
        Self {
            kind: Some(kind.to_owned()),
            message: None,
        }
    }
}

impl Reply {
    /// Records an error in any of the shapes that providers use. If it has no code, it keeps the
    /// code of an earlier error.
    pub(crate) fn set_error(&mut self, json: Json<'_>) {
        let error = json.get("error").or(json);
        let code = ["code", "type", "status"]
            .iter()
            .filter_map(|key| error.get(key).text())
            .find(|text| is_code(text));
        let message = error
            .text()
            .or(error.first_of(&["message", "Message", "detail"]).text());
        let earlier_code = self.error.take().and_then(|earlier| earlier.kind);
        self.error = Some(ProviderError {
            kind: code.map(str::to_owned).or(earlier_code),
            message: message.map(str::to_owned),
        });
    }

    /// Records an error whose code may be a number.
    pub(crate) fn set_error_with_code(&mut self, code: Json<'_>, message: Json<'_>) {
        self.error = Some(ProviderError {
            kind: code.scalar_string().filter(|code| is_code(code)),
            message: message.scalar_string(),
        });
    }

    /// Records a JSON-RPC error, whose code is a number.
    pub(crate) fn set_rpc_error(&mut self, json: Json<'_>) {
        self.set_error(json);
        if let Some(error) = &mut self.error
            && let Some(code) = json.get("code").int()
        {
            error.kind = Some(code.to_string());
            self.attributes_mut().rpc_status = Some(code.to_string().into());
        }
    }
}

/// A code is a fact and is kept for every call, so text that may be prose is not taken for one.
pub(super) fn is_code(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    text.len() <= MAX_CODE_BYTES && text.bytes().all(is_allowed)
}
