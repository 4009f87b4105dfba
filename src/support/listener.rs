//! A socket on which cudainstr serves the libraries that it loads into a program.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The name is abstract, so nothing is left on disk however cudainstr ends.
pub struct Listener {
    pub name: String,
    socket: UnixListener,
    closing: AtomicBool,
}

impl Listener {
    pub fn new() -> io::Result<Listener> {
        let name = format!("cudainstr-{:016x}", RandomState::new().hash_one(std::process::id()));
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        Ok(Listener { name, socket, closing: AtomicBool::new(false) })
    }

    /// Serves each connection on a thread of its own while `work` runs, and then until all have ended.
    pub fn serve_during<T, R: Send>(
        &self,
        serve: impl Fn(UnixStream, i32) -> R + Sync,
        work: impl FnOnce() -> T,
    ) -> (T, Vec<R>) {
        let serve = &serve;
        std::thread::scope(|scope| {
            let start = move |(socket, process)| scope.spawn(move || serve(socket, process));
            let accepting = scope.spawn(move || self.connections().map(start).collect::<Vec<_>>());
            let result = work();
            self.close();
            (result, citrace::parallel::join(accepting).into_iter().map(citrace::parallel::join).collect())
        })
    }

    /// Connections from this user's processes, each with its process id, until `close`.
    fn connections(&self) -> impl Iterator<Item = (UnixStream, i32)> {
        let is_wanted = |&(_, process): &(UnixStream, i32)| {
            process != std::process::id() as i32 || !self.closing.load(Ordering::Acquire)
        };
        self.socket.incoming().map_while(Result::ok).filter_map(with_own_process).take_while(is_wanted)
    }

    /// Ends `connections` after those that are waiting already.
    fn close(&self) {
        self.closing.store(true, Ordering::Release);
        _ = self.socket.local_addr().and_then(|address| UnixStream::connect_addr(&address));
    }
}

/// Anyone can connect to an abstract name, so other users are turned away here.
fn with_own_process(socket: UnixStream) -> Option<(UnixStream, i32)> {
    let peer = getsockopt(&socket, PeerCredentials).ok()?;
    (peer.uid() == nix::unistd::geteuid().as_raw()).then_some((socket, peer.pid()))
}

/// Whether a read would return within `patience`.
pub fn is_readable(socket: &UnixStream, patience: Duration) -> bool {
    let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], timeout) != Ok(0)
}

const MAX_MESSAGE_FIELD: u32 = 128 << 20;

/// `MessageHeader` in `runtime/shim/protocol.h`, and what follows it.
#[derive(Default)]
pub struct Message {
    pub kind: u32,
    pub values: Vec<u64>,
    /// Return addresses, innermost first.
    pub frames: Vec<u64>,
    pub text: Vec<u8>,
}

impl Message {
    pub fn read(from: &mut impl Read) -> io::Result<Message> {
        let mut header = [[0; 4]; 4];
        from.read_exact(header.as_flattened_mut())?;
        let [kind, values, frames, text] = header.map(u32::from_ne_bytes);
        if values.max(frames).max(text) > MAX_MESSAGE_FIELD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = |count: u32| {
            let mut bytes = vec![0; count as usize];
            from.read_exact(&mut bytes).map(|()| bytes)
        };
        Ok(Message {
            kind,
            values: words(&bytes(values * 8)?),
            frames: words(&bytes(frames * 8)?),
            text: bytes(text)?,
        })
    }

    /// Sends the message, and a file with it.
    pub fn send(&self, mut socket: &UnixStream, file: Option<&File>) -> io::Result<()> {
        let header = [self.kind, self.values.len() as u32, 0, self.text.len() as u32].map(u32::to_ne_bytes);
        let values = self.values.iter().flat_map(|value| value.to_ne_bytes());
        let bytes: Vec<u8> =
            header.into_iter().flatten().chain(values).chain(self.text.iter().copied()).collect();
        let descriptors = Vec::from_iter(file.map(File::as_raw_fd));
        let rights = Vec::from_iter(file.map(|_| ControlMessage::ScmRights(&descriptors)));
        let sent = sendmsg::<()>(
            socket.as_raw_fd(),
            &[IoSlice::new(&bytes)],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        socket.write_all(&bytes[sent..])
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).into_owned()
    }
}

pub fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}
