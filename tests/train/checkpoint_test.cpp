#include "train/checkpoint.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>

#include "base/checksum.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/small_model.h"
#include "train/run_folder.h"

namespace propane::train {
namespace {

using test::refuses;

class Checkpoint : public testing::Test {
 protected:
  Checkpoint() {
    recipe_.fixed["seed"] = 1;
    recipe_.adjustable["lr"] = 0.5;
    state_.progress = {.step = 7, .loss = 1.0 / 3, .loss_scale = LossScale{0x1p-16F, 5}};
    float first = 0.1F;
    for (const auto* set : {&state_.weights, &state_.first_moments, &state_.second_moments}) {
      std::iota(set->all().begin(), set->all().end(), first *= 10);
    }
  }

  void save_steps(std::initializer_list<int64_t> steps) {
    RunFolder folder(run_, Existing::kRefuse);
    folder.begin({});
    for (const int64_t step : steps) {
      state_.progress.step = step;
      folder.save_checkpoint(recipe_, state_);
    }
    scratch_.write("run/config.json", "{}");
  }

  void read() { read_checkpoint(file_, recipe_, loaded_, notify_); }
  bool restore() {
    RunFolder folder(run_, Existing::kResume);
    return folder.find_checkpoint(notify_) && folder.restore(recipe_, loaded_, notify_);
  }

  test::Scratch scratch_;
  std::filesystem::path file_ = scratch_ / "a.ckpt";
  std::filesystem::path run_ = scratch_ / "run";
  Recipe recipe_{.config = test::small_config(), .key_prefix = "--"};
  std::vector<graph::Parameter> parameters_ = {{"gain", {3}, 0}, {"matrix", {2, 3}, 3}};
  State state_{parameters_};
  State loaded_{parameters_};
  std::string notices_;
  Notify notify_ = [this](const std::string& notice) { notices_ += notice; };
};

TEST_F(Checkpoint, HoldsEverythingExactly) {
  write_checkpoint(file_, recipe_, state_);
  read();
  EXPECT_EQ(loaded_.progress, state_.progress);
  for (const auto set : {&State::weights, &State::first_moments, &State::second_moments}) {
    EXPECT_EQ(test::raw((loaded_.*set).all()), test::raw((state_.*set).all()));
  }
  EXPECT_EQ(notices_, "");
}

TEST_F(Checkpoint, NoticesAnyChangedByteAndAnyCut) {
  write_checkpoint(file_, recipe_, state_);
  const std::string whole = test::read(file_);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    for (const std::string& contents : {changed, whole.substr(0, i)}) {
      remove(file_);
      scratch_.write(file_, contents);
      ASSERT_THROW(read(), DamagedCheckpoint) << i;
    }
  }
}

TEST_F(Checkpoint, RefusesANewerVersionByItsNumber) {
  write_checkpoint(file_, recipe_, state_);
  std::string body = test::read(file_);
  body.resize(body.size() - 8);
  body[8] = 2;
  const std::array checksum = {Checksum().add(std::as_bytes(std::span(body))).value()};
  scratch_.write(file_, body + test::raw(checksum));
  EXPECT_TRUE(refuses([&] { read(); }, "is in version 2 of the checkpoint format"));
}

TEST_F(Checkpoint, NamesWhatHasChanged) {
  write_checkpoint(file_, recipe_, state_);
  recipe_.adjustable["lr"] = 0.25;
  read();
  EXPECT_EQ(notices_, "--lr was 0.5 and is now 0.25");
  recipe_.config.qkv_bias = recipe_.config.output_bias = true;
  EXPECT_TRUE(refuses([&] { read(); }, "attention_bias"));
  recipe_.config.rope_base = 500;
  EXPECT_TRUE(refuses([&] { read(); }, "rope_theta was 10000.0 and is now 500.0"));
  recipe_.fixed["seed"] = 2;
  EXPECT_TRUE(refuses([&] { read(); }, "--seed was 1 and is now 2"));
}

TEST_F(Checkpoint, TheOneBeforeStandsInForADamagedOne) {
  save_steps({1, 2, 10});
  EXPECT_EQ(test::snapshot(run_ / "checkpoint").size(), 2);
  EXPECT_TRUE(restore());
  EXPECT_EQ(loaded_.progress.step, 10);

  scratch_.write("run/checkpoint/step-00000010.ckpt", "torn");
  EXPECT_TRUE(restore());
  EXPECT_EQ(loaded_.progress.step, 2);
  EXPECT_TRUE(test::mentions(notices_, "step-00000010.ckpt: is damaged"));

  scratch_.write("run/checkpoint/step-00000002.ckpt", "torn");
  EXPECT_TRUE(refuses([&] { restore(); }, "there is none before it"));
  remove_all(run_ / "checkpoint");
  EXPECT_TRUE(refuses([&] { restore(); }, "holds a model but no checkpoint"));
}

TEST_F(Checkpoint, TwoRunsCannotShareAFolder) {
  RunFolder early(run_, Existing::kResume);
  RunFolder first(run_, Existing::kResume);
  first.begin({});
  EXPECT_TRUE(refuses([&] { early.begin({}); }, "another run is writing"));
  EXPECT_TRUE(refuses([&] { restore(); }, "another run is writing"));
}

TEST_F(Checkpoint, OverwritingStartsByRemovingTheRunButNotItsModel) {
  save_steps({0, 3});
  scratch_.write("run/notes.txt", "mine");
  scratch_.write("run/adapter/notes.txt", "mine");
  scratch_.write("run/adapter/adapter_config.json", "{}");
  scratch_.write("run/checkpoint/best.ckpt", "mine");
  scratch_.write("run/checkpoint/step-00000004.ckpt.tmp", "torn");
  RunFolder(run_, Existing::kOverwrite).begin({});
  const std::map<std::string, std::string> want = {{"adapter", ""},
                                                   {"adapter/notes.txt", "mine"},
                                                   {"adapter/adapter_config.json", "{}"},
                                                   {"config.json", "{}"},
                                                   {"checkpoint/old-model", ""},
                                                   {"checkpoint", ""},
                                                   {"checkpoint/best.ckpt", "mine"},
                                                   {"metrics.jsonl", ""},
                                                   {"notes.txt", "mine"}};
  EXPECT_EQ(test::snapshot(run_), want);
}

TEST(MetricsLog, GoesBackToTheCheckpointWhereverItWasCut) {
  test::Scratch scratch;
  const std::string kept = "{\"step\": 1}\n{\"step\": 2}\n";
  const std::string rest = "{\"step\": 3}\n{\"step\": 4}\n";
  for (size_t cut = 0; cut <= rest.size(); ++cut) {
    MetricsLog log(scratch.write("metrics.jsonl", kept + rest.substr(0, cut)), 2);
    EXPECT_EQ(test::read(scratch / "metrics.jsonl"), kept) << cut;
  }
}

}  // namespace
}  // namespace propane::train
