//! Messages on a Unix socket, between cudainstr and the libraries that it loads into a program.
//!
//! A message is a header, a body, the sender's call stack and a text. The body is a struct that the kind names.
//! The text holds whatever has no fixed size: a name, or a list of structs. `runtime/common/socket.h` is the
//! other end.

use super::header::shared;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

shared! {
    /// A header that asks for more than this is damaged.
    pub const LARGEST_PART: u32 = 1 << 30;

    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct MessageHeader {
        /// Never zero.
        pub kind: u32,
        pub body_bytes: u32,
        pub frame_count: u32,
        pub text_bytes: u32,
    }

    /// Of a grid or a block.
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    pub struct Dimensions {
        pub x: u32,
        pub y: u32,
        pub z: u32,
    }
}

impl Dimensions {
    pub fn lengths(self) -> [u32; 3] {
        [self.x, self.y, self.z]
    }
}

pub trait Body: FromBytes + IntoBytes + Immutable {
    const KIND: u32;
}

pub struct Message {
    pub kind: u32,
    body: Vec<u8>,
    /// Return addresses, innermost first.
    pub frames: Vec<u64>,
    pub text: Vec<u8>,
}

impl Message {
    pub fn new<B: Body>(body: B) -> Message {
        Message { kind: B::KIND, body: body.as_bytes().to_vec(), frames: Vec::new(), text: Vec::new() }
    }

    /// Adds to the text.
    pub fn with<T: IntoBytes + Immutable>(mut self, list: &[T]) -> Message {
        self.text.extend_from_slice(list.as_bytes());
        self
    }

    pub fn read(from: &mut impl Read) -> io::Result<Message> {
        let mut header = MessageHeader::new_zeroed();
        from.read_exact(header.as_mut_bytes())?;
        if header.body_bytes.max(header.frame_count.saturating_mul(8)).max(header.text_bytes) > LARGEST_PART {
            return Err(malformed());
        }
        let mut message = Message {
            kind: header.kind,
            body: vec![0; header.body_bytes as usize],
            frames: vec![0; header.frame_count as usize],
            text: vec![0; header.text_bytes as usize],
        };
        from.read_exact(&mut message.body)?;
        from.read_exact(message.frames.as_mut_bytes())?;
        from.read_exact(&mut message.text)?;
        Ok(message)
    }

    /// Sends the message, and a file with it.
    pub fn send(&self, mut socket: &UnixStream, file: Option<&File>) -> io::Result<()> {
        let header = MessageHeader {
            kind: self.kind,
            body_bytes: self.body.len() as u32,
            frame_count: self.frames.len() as u32,
            text_bytes: self.text.len() as u32,
        };
        let bytes = [header.as_bytes(), &self.body, self.frames.as_bytes(), &self.text].concat();
        let descriptor = file.map(|file| [file.as_raw_fd()]);
        let rights = descriptor.as_ref().map(|descriptor| ControlMessage::ScmRights(descriptor));
        let parts = [IoSlice::new(&bytes)];
        let sent =
            sendmsg::<()>(socket.as_raw_fd(), &parts, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
        socket.write_all(&bytes[sent..])
    }

    pub fn body<B: Body>(&self) -> io::Result<B> {
        if self.kind != B::KIND {
            return Err(malformed());
        }
        B::read_from_bytes(&self.body).map_err(|_| malformed())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).into_owned()
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.text))
    }
}

/// The structs that fill `bytes`.
pub fn list_in<T: FromBytes>(bytes: &[u8]) -> io::Result<Vec<T>> {
    bytes.chunks(size_of::<T>()).map(|item| T::read_from_bytes(item).map_err(|_| malformed())).collect()
}

/// The parts of a text in which each follows its length, as a `u64`.
pub fn parts_in(mut bytes: &[u8]) -> io::Result<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = u64::read_from_prefix(bytes).map_err(|_| malformed())?;
        let (part, rest) = rest.split_at_checked(length as usize).ok_or_else(malformed)?;
        parts.push(part);
        bytes = rest;
    }
    Ok(parts)
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a malformed message")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::message::{Close, Free, Image};

    #[test]
    fn parts_are_read_only_when_whole() {
        let bytes = [&2u64.to_ne_bytes()[..], b"ab", &0u64.to_ne_bytes()].concat();
        assert_eq!(parts_in(&bytes).unwrap(), [&b"ab"[..], b""]);
        let whole_at: Vec<_> = (0..=bytes.len()).filter(|&cut| parts_in(&bytes[..cut]).is_ok()).collect();
        assert_eq!(whole_at, [0, 10, 18]);
    }

    #[test]
    fn a_body_is_read_only_as_its_own_kind_and_size() {
        let (sender, mut receiver) = UnixStream::pair().unwrap();
        Message::new(Free { address: 7 }).with(&[1u64, 2]).send(&sender, None).unwrap();
        let mut message = Message::read(&mut receiver).unwrap();
        assert_eq!(message.body::<Free>().unwrap().address, 7);
        assert_eq!(list_in::<u64>(&message.text).unwrap(), [1, 2]);
        assert!(list_in::<u64>(&message.text[1..]).is_err());
        assert!(message.body::<Close>().is_err());
        message.kind = Image::KIND;
        assert!(message.body::<Image>().is_err());
    }
}
