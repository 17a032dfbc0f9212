//! Escapes `<` and `>` in the target of a request, before hyper reads it.
//!
//! Selectors use both, as in `?labelSelector=size>3`. Go's server takes them as they are, and curl sends them so, but
//! the `http` crate refuses such a target and has no setting for it.
//!
//! Invariant: only a request line or a `:path` is ever changed. Where the framing is in doubt, the rest of the
//! connection passes untouched.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD: usize = 9;
const MAX_FRAME_BYTES: usize = 16 << 10;
const HEADERS_FRAME: u8 = 1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Protocol {
    #[default]
    Http1,
    Http2,
    Unknown,
}

/// Follows the framing of what a client sends.
#[derive(Default)]
struct Scanner {
    protocol: Protocol,
    /// How much of a body or a frame is still to come.
    to_skip: usize,
    /// The start of a frame's head, where a read ended within it.
    partial_head: Vec<u8>,
}

impl Scanner {
    /// What to pass on in place of these bytes, if any must change.
    fn scan(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut changed: Option<Vec<u8>> = None;
        let mut copied = 0;
        let mut at = 0;
        while self.protocol != Protocol::Unknown {
            let skipped = self.to_skip.min(bytes.len() - at);
            self.to_skip -= skipped;
            at += skipped;
            if at == bytes.len() {
                break;
            }
            let replacement = match self.protocol {
                Protocol::Http2 => self.next_frame(&bytes[at..]),
                _ => self.next_request(&bytes[at..]),
            };
            if let Some((length, new)) = replacement {
                let out = changed.get_or_insert_default();
                out.extend_from_slice(&bytes[copied..at]);
                out.extend(new);
                copied = at + length;
            }
        }
        changed.map(|out| [&out[..], &bytes[copied..]].concat())
    }

    /// Sets `to_skip` to the request's length. Gives the length of its first line and a new one, if it needs one.
    fn next_request(&mut self, bytes: &[u8]) -> Option<(usize, Vec<u8>)> {
        if bytes.starts_with(HTTP2_PREFACE) {
            self.protocol = Protocol::Http2;
            self.to_skip = HTTP2_PREFACE.len();
            return None;
        }
        self.protocol = Protocol::Unknown;
        // The start of the preface would pass for a request.
        let line = Some(&bytes[..memchr::memchr(b'\n', bytes)?])
            .filter(|line| !HTTP2_PREFACE.starts_with(line))?;
        if let Some(length) = request_length(bytes) {
            self.protocol = Protocol::Http1;
            self.to_skip = length;
        }
        Some((line.len(), escape(line)?))
    }

    /// Sets `to_skip` to the rest of the frame. Gives the frame's length and a new one, if it needs one.
    fn next_frame(&mut self, bytes: &[u8]) -> Option<(usize, Vec<u8>)> {
        let length_of = |head: &[u8]| u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        if !self.partial_head.is_empty() || bytes.len() < FRAME_HEAD {
            self.to_skip = bytes.len().min(FRAME_HEAD - self.partial_head.len());
            self.partial_head.extend_from_slice(&bytes[..self.to_skip]);
            if self.partial_head.len() == FRAME_HEAD {
                self.to_skip += length_of(&std::mem::take(&mut self.partial_head));
            }
            return None;
        }
        self.to_skip = FRAME_HEAD + length_of(bytes);
        let frame = bytes
            .get(..self.to_skip)
            .filter(|frame| frame[3] == HEADERS_FRAME)?;
        let flags = frame[4];
        let start = FRAME_HEAD
            + usize::from(flags & PADDED != 0)
            + if flags & PRIORITY != 0 { 5 } else { 0 };
        let mut new = [frame.get(..start)?, &escape_path_field(&frame[start..])?].concat();
        let length = Some(new.len() - FRAME_HEAD).filter(|length| *length <= MAX_FRAME_BYTES)?;
        new[..3].copy_from_slice(&(length as u32).to_be_bytes()[1..]);
        Some((frame.len(), new))
    }
}

/// Of head and body. None if the head is not all there, or does not say where the next request begins.
fn request_length(bytes: &[u8]) -> Option<usize> {
    let mut body = 0;
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', bytes) {
        let line = bytes[start..end].trim_ascii_end();
        let value_of = |name: &[u8]| {
            let (found, value) = line.split_at_checked(name.len())?;
            found.eq_ignore_ascii_case(name).then_some(value)
        };
        if line.is_empty() {
            return (end + 1).checked_add(body);
        } else if let Some(length) = value_of(b"content-length:") {
            body = str::from_utf8(length).ok()?.trim().parse().ok()?;
        } else if value_of(b"transfer-encoding:")
            .or(value_of(b"upgrade:"))
            .is_some()
        {
            return None;
        }
        start = end + 1;
    }
    None
}

/// None if the text has nothing to escape.
fn escape(text: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr2(b'<', b'>', text)?;
    let escaped = text.iter().flat_map(|byte| match byte {
        b'<' => b"%3C",
        b'>' => b"%3E",
        other => std::slice::from_ref(other),
    });
    Some(escaped.copied().collect())
}

