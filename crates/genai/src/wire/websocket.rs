//! Puts the frames of one direction of a WebSocket together into messages, as RFC 6455 and RFC 7692
//! lay them out.

use flate2::{Decompress, FlushDecompress, Status};

use crate::UnreadableReason::{self, BadCompression, Malformed, TooLarge};

/// No provider takes a longer message.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const MASKED: u8 = 0x80;
const OPCODE: u8 = 0x0F;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const CLOSE: u8 = 8;
/// A sender takes these bytes off the end of each compressed message.
const DEFLATE_ENDING: [u8; 4] = [0, 0, 0xFF, 0xFF];
const MAX_CLOSE_REASON_BYTES: usize = 123;
const POLICY_VIOLATION: u16 = 1008;

/// A whole message or a control frame.
pub struct WebSocketMessage {
    /// The frames as they came.
    pub wire: Vec<u8>,
    /// The payload, unmasked and decompressed.
    pub payload: Vec<u8>,
    opcode: u8,
}

#[derive(Default)]
pub struct WebSocketReader {
    /// The frames so far of a message that has not ended.
    unfinished: Option<WebSocketMessage>,
    /// Each message may refer to the text of those before it.
    inflater: Option<Box<Decompress>>,
}

struct FrameHead {
    first_byte: u8,
    mask: [u8; 4],
    head_bytes: usize,
    payload_bytes: usize,
}

impl WebSocketMessage {
    pub fn is_control(&self) -> bool {
        self.opcode >= CLOSE
    }

    /// Returns the code and the reason of a close frame that reports a failure.
    pub fn failure(&self) -> Option<(u16, &str)> {
        let (code, reason) = self
            .payload
            .split_first_chunk()
            .filter(|_| self.opcode == CLOSE)?;
        let code = u16::from_be_bytes(*code);
        (!matches!(code, 1000 | 1001)).then(|| (code, str::from_utf8(reason).unwrap_or_default()))
    }

    /// Returns a client's message in one frame, without compression.
    pub fn uncompressed(&self, mask: [u8; 4]) -> Vec<u8> {
        encode_frame(self.opcode, Some(mask), &self.payload)
    }
}

/// Returns a server's text message.
pub fn text_frame(text: &str) -> Vec<u8> {
    encode_frame(TEXT, None, text.as_bytes())
}

/// Returns the frame with which a server ends a session that breaks its policy.
pub fn policy_close_frame(reason: &str) -> Vec<u8> {
    let reason = &reason[..reason.floor_char_boundary(MAX_CLOSE_REASON_BYTES)];
    encode_frame(
        CLOSE,
        None,
        &[&POLICY_VIOLATION.to_be_bytes(), reason.as_bytes()].concat(),
    )
}

fn encode_frame(opcode: u8, mask: Option<[u8; 4]>, payload: &[u8]) -> Vec<u8> {
    let masked = if mask.is_some() { MASKED } else { 0 };
    let mut frame = vec![FINAL | opcode];
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => frame.push(masked | length as u8),
        Ok(length) => frame.extend([masked | 126].into_iter().chain(length.to_be_bytes())),
        Err(_) => frame.extend(
            [masked | 127]
                .into_iter()
                .chain((payload.len() as u64).to_be_bytes()),
        ),
    }
    frame.extend(mask.into_iter().flatten());
    push_masked(&mut frame, payload, mask.unwrap_or_default());
    frame
}

fn push_masked(out: &mut Vec<u8>, payload: &[u8], mask: [u8; 4]) {
    let start = out.len();
    out.extend_from_slice(payload);
    if mask != [0; 4] {
        for (index, byte) in out[start..].iter_mut().enumerate() {
            *byte ^= mask[index % 4];
        }
    }
}

