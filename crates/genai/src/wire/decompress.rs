//! Undoes a `Content-Encoding`, piece by piece.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::Unreadable;

/// Input is fed in steps this small so that each step's output stays small too.
const STEP_BYTES: usize = 1024;
/// Beyond this from one step, the body is a compression bomb.
const MAX_STEP_OUTPUT: usize = 16 << 20;

pub struct Decompressor(Codec);

enum Codec {
    Identity,
    Gzip(Box<MultiGzDecoder<Output>>),
    Deflate(Box<ZlibDecoder<Output>>),
    Brotli(Box<DecompressorWriter<Output>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, Output>>),
    Failed,
}

#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_STEP_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decompressor {
    pub fn new(content_encoding: &str) -> Self {
        let output = Output::default();
        Self(match &*content_encoding.trim().to_ascii_lowercase() {
            "" | "identity" => Codec::Identity,
            "gzip" | "x-gzip" => Codec::Gzip(MultiGzDecoder::new(output).into()),
            "deflate" => Codec::Deflate(ZlibDecoder::new(output).into()),
            "br" => Codec::Brotli(DecompressorWriter::new(output, 4096).into()),
            "zstd" => zstd::stream::write::Decoder::new(output).map_or(Codec::Failed, |zstd| Codec::Zstd(zstd.into())),
            _ => Codec::Failed,
        })
    }

    /// Hands `plain` all that `input` decodes to.
    pub fn push(&mut self, input: &[u8], mut plain: impl FnMut(&[u8])) -> Result<(), Unreadable> {
        let result = match &mut self.0 {
            Codec::Identity => {
                plain(input);
                Ok(())
            }
            Codec::Gzip(codec) => drive(&mut **codec, MultiGzDecoder::get_mut, input, plain),
            Codec::Deflate(codec) => drive(&mut **codec, ZlibDecoder::get_mut, input, plain),
            Codec::Brotli(codec) => drive(&mut **codec, DecompressorWriter::get_mut, input, plain),
            Codec::Zstd(codec) => drive(&mut **codec, zstd::stream::write::Decoder::get_mut, input, plain),
            Codec::Failed => Err(io::ErrorKind::InvalidData.into()),
        };
        result.map_err(|_| {
            self.0 = Codec::Failed;
            Unreadable::BadCompression
        })
    }
}

fn drive<C: Write>(
    codec: &mut C,
    output: fn(&mut C) -> &mut Output,
    input: &[u8],
    mut plain: impl FnMut(&[u8]),
) -> io::Result<()> {
    for step in input.chunks(STEP_BYTES) {
        let written = codec.write_all(step).and_then(|()| codec.flush());
        let Output(decoded) = output(codec);
        plain(decoded);
        decoded.clear();
        written?;
    }
    Ok(())
}
