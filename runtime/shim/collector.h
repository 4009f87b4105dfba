// The shim's end of the socket. src/abi/message.rs describes what passes over it.
#pragma once

#include "../../abi/message.h"
#include "../../hooks/common/channel.h"
#include "../common/socket.h"

#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

namespace cudainstr {

// The program's signals must not be delivered to a thread that it does not know of.
void start_unnoticed_thread(std::function<void()>);

class Collector {
public:
  // Connects on first use, which starts a recording. False if there is no collector, or it has gone.
  bool is_listening();
  bool is_connected() const { return socket_ >= 0; }

  template <class Body> void tell(const Body &body, std::string_view text = {}) { send(Message(body, text)); }
  // The same, with the program's call stack, from which the collector finds the source line.
  template <class Body> void tell_with_caller(const Body &body, std::string_view text = {}) {
    if (wants_calls_of(Body::kKind)) send_with_caller(Message(body, text));
  }
  // It goes with the next message, which saves a system call.
  template <class Body> void tell_later(const Body &body) { send_later(Message(body, {})); }
  // From a signal's handler. `instruction` is the one that faulted.
  template <class Body> void tell_of_fault(const Body &body, u64 instruction) {
    send_with_caller(Message(body, {}), instruction);
  }
  // Says why something is missing from the recording.
  void tell_gap(std::string_view reason) { tell(message::Gap{}, reason); }

  // The answer is of no kind if the collector has gone.
  template <class Body> Message ask(const Body &body, std::string_view text = {}, int *passed_fd = nullptr) {
    report_new_images();
    tell(body, text);
    return receive_message(socket_, passed_fd);
  }

  // The instruction of Python that the last message with a caller came from, or zero.
  u64 latest_python_call() const { return latest_python_call_; }

  // Those of the host.
  u64 findings_told() const { return findings_told_; }

  // Sets `stopped` there if the collector dies, so that no warp waits for it.
  void stop_on_hangup(Control *);
  void forget(Control *);

  message::Welcome settings = {};
  // While it is set, nobody seems to listen to this thread.
  static inline thread_local bool is_deaf = false;

private:
  bool wants_calls_of(u32 kind);
  void send(const Message &, std::string_view frames = {});
  void send_later(const Message &);
  void send_with_caller(const Message &, u64 faulting_instruction = 0);
  void report_new_images();
  void watch();

  int socket_ = -1;
  std::string unsent_;
  bool tried_ = false;
  u64 images_loaded_ = 0, findings_told_ = 0, latest_python_call_ = 0;
  std::mutex controls_mutex_;
  std::vector<Control *> controls_;
};

} // namespace cudainstr
