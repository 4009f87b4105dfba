#include "units.h"
#include "../common/socket.h"

namespace cudainstr {

std::vector<message::FoundUnit> UnitFinder::units_in(const void *wrapper) {
  u64 fatbin = fatbin_in(wrapper);
  bool is_known = image_ && image_->start <= fatbin && fatbin < image_->end;
  if (!is_known) {
    image_ = image_at(fatbin);
    if (!image_) return {};
    ask_about(*image_);
  }
  std::vector<message::FoundUnit> found;
  for (const message::FoundUnit &unit : units_)
    if (image_->bias + unit.fatbin == fatbin) found.push_back(unit);
  return found;
}

void UnitFinder::ask_about(const LoadedImage &image) {
  units_.clear();
  int socket = connect_abstract(getenv(message::kSocketVariable));
  if (socket < 0) return;
  Message answer;
  if (send_message(socket, Message(message::FindUnits{}, image.path()))) answer = receive_message(socket);
  close(socket);
  if (answer.as<message::Units>()) units_ = list_in<message::FoundUnit>(answer.text);
  if (answer.as<message::Gap>()) problems.push_back(answer.text);
}

} // namespace cudainstr