/// An HPACK block with its `:path` escaped. A field that enters the connection's table cannot be changed, because
/// both ends count its size, but curl never puts a path there.
fn escape_path_field(block: &[u8]) -> Option<Vec<u8>> {
    let mut rest = block;
    loop {
        let first = *rest.first()?;
        let (prefix_bits, has_value) = match first {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let name = take_integer(&mut rest, prefix_bits)?;
        if !has_value {
            continue;
        }
        // A path comes before any field whose name is spelt out.
        if name == 0 {
            return None;
        }
        let before = &block[..block.len() - rest.len()];
        let is_huffman = rest.first()? & 0x80 != 0;
        let length = take_integer(&mut rest, 7)?;
        let value = rest.split_off(..length)?;
        if prefix_bits == 4 && matches!(name, 4 | 5) {
            let path = if is_huffman {
                escape(&decode_if_suspect(value)?)
            } else {
                escape(value)
            }?;
            return Some([before, &length_prefix(path.len()), &path, rest].concat());
        }
    }
}

/// The codes of `<` and `>` begin with nine ones, which few paths have.
fn decode_if_suspect(huffman: &[u8]) -> Option<Vec<u8>> {
    huffman
        .windows(2)
        .find(|pair| pair[0].trailing_ones() + pair[1].leading_ones() >= 9)?;
    let mut text = Vec::new();
    httlib_huffman::decode(huffman, &mut text, httlib_huffman::DecoderSpeed::OneBit).ok()?;
    Some(text)
}

fn take_integer(bytes: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let limit = (1 << prefix_bits) - 1;
    let mut value = usize::from(*bytes.split_off_first()?) & limit;
    if value < limit {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = *bytes.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn length_prefix(length: usize) -> Vec<u8> {
    let Some(mut rest) = length.checked_sub(0x7f) else {
        return vec![length as u8];
    };
    let mut prefix = vec![0x7f];
    while rest >= 0x80 {
        prefix.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    prefix.push(rest as u8);
    prefix
}

pub(super) struct Escaping<S> {
    stream: S,
    scanner: Scanner,
    /// Changed bytes that have yet to be read.
    changed: Bytes,
}

impl<S> Escaping<S> {
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream,
            scanner: Scanner::default(),
            changed: Bytes::new(),
        }
    }
}

/// hyper's first read takes only enough to tell the protocols apart, which is less than a request's head.
const SHORTEST_READ: usize = 4096;

impl<S: AsyncRead + Unpin> AsyncRead for Escaping<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        if this.changed.is_empty() && out.remaining() < SHORTEST_READ {
            let mut room = [0; SHORTEST_READ];
            let mut read = ReadBuf::new(&mut room);
            ready!(Pin::new(&mut this.stream).poll_read(context, &mut read))?;
            let changed = this.scanner.scan(read.filled());
            this.changed = changed.unwrap_or_else(|| read.filled().to_vec()).into();
        } else if this.changed.is_empty() {
            let start = out.filled().len();
            ready!(Pin::new(&mut this.stream).poll_read(context, out))?;
            if let Some(changed) = this.scanner.scan(&out.filled()[start..]) {
                out.set_filled(start);
                this.changed = changed.into();
            }
        }
        let length = this.changed.len().min(out.remaining());
        out.put_slice(&this.changed[..length]);
        this.changed.advance(length);
        if this.changed.is_empty() {
            this.changed = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Escaping<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
    }

    fn get(path: &[u8], is_huffman: bool) -> Vec<u8> {
        let mut value = path.to_vec();
        if is_huffman {
            value.clear();
            httlib_huffman::encode(path, &mut value).unwrap();
        }
        let mut length = length_prefix(value.len());
        length[0] |= u8::from(is_huffman) << 7;
        frame(
            HEADERS_FRAME,
            &[&[0x82, 0x41, 1, b'h', 0x04], &length[..], &value, &[0x87]].concat(),
        )
    }

    fn passed_on(reads: &[&[u8]]) -> Vec<u8> {
        let mut scanner = Scanner::default();
        let pass = |read: &&[u8]| scanner.scan(read).unwrap_or_else(|| read.to_vec());
        reads.iter().flat_map(pass).collect()
    }

    #[test]
    fn targets_are_escaped_and_bodies_never_wherever_a_read_ends() {
        let body = "GET /a>b HTTP/1.1\r\n\r\n";
        let post = format!(
            "POST /a HTTP/1.1\r\nContent-Length: {}\r\nX: >\r\n\r\n{body}",
            body.len()
        );
        let data = [HTTP2_PREFACE, &frame(0, &get(b"/a>b", false))].concat();
        let long = "x".repeat(300);
        let mut cases = vec![(
            post.into_bytes(),
            body.into(),
            body.replace('>', "%3E").into_bytes(),
        )];
        for (path, is_huffman) in [
            ("/a?b>1,c<2", false),
            ("/?b>1", true),
            (&format!("/{long}<"), true),
        ] {
            let escaped = get(&escape(path.as_bytes()).unwrap(), false);
            cases.push((data.clone(), get(path.as_bytes(), is_huffman), escaped));
        }
        for (first, second, escaped) in cases {
            let whole = [&first[..], &second].concat();
            let want = [&first[..], &escaped].concat();
            assert_eq!(passed_on(&[&whole]), want);
            assert_eq!(passed_on(&[&first, &second]), want);
            for cut in 1..whole.len() {
                let got = passed_on(&[&whole[..cut], &whole[cut..]]);
                assert!(got == want || got == whole, "cut at {cut}");
            }
        }
    }
}
