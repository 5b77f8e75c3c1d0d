// The table of options, and all that follows from it.
#include <gtest/gtest.h>

#include "base/parallel.h"
#include "base/refusal.h"
#include "commands/train_options.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/small_model.h"

namespace propane::commands {
namespace {

using test::refuses;

class Table : public testing::Test {
 protected:
  Table() { add_train_flags(table_, options_); }

  void give(std::vector<std::pair<std::string, std::string>> values) {
    values.emplace_back("out", scratch_.path());
    table_.set_by_name(values);
  }
  train::Recipe recipe() {
    return make_recipe(options_, test::small_config(),
                       {{"model", "m"}, {"tokenizer", "t"}, {"data", "d"}}, 12);
  }
  void give_a_run() {
    give({{"iters", "9"},
          {"lr", "1e-3"},
          {"seq_len", "8"},
          {"no-shuffle", "true"},
          {"lora-rank", "2"},
          {"lora-alpha", "3"},
          {"lora-targets", "q_proj, v_proj"}});
  }

  test::Scratch scratch_;
  TrainOptions options_;
  Command table_{.name = "train"};
};

TEST_F(Table, RefusesByNameWhatAFlagCannotTake) {
  EXPECT_TRUE(refuses([&] { give({{"stpes", "3"}}); }, "did you mean steps?"));
  EXPECT_TRUE(refuses([&] { give({{"iters", "0"}}); }, "--steps: '0' is not allowed"));
  EXPECT_TRUE(refuses([&] { give({{"resume", "yes"}}); }, "give true or false"));
  EXPECT_TRUE(refuses([&] { give({{"schedule", "x"}}); }, "choose from cosine, constant"));
  for (const char* betas : {"", "0.9", "0.9,", "0.9,1", "-0.1,0.5", "0.9,nan", "0.9,0.9,0.9"}) {
    EXPECT_TRUE(refuses([&] { give({{"betas", betas}}); }, "give two numbers")) << betas;
  }
  EXPECT_TRUE(refuses([&] { table_.set_by_name({}); }, "--out: is required"));
}

TEST_F(Table, EveryFlagTakesBackTheValueThatItGives) {
  give_a_run();
  for (const Flag& flag : table_.flags) {
    const JsonValue value = flag.get();
    if (as_typed(value).empty()) continue;
    table_.give(flag, as_typed(value));
    EXPECT_EQ(flag.get(), value) << flag.names;
  }
}

// Stored checkpoints hold these texts.
TEST_F(Table, GivesTheRecipeItsKeysInTheirOrder) {
  give_a_run();
  EXPECT_EQ(recipe().fixed.dump(),
            R"({"model":"m","tokenizer":"t","data":"d","val-fraction":0.1,"seq-len":8,)"
            R"("batch-size times accum":12,"no-shuffle":true,"seed":0,"residual-scale":1.0,)"
            R"("lora-rank":2,"rules":2,"optimizer":"adamw",)"
            R"("lora-alpha":3.0,"lora-targets":["q_proj","v_proj"]})");
  EXPECT_EQ(recipe().adjustable.dump(),
            R"({"steps":9,"lr":0.001,"warmup":0,"schedule":"cosine","weight-decay":0.1,"clip":1.0,)"
            R"("betas":[0.9,0.95],"lora-dropout":0.0,"patience":0})");
}

TEST_F(Table, ListsWhatARunKeepsAndWhatItsRanksShare) {
  give({{"threads", "1"}, {"overwrite", "true"}, {"eval-every", "7"}, {"no-bake", "false"}});
  const Given settings = list_settings(options_, "cpu");
  EXPECT_EQ(settings.at("eval-every"), "7");
  EXPECT_EQ(settings.at("batch-size"), "4");
  for (const char* key : {"out", "threads", "overwrite", "no-bake", "save-every", "lora-alpha"}) {
    EXPECT_FALSE(settings.contains(key)) << key;
  }
  const JsonValue facts = list_shared_facts(options_, recipe());
  EXPECT_EQ(facts["--eval-every"], 7);
  EXPECT_EQ(facts["--precision"], "auto");
  EXPECT_EQ(facts["--clip"], 1.0);
  EXPECT_FALSE(facts.contains("--threads"));
}

TEST_F(Table, InheritsOnlyWhatIsNeitherGivenNorTurnedOff) {
  give({{"lr", "0.5"}, {"epochs", "1"}, {"lora-rank", "0"}});
  inherit_flags(R"({"rules": "2", "lr": "0.1", "steps": "9", "lora-rank": "2", "lora-alpha": "3",
      "clip": "0.25", "no-shuffle": "true", "overwrite": "true", "sample-every": "2", "sample-tokens": "5"})",
                options_);
  EXPECT_EQ(options_.settings.schedule.peak, 0.5);
  EXPECT_EQ(options_.settings.clip, 0.25);
  EXPECT_EQ(options_.sample.tokens, 5);
  EXPECT_FALSE(options_.steps || options_.lora.alpha || options_.settings.shuffle ||
               options_.overwrite);
}

TEST_F(Table, ThreadsHoldOnlyWhileTheCommandRuns) {
  const int before = thread_count();
  give({{"threads", std::to_string(before + 1)}});
  EXPECT_EQ(thread_count(), before);
  table_.execute([&] { EXPECT_EQ(thread_count(), before + 1); });
  EXPECT_EQ(thread_count(), before);
}

TEST(Wording, NamesTheFlagsOfARefusalThroughAnyWrapping) {
  const Refusal refusal(
      "is too long",
      {{Setting::kContext, "", "a smaller"}, {Setting::kDevice, "cpu"}, advise("shorten it")},
      Remedy{Setting::kDevice, "ane"});
  EXPECT_EQ(message_of(refusal),
            "--device ane: is too long; use a smaller --context, --device cpu, or shorten it");
  EXPECT_TRUE(refuses([&] { rethrow_as(refusal, "row 3"); }, "row 3; use a smaller --context"));
}

}  // namespace
}  // namespace propane::commands
