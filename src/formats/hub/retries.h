// When to ask the hub again. The counts and the waits are huggingface_hub's.
#pragma once

#include <string>

#include "base/notice.h"
#include "formats/hub/client.h"

namespace propane::formats::hub {

class Retries {
 public:
  // `name` is that of the file, for the notices.
  Retries(std::string name, Notify notify) : name_(std::move(name)), notify_(std::move(notify)) {}

  // Returns false at once if the fault is permanent, or no retries are left. It waits for as long
  // as the server asks; or else for a second, doubled each time if `backs_off`.
  bool wait_after(const Response& response, bool backs_off = true);
  void start_over() { count_ = 0; }

 private:
  std::string name_;
  Notify notify_;
  int count_ = 0;
};

}  // namespace propane::formats::hub
