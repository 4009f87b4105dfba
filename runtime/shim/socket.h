// Whole messages over a Unix socket, for the libraries that are loaded into the user's program.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace cudainstr {

// Returns -1 if `name` is null or nobody listens there.
inline int connect_abstract(const char *name) {
  sockaddr_un address = {AF_UNIX, {}};
  if (!name || strlen(name) + 1 >= sizeof address.sun_path) return -1;
  strcpy(address.sun_path + 1, name);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(fd, (sockaddr *)&address, offsetof(sockaddr_un, sun_path) + 1 + strlen(name)) == 0) return fd;
  close(fd);
  return -1;
}

inline bool send_all(int fd, const void *data, size_t bytes) {
  for (const char *next = (const char *)data; bytes;) {
    ssize_t sent = send(fd, next, bytes, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) next += sent, bytes -= sent;
  }
  return true;
}

// If a file descriptor comes with the bytes, it is stored in `passed_fd`.
inline bool receive_all(int fd, void *data, size_t bytes, int *passed_fd = nullptr) {
  for (iovec rest = {data, bytes}; rest.iov_len;) {
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    msghdr message = {nullptr, 0, &rest, 1, control, sizeof control, 0};
    ssize_t received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return false;
    if (cmsghdr *rights = CMSG_FIRSTHDR(&message); rights && passed_fd)
      memcpy(passed_fd, CMSG_DATA(rights), sizeof(int));
    rest = {(char *)rest.iov_base + received, rest.iov_len - received};
  }
  return true;
}

} // namespace cudainstr
