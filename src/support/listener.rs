//! A socket on which cudainstr serves the libraries that it loads into a program.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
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
