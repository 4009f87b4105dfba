#include "images.h"

#include <algorithm>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace cudainstr {

// The driver is given no length, so each kind of image tells its own.
std::string_view whole_image(const void *image) {
  struct FatbinHeader {
    u32 magic;
    unsigned short version, header_bytes;
    u64 payload_bytes;
  };
  const char *start = (const char *)image;
  if (!strncmp(start, "\x50\xed\x55\xba", sizeof(u32))) {
    auto *header = (const FatbinHeader *)image;
    return {start, header->header_bytes + header->payload_bytes};
  }
  if (!strncmp(start, ELFMAG, SELFMAG)) {
    auto *header = (const Elf64_Ehdr *)image;
    return {start, std::max(header->e_shoff + header->e_shnum * header->e_shentsize,
                            header->e_phoff + header->e_phnum * header->e_phentsize)};
  }
  return start;
}

std::string_view map_file(const char *path) {
  int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return {};
  struct stat facts = {};
  fstat(file, &facts);
  void *start = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (start == MAP_FAILED) return {};
  return {(const char *)start, size_t(facts.st_size)};
}

void unmap_file(std::string_view file) {
  if (!file.empty()) munmap((void *)file.data(), file.size());
}

// Only the kernel reads the parts, so a damaged length fails here and does not crash the program.
Message ask_once(u32 kind, const std::vector<std::string_view> &parts) {
  u64 bytes = 0;
  for (std::string_view part : parts) {
    if (part.size() > kLargestPart - bytes) return {};
    bytes += part.size();
  }
  int socket = connect_abstract(getenv(message::kSocketVariable));
  if (socket < 0) return {};
  MessageHeader header = {.kind = kind, .body_bytes = 0, .frame_count = 0, .text_bytes = u32(bytes)};
  bool is_sent = send_all(socket, &header, sizeof header);
  for (std::string_view part : parts) is_sent = is_sent && send_all(socket, part.data(), part.size());
  Message answer = is_sent ? receive_message(socket) : Message();
  close(socket);
  return answer;
}

Message ask_about(u32 kind, const std::vector<std::string_view> &parts) {
  std::vector<u64> lengths(parts.size());
  std::vector<std::string_view> all;
  for (size_t index = 0; index < parts.size(); index++) {
    lengths[index] = parts[index].size();
    all.push_back(bytes_of(&lengths[index], 1));
    all.push_back(parts[index]);
  }
  return ask_once(kind, all);
}

void tell_inputs(std::string_view image, const std::vector<std::string_view> &inputs) {
  std::vector<std::string_view> parts = {image};
  parts.insert(parts.end(), inputs.begin(), inputs.end());
  ask_about(message::Made::kKind, parts);
}

} // namespace cudainstr
