// Follows a run's folder from outside, whatever its writer does meanwhile.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "monitor/history.h"
#include "train/run_info.h"

namespace propane::monitor {

// Its text is as the files had it: make it safe for wherever it is shown.
struct RunView {
  std::string name;
  train::RunInfo info{.state = train::RunState::kWaiting};
  History history;
  std::vector<std::string> problems;  // Each is a sentence about the files.

  [[nodiscard]] bool is_emulated() const { return train::is_emulated(info.device); }
  // Converts a validation loss to a unit that no tokenizer affects, if the run recorded enough.
  [[nodiscard]] std::optional<double> bits_per_byte(double val_loss) const;
  // Returns the latest figures, with null for those that the run lacks.
  [[nodiscard]] nlohmann::ordered_json as_json() const;
};

// It writes nothing, and throws nothing over what the files hold.
class RunReader {
 public:
  explicit RunReader(std::filesystem::path folder);

  // Reads on for a bounded time. Returns whether it has reached the end of the log.
  bool poll();
  void catch_up();
  // Throws Error if, as of the last poll, the folder holds no run, or nothing that can be read.
  void require_run(std::string_view otherwise = "") const;

  [[nodiscard]] const RunView& view() const { return view_; }

 private:
  bool read_log();
  void read_info();

  std::filesystem::path folder_;
  RunView view_;
  bool has_log_ = false;
  bool ends_mid_line_ = false;
  int64_t offset_ = 0;
  std::string tail_;  // If these bytes before `offset_` change, the log has been rewritten.
};

}  // namespace propane::monitor
