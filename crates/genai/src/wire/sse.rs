//! Parses server-sent events, as the HTML standard frames them.

use super::bounded_json::BoundedJson;

/// No field or event has a name this long.
const MAX_NAME_BYTES: usize = 128;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug)]
pub(super) struct SseParser {
    line: LineState,
    /// This is the field's name, up to its colon.
    field: Vec<u8>,
    name: Vec<u8>,
    data: BoundedJson,
    after_carriage_return: bool,
}

/// Says which part of a line is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LineState {
    Field,
    Data,
    Name,
    Ignored,
}

impl SseParser {
    pub(super) fn new(event_limit: usize) -> Self {
        let data = BoundedJson::new(event_limit);
        Self {
            line: LineState::Field,
            field: Vec::new(),
            name: Vec::new(),
            data,
            after_carriage_return: false,
        }
    }

    /// Hands `emit` the name and data of each event that `bytes` completes.
    pub(super) fn push(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8], &BoundedJson)) {
        while let Some(&first) = bytes.first() {
            let completes_crlf = self.after_carriage_return && first == b'\n';
            self.after_carriage_return = false;
            if completes_crlf {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                self.extend_line(bytes);
                return;
            };
            self.extend_line(&bytes[..end]);
            if self.line == LineState::Field && self.field.is_empty() {
                self.dispatch(emit);
            }
            self.line = LineState::Field;
            self.field.clear();
            self.after_carriage_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
    }

    /// Emits the event in progress. Some servers end their last one with no blank line.
    pub(super) fn dispatch(&mut self, emit: &mut impl FnMut(&[u8], &BoundedJson)) {
        if !self.data.bytes().is_empty() {
            emit(self.name.trim_ascii(), &self.data);
        }
        self.name.clear();
        self.data.clear();
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.data.bytes().len()
    }

    fn extend_line(&mut self, mut bytes: &[u8]) {
        if self.line == LineState::Field {
            let Some(colon) = memchr::memchr(b':', bytes) else {
                extend_name(&mut self.field, bytes);
                return;
            };
            extend_name(&mut self.field, &bytes[..colon]);
            bytes = &bytes[colon + 1..];
            let field = self.field.strip_prefix(BYTE_ORDER_MARK);
            self.line = match field.unwrap_or(&self.field) {
                b"data" => LineState::Data,
                b"event" => LineState::Name,
                // Some servers, such as llama.cpp's, report a failure in a field of this name.
                b"error" => {
                    self.name = b"error".to_vec();
                    LineState::Data
                }
                _ => LineState::Ignored,
            };
            match self.line {
                LineState::Data if !self.data.bytes().is_empty() => self.data.push(b"\n"),
                LineState::Name => self.name.clear(),
                _ => {}
            }
        }
        match self.line {
            LineState::Data => self.data.push(bytes),
            LineState::Name => extend_name(&mut self.name, bytes),
            LineState::Field | LineState::Ignored => {}
        }
    }
}

fn extend_name(name: &mut Vec<u8>, more: &[u8]) {
    name.extend_from_slice(&more[..more.len().min(MAX_NAME_BYTES - name.len())]);
}
