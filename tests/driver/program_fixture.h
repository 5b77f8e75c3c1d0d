// Running the unchanged program on the stand-in.
#pragma once

#include <sstream>

#include "base/json.h"
#include "driver/fixture.h"
#include "support/messages.h"
#include "support/program.h"

namespace propane::test {

class ProgramOnStandIn : public WithStandIn {
 protected:
  void SetUp() override {
    WithStandIn::SetUp();
    set("XDG_CACHE_HOME", scratch_ / "cache");
    set("TMPDIR", temporary_.path());
  }

  Exit run(const std::string& arguments) { return Process(scratch_.path(), arguments).wait(); }
  Json run_json(const std::string& arguments, int status) {
    const Exit exit = run(arguments + " --json");
    EXPECT_EQ(exit.status, status) << arguments << '\n' << exit.err;
    return Json::parse(exit.out, arguments, "");
  }
  [[nodiscard]] bool left_files() const { return !is_empty(temporary_.path()); }

  // The stand-in's counts, once log_counts() is called: every 1000 evaluations, and at each exit.
  void log_counts() { inject("LOG", scratch_ / "counts.jsonl"); }
  std::vector<Json> counts() {
    std::vector<Json> lines;
    std::istringstream text(read(scratch_ / "counts.jsonl"));
    for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line, line, ""));
    return lines;
  }
  int64_t last_count(const char* key) { return counts().back()[key].integer(); }

  // Processes then share their compilations.
  void share_compilations() { inject("CACHE", scratch_ / "system"); }
  [[nodiscard]] int64_t compilations_kept() const {
    return std::distance(std::filesystem::directory_iterator(scratch_ / "system"), {});
  }

  Scratch scratch_;

 private:
  Scratch temporary_;
};

}  // namespace propane::test