impl FrameHead {
    /// Returns `None` until the whole head has come.
    fn read(bytes: &[u8]) -> Option<Self> {
        let ([first_byte, second_byte], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match second_byte & !MASKED {
            126 => rest
                .split_first_chunk()
                .map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
            127 => rest
                .split_first_chunk()
                .map(|(length, rest)| (u64::from_be_bytes(*length), rest))?,
            short => (short.into(), rest),
        };
        let (mask, rest) = match second_byte & MASKED {
            0 => (&[0; 4], rest),
            _ => rest.split_first_chunk()?,
        };
        Some(Self {
            first_byte: *first_byte,
            mask: *mask,
            head_bytes: bytes.len() - rest.len(),
            payload_bytes: length.min(u32::MAX.into()) as usize,
        })
    }
}

impl WebSocketReader {
    /// Reads the first frame of `bytes`. Returns how many bytes it took, which is zero until the whole
    /// frame has come, and the message that it ends. After an error it has taken none.
    pub fn read_frame(
        &mut self,
        bytes: &[u8],
    ) -> Result<(usize, Option<WebSocketMessage>), UnreadableReason> {
        let Some(head) = FrameHead::read(bytes) else {
            return Ok((0, None));
        };
        let length = head.head_bytes + head.payload_bytes;
        if self.held().len() + length > MAX_MESSAGE_BYTES {
            return Err(TooLarge);
        }
        let Some(frame) = bytes.get(..length) else {
            return Ok((0, None));
        };

        let opcode = head.first_byte & OPCODE;
        let earlier = match (opcode, &self.unfinished) {
            (CONTINUATION, Some(_)) => self.unfinished.take(),
            (CLOSE.., _) | (TEXT.., None) => None,
            _ => return Err(Malformed),
        };
        let mut message = earlier.unwrap_or(WebSocketMessage {
            wire: Vec::new(),
            payload: Vec::new(),
            opcode,
        });
        message.wire.extend_from_slice(frame);
        push_masked(&mut message.payload, &frame[head.head_bytes..], head.mask);
        if head.first_byte & FINAL == 0 && !message.is_control() {
            self.unfinished = Some(message);
            return Ok((length, None));
        }

        if message.wire[0] & COMPRESSED != 0 {
            match self.inflate(std::mem::take(&mut message.payload)) {
                Ok(plain) => message.payload = plain,
                Err(reason) => {
                    message.wire.truncate(message.wire.len() - length);
                    self.unfinished = Some(message);
                    return Err(reason);
                }
            }
        }
        Ok((length, Some(message)))
    }

    /// Returns the frames that have been taken, and are in no message yet.
    pub fn held(&self) -> &[u8] {
        self.unfinished
            .as_ref()
            .map_or(&[], |message| &message.wire)
    }

    fn inflate(&mut self, mut compressed: Vec<u8>) -> Result<Vec<u8>, UnreadableReason> {
        let inflater = self
            .inflater
            .get_or_insert_with(|| Decompress::new(false).into());
        compressed.extend(DEFLATE_ENDING);
        let mut rest = &compressed[..];
        let mut plain = Vec::new();
        while !rest.is_empty() || plain.len() == plain.capacity() {
            if plain.len() > MAX_MESSAGE_BYTES {
                return Err(TooLarge);
            }
            plain.reserve(compressed.len().max(1024));
            let read_before = inflater.total_in();
            let status = inflater.decompress_vec(rest, &mut plain, FlushDecompress::Sync);
            rest = &rest[(inflater.total_in() - read_before) as usize..];
            match status.map_err(|_| BadCompression)? {
                Status::Ok => {}
                Status::BufError => break,
                Status::StreamEnd => {
                    inflater.reset(false);
                    break;
                }
            }
        }
        Ok(plain)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    #[test]
    fn messages_come_out_whole_however_they_are_compressed_masked_and_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut deflater = Compress::new(Compression::fast(), false);
            let mut wire = Vec::new();
            let mut sent = Vec::new();
            for _ in 0..4 {
                let text = "the same words ".repeat([1, 20, 5000][random.usize(..3)]);
                let is_compressed = random.bool();
                let mut payload = text.clone().into_bytes();
                if is_compressed {
                    payload = Vec::with_capacity(text.len() + 64);
                    deflater
                        .compress_vec(text.as_bytes(), &mut payload, FlushCompress::Sync)
                        .unwrap();
                    payload.truncate(payload.len() - DEFLATE_ENDING.len());
                }
                let (first, last) = payload.split_at(random.usize(..payload.len()));
                let mask = random.bool().then(|| random.u32(..).to_be_bytes());
                let mut opening = encode_frame(TEXT, mask, first);
                opening[0] = TEXT | if is_compressed { COMPRESSED } else { 0 };
                wire.extend(
                    [
                        opening,
                        encode_frame(9, mask, b"ping"),
                        encode_frame(CONTINUATION, mask, last),
                    ]
                    .concat(),
                );
                sent.extend([b"ping".to_vec(), text.into_bytes()]);
            }

            let mut reader = WebSocketReader::default();
            let mut taken = 0;
            let mut arrived = 0;
            let mut messages = Vec::new();
            while taken < wire.len() {
                let (length, message) = reader.read_frame(&wire[taken..arrived]).unwrap();
                taken += length;
                arrived = wire.len().min(arrived + random.usize(..900));
                messages.extend(message);
            }
            let passed: usize = messages.iter().map(|message| message.wire.len()).sum();
            assert_eq!(passed, wire.len());
            assert_eq!(
                Vec::from_iter(messages.into_iter().map(|message| message.payload)),
                sent
            );
        }
    }
}
