// The session that a run trains on. It is replaced when the weights outgrow its scales, and when
// `auto` leaves the engine.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "commands/train.h"

namespace propane::commands {

class TrainSession {
 public:
  // Settles the device with the other ranks, and gives `state` its peaks and loss scale. All but
  // `request` must outlive it.
  TrainSession(const TrainOptions& options, const Device& device, runtime::WeightStore& weights,
               compiler::Request request, const train::Job& job, train::State& state,
               const Notify& notify);

  [[nodiscard]] runtime::Session& get() const { return *session_; }
  [[nodiscard]] Backend backend() const { return device_.backend(*session_); }
  [[nodiscard]] std::string device_name() const { return std::string(name_of(backend())); }
  [[nodiscard]] std::string describe() const;

  // The file is written for as long as this lives.
  void start_trace(const std::filesystem::path& path);
  // Calls `go_on`, and again with new programs whenever the weights have outgrown the last.
  train::Outcome run(const std::function<train::Outcome()>& go_on);
  // `when` ends the notice.
  void move_to_host(const std::string& when);

 private:
  void replace(const std::function<std::unique_ptr<runtime::Session>()>& open);
  void choose_loss_scale(std::optional<double> asked);

  const Device& device_;
  runtime::WeightStore& weights_;
  compiler::Request request_;
  train::Ranks& ranks_;
  train::State& state_;
  const Notify& notify_;
  runtime::Timeline::Listener trace_;
  std::unique_ptr<runtime::Session> session_;
};

}  // namespace propane::commands
