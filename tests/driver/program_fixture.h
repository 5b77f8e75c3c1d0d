// Running the unchanged program on the stand-in.
#pragma once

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
  [[nodiscard]] bool left_files() const { return !is_empty(temporary_.path()); }

  Scratch scratch_;

 private:
  Scratch temporary_;
};

}  // namespace propane::test
