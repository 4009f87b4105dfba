// Whole messages over a Unix socket, for the libraries that are loaded into the user's program.
// src/abi/framing.rs describes them.
#pragma once

#include "../../abi/framing.h"

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <sys/socket.h>
#include <sys/un.h>
#include <type_traits>
#include <unistd.h>
#include <vector>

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
    if (sent <= 0) continue;
    next += sent;
    bytes -= sent;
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

template <class Item> std::string_view bytes_of(const Item *items, size_t count) {
  return {(const char *)items, count * sizeof(Item)};
}

template <class Item> std::string_view bytes_of(const std::vector<Item> &list) {
  return bytes_of(list.data(), list.size());
}

template <class Item> std::vector<Item> list_in(std::string_view bytes) {
  std::vector<Item> list(bytes.size() / sizeof(Item));
  bytes.copy((char *)list.data(), list.size() * sizeof(Item));
  return list;
}

struct Message {
  // An empty struct takes a byte here, and none on the wire.
  template <class Body> static constexpr size_t kBodyBytes = std::is_empty_v<Body> ? 0 : sizeof(Body);

  Message() = default;
  template <class Body>
  Message(const Body &fields, std::string_view rest)
      : kind(Body::kKind), body((const char *)&fields, kBodyBytes<Body>), text(rest) {}

  // The body, if it is of this kind.
  template <class Body> std::optional<Body> as() const {
    if (kind != Body::kKind || body.size() != kBodyBytes<Body>) return {};
    Body fields = {};
    body.copy((char *)&fields, body.size());
    return fields;
  }

  u32 kind = 0; // zero for none
  std::string body, text;
};

// `frames` holds return addresses.
inline void append_message(std::string &bytes, const Message &sent, std::string_view frames = {}) {
  MessageHeader header = {.kind = sent.kind,
                          .body_bytes = u32(sent.body.size()),
                          .frame_count = u32(frames.size() / sizeof(u64)),
                          .text_bytes = u32(sent.text.size())};
  bytes.reserve(bytes.size() + sizeof header + sent.body.size() + frames.size() + sent.text.size());
  bytes.append(bytes_of(&header, 1)).append(sent.body).append(frames).append(sent.text);
}

inline bool send_message(int fd, const Message &sent) {
  std::string bytes;
  append_message(bytes, sent);
  return send_all(fd, bytes.data(), bytes.size());
}

// Of no kind if the other end has gone. An answer never has frames.
inline Message receive_message(int fd, int *passed_fd = nullptr) {
  MessageHeader header = {};
  if (fd < 0 || !receive_all(fd, &header, sizeof header, passed_fd)) return {};
  Message received;
  received.kind = header.kind;
  received.body.resize(header.body_bytes);
  received.text.resize(header.text_bytes);
  bool is_whole = receive_all(fd, received.body.data(), header.body_bytes) &&
                  receive_all(fd, received.text.data(), header.text_bytes);
  if (!is_whole) return {};
  return received;
}

} // namespace cudainstr
