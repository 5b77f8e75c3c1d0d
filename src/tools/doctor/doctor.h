// Finding out what works on this machine, and where its engine differs from what we assume.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "engine/ane/driver.h"
#include "engine/ane/machine.h"

namespace propane::commands {
struct Command;
}

namespace propane::tools {

commands::Command doctor_command();

// The last three are findings. A note is a difference where the emulator could only guess.
enum class Verdict { kOk, kSkipped, kNote, kDiffers, kFailed, kCrashed };

std::string_view name_of(Verdict verdict);

struct Outcome {
  Verdict verdict = Verdict::kOk;
  std::string detail;
  JsonValue data = JsonValue::object();  // This holds what was measured.
};

struct CheckReport {
  std::string name;
  Outcome outcome;

  [[nodiscard]] bool is_finding() const { return outcome.verdict >= Verdict::kDiffers; }
};

struct PartReport {
  std::string name;
  std::string title;
  std::vector<CheckReport> checks;
};

struct DoctorReport {
  engine::Machine machine;
  std::optional<engine::Route> route;  // The checks took it. It is empty if none was seen to work.
  bool spared_engine = false;  // It could have crashed this Mac, and no part of it was asked for.
  std::vector<PartReport> parts;

  [[nodiscard]] int findings() const;
  [[nodiscard]] JsonValue json() const;
};

struct Scope {
  bool all = false;                    // Every family does every kind of work.
  std::chrono::seconds patience{120};  // One check may take this long.
  int generation = 0;                  // Unless it is 0, Apple's compiler builds only for this.
  const target::Chip* chip = nullptr;  // It is this machine's.
  // The doctor leaves here what would take each of its children long to derive.
  std::filesystem::path folder;
};

struct DoctorOptions {
  std::vector<std::string> parts;  // An empty list selects all.
  Scope scope;
  std::function<void(const PartReport&)> on_part;
};

// Calls no framework itself: every check runs in a child process.
DoctorReport run_doctor(DoctorOptions options);
// A child runs this to print a line for each check of `job`. Throws Error if `job` names none.
void run_doctor_job(const std::string& job);

}  // namespace propane::tools
