#include "substitutes.h"
#include "../common/socket.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace cudainstr {

// CUDA's calls take an image without its size. This is all of the format that is read outside src/image.
static size_t fatbin_bytes(const void *fatbin) {
  struct Header {
    u32 magic;
    unsigned short version, header_bytes;
    u64 payload_bytes;
  };
  auto *header = (const Header *)fatbin;
  return header->header_bytes + header->payload_bytes;
}

static void map_file(Substitute &substitute) {
  int file = open(substitute.path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status;
  void *start = MAP_FAILED;
  if (file >= 0 && fstat(file, &status) == 0) start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (file >= 0) close(file);
  if (start == MAP_FAILED) {
    substitute.why_none = "the program cannot read " + substitute.path;
    return;
  }
  substitute.start = start;
  substitute.bytes = status.st_size;
}

Substitute substitute_for_fatbin(const void *fatbin) {
  Substitute substitute;
  int socket = connect_abstract(getenv(message::kSocketVariable));
  if (socket < 0) return substitute;
  // A damaged size must not lead out of the library that holds the image.
  size_t bytes = fatbin_bytes(fatbin);
  if (std::optional<LoadedImage> holder = image_at(u64(fatbin))) bytes = std::min<size_t>(bytes, holder->end - u64(fatbin));
  Message answer;
  if (send_message(socket, Message(message::Load{}, std::string((const char *)fatbin, bytes)))) answer = receive_message(socket);
  close(socket);
  if (auto facts = answer.as<message::Substitute>()) {
    substitute.path = answer.text;
    substitute.facts = *facts;
    map_file(substitute);
  } else {
    substitute.why_none = answer.text;
  }
  return substitute;
}

} // namespace cudainstr
