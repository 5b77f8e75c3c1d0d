// propane/propane.h, against the commands' own files and results.
#include <gtest/gtest.h>

#include <cmath>

#include "base/parallel.h"
#include "propane/propane.h"
#include "support/messages.h"
#include "support/metrics.h"

namespace propane {
namespace {

Options operator+(Options a, const Options& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// The library translates this type when it is its own.
void throw_from_callback() { throw std::filesystem::filesystem_error("mine", std::error_code()); }

class Library : public testing::Test {
 protected:
  Library() {
    std::string text;
    for (int i = 0; i < 40; ++i) text += "abcdefgh";
    data_ = scratch_.write("text.txt", text);
    config_ = scratch_.write("config.json", R"({"model_type": "llama", "vocab_size": 256,
        "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 1,
        "num_attention_heads": 2})");
  }

  [[nodiscard]] Options run(const char* out) const {
    return {{"model", config_}, {"data", data_}, {"out", scratch_ / out},
            {"device", "cpu"},  {"steps", 6},    {"seq_len", 16},
            {"lr", 0.02},       {"warmup", 0},   {"threads", 1}};
  }
  [[nodiscard]] std::string weights(const char* out) const {
    return test::read(scratch_ / out / "model.safetensors");
  }

  test::Scratch scratch_;
  std::filesystem::path data_, config_;
};

TEST_F(Library, StepsAreThoseOfTheMetrics) {
  std::vector<Step> steps;
  const int threads = thread_count();
  const TrainResult result =
      v1::train(run("a") + Options{{"device", "emu"}, {"sample-every", 6}, {"sample-tokens", 4}},
                {.on_step = [&](const Step& step) { return steps.push_back(step), true; }});
  const std::vector<Json> metrics = test::read_metrics(scratch_ / "a");
  ASSERT_EQ(steps.size(), 6);
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(steps[i].step, i + 1);
    EXPECT_EQ(steps[i].steps, 6);
    EXPECT_FLOAT_EQ(steps[i].loss, metrics[i]["loss"].number());
    EXPECT_FLOAT_EQ(steps[i].learning_rate, metrics[i]["lr"].number());
    EXPECT_FLOAT_EQ(steps[i].grad_norm, metrics[i]["grad_norm"].number());
    EXPECT_TRUE(steps[i].loss_scale);
    EXPECT_EQ(steps[i].val_loss, metrics[i]["val_loss"].number());
    EXPECT_EQ(steps[i].sample.has_value(), i == 5);
  }
  EXPECT_EQ(result.loss, steps.back().loss);
  EXPECT_EQ(result.val_loss, steps.back().val_loss);
  EXPECT_EQ(result.initial_val_loss, metrics[0]["initial_val_loss"].number());
  EXPECT_EQ(result.best_val_loss, steps.at(result.best_step.value() - 1).val_loss);
  EXPECT_EQ(result.device, "emu");
  EXPECT_FALSE(result.stopped);
  EXPECT_EQ(thread_count(), threads);
}

TEST_F(Library, EveryWayOfStoppingResumesToTheSameWeights) {
  v1::train(run("whole"));
  const Options options = run("parts") + Options{{"resume", true}};
  TrainResult result = v1::train(options, {.on_step = [](const Step& s) { return s.step < 2; }});
  EXPECT_TRUE(result.stopped);
  EXPECT_EQ(result.steps, 2);

  int64_t last = 0;
  result = v1::train(options, {.on_step = [&](const Step& s) { return last = s.step, true; },
                               .should_stop = [&] { return last == 3; }});
  EXPECT_EQ(result.steps, 3);
  EXPECT_THROW(
      v1::train(options, {.on_step = [](const Step&) { return throw_from_callback(), true; }}),
      std::filesystem::filesystem_error);

  std::vector<int64_t> rest;
  v1::train(options, {.on_step = [&](const Step& s) { return rest.push_back(s.step), true; }});
  EXPECT_EQ(rest, (std::vector<int64_t>{5, 6}));
  EXPECT_EQ(weights("parts"), weights("whole"));
}

TEST_F(Library, AStopBeforeTheFirstStepOverwritesNothing) {
  v1::train(run("a"));
  const auto before = test::snapshot(scratch_ / "a");
  const TrainResult result =
      v1::train(run("a") + Options{{"overwrite", true}}, {.should_stop = [] { return true; }});
  EXPECT_TRUE(result.stopped);
  EXPECT_EQ(result.steps, 0);
  EXPECT_TRUE(test::snapshot(scratch_ / "a") == before);
}

TEST_F(Library, ANoticeInSetUpIsAChanceToStop) {
  // That the weights are random.
  const Options options = {{"model", config_}, {"device", "cpu"}};
  bool noticed = false;
  const GenerateResult result =
      v1::generate(options, {.on_notice = [&](const std::string&) { noticed = true; },
                             .should_stop = [&] { return noticed; }});
  EXPECT_EQ(result.finish, "interrupted");
  EXPECT_TRUE(result.ids.empty());
  EXPECT_THROW(
      v1::generate(options, {.on_notice = [](const std::string&) { throw_from_callback(); }}),
      std::filesystem::filesystem_error);
}

TEST_F(Library, EvaluatesAndContinuesWhatItLearnt) {
  const Options reading = {{"data", data_}, {"seq-len", 16}, {"device", "cpu"}, {"threads", 1}};
  std::string notices;
  const Options untrained = reading + Options{{"model", config_}};
  const EvaluateResult before =
      evaluate(untrained, {.on_notice = [&](const std::string& notice) { notices += notice; }});
  EXPECT_NEAR(before.loss, std::log(256), 0.2);
  EXPECT_TRUE(test::mentions(notices, "random"));
  EXPECT_THROW(
      evaluate(untrained, {.on_progress = [](int64_t, int64_t) { throw_from_callback(); }}),
      std::filesystem::filesystem_error);

  v1::train(run("a") + Options{{"steps", 60}});
  const Options model = {{"model", scratch_ / "a"}, {"device", "cpu"}, {"threads", 1}};
  EXPECT_LT(evaluate(reading + model).loss, 0.2);

  const Options writing = model + Options{{"prompt", "abc"}, {"temp", 0}, {"max-tokens", 7}};
  std::string streamed;
  GenerateResult result = v1::generate(
      writing, {.on_text = [&](const std::string& piece) { return streamed += piece, true; }});
  EXPECT_EQ(streamed, "defghab");
  EXPECT_EQ(result.text, streamed);
  EXPECT_EQ(result.prompt_ids, (std::vector<int32_t>{'a', 'b', 'c'}));
  EXPECT_EQ(result.finish, "length");

  result = v1::generate(writing + Options{{"stop", "gh"}, {"stop", "zz"}});
  EXPECT_EQ(result.text + " " + result.finish, "def stop");
  result = v1::generate(writing, {.on_text = [](const std::string& s) { return s != "e"; }});
  EXPECT_EQ(result.text + " " + result.finish, "de interrupted");
}

TEST_F(Library, ALoadedModelDoesWhatTheFunctionsDo) {
  v1::train(run("a") + Options{{"steps", 60}});
  const Options named = {{"model", scratch_ / "a"}, {"device", "cpu"}, {"threads", 1}};
  const Options sampling = {{"max-tokens", 9}, {"temperature", 3}, {"seed", 4}};
  const std::vector<std::string> prompts = {"abc", "", "abcdefgha", "h", "abc"};
  std::vector<GenerateResult> want;
  want.reserve(prompts.size());
  for (const std::string& prompt : prompts)
    want.push_back(v1::generate(named + sampling + Options{{"prompt", prompt}}));
  const Options reading = {{"data", data_}, {"seq-len", 16}, {"batch-size", 3}};
  const EvaluateResult scored = evaluate(named + reading);
  const std::string saved = weights("a");

  Model model(named + Options{{"batch-size", 2}, {"temperature", 0}});
  remove_all(scratch_ / "a");
  std::vector<std::string> streamed(prompts.size());
  const auto on_text = [&](size_t i, const std::string& s) { return streamed[i] += s, true; };
  const std::vector<GenerateResult> results = model.generate_batch(prompts, sampling, {on_text});
  ASSERT_EQ(results.size(), want.size());
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_EQ(results[i].ids, want[i].ids);
    EXPECT_EQ(streamed[i], want[i].text);
  }
  EXPECT_EQ(model.evaluate(reading).loss, scored.loss);
  EXPECT_GT(model.evaluate(reading).token_accuracy, 0.95);
  EXPECT_EQ(model.generate("abc", {{"max-tokens", 7}}).text, "defghab");
  const auto files = model.export_to({{"out", scratch_ / "b"}, {"format", "hf"}});
  EXPECT_EQ(files.at(0), scratch_ / "b/model.safetensors");
  EXPECT_TRUE(weights("b") == saved);
}

TEST_F(Library, ALoadedModelOutlivesStopsAndRefusals) {
  Model model({{"model", config_}, {"device", "cpu"}, {"batch-size", 2}, {"max-tokens", 5}});
  const std::vector<int32_t> want = model.generate("abc").ids;

  const auto results =
      model.generate_batch({"a", "b", "c"}, {}, {.should_stop = [] { return true; }});
  for (const GenerateResult& result : results) EXPECT_EQ(result.finish, "interrupted");
  EXPECT_EQ(results.at(2).prompt_ids, std::vector<int32_t>{'c'});
  EXPECT_TRUE(results.at(2).ids.empty());
  EXPECT_THROW(model.generate("a", {}, {.should_stop = [] { return throw_from_callback(), true; }}),
               std::filesystem::filesystem_error);
  const Options gguf = {{"out", scratch_ / "a.gguf"}, {"format", "gguf"}};
  const auto before = test::snapshot(scratch_.path());
  EXPECT_THROW(model.export_to(gguf, {[](int64_t, int64_t) { throw_from_callback(); }}),
               std::filesystem::filesystem_error);
  EXPECT_TRUE(test::snapshot(scratch_.path()) == before);

  const auto again = [&] { return model.generate("b").ids.empty(); };
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { model.generate("a", {}, {.should_stop = again}); }, "a callback cannot use"},
      {[&] { model.generate("a", {{"device", "emu"}}); }, "--device: is settled"},
      {[&] { model.evaluate({{"data", data_}, {"adapter", "x"}}); }, "--adapter: is settled"},
      {[&] { model.generate_batch({"a", std::string(5000, 'b')}); }, "prompts[1]: has 5000 tokens"},
      {[&] { model.generate("\xFF"); }, "is not UTF-8"},
      {[&] { model.chat({{"user", "a"}}); }, "has no chat template"},
      {[&] { model.chat({{"user", "a"}, {"assistant", "b"}}); }, "has no message to answer"},
      {[&] { Model({{"model", config_}, {"prompt", "a"}}); }, "prompt: is not an option"},
  };
  for (const auto& [call, words] : cases) EXPECT_TRUE(test::refuses<Exception>(call, words));
  EXPECT_EQ(model.generate("abc").ids, want);
}

TEST_F(Library, RefusesWhatTheCommandLineDoes) {
  const std::pair<Options, const char*> cases[] = {
      {{{"batch_size", 0}}, "--batch-size: '0' is not allowed; give a whole number from 1"},
      {{{"steps", 2.5}}, "--steps: '2.5' is not allowed"},
      {{{"lr", NAN}}, "--lr: 'nan' is not allowed"},
      {{{"val-fraction", 1}}, "--val-fraction: '1' is not allowed"},
      {{{"device", "gpu"}}, "choose from auto, ane, emu, cpu"},
      {{{"resume", 1}}, "--resume: '1' is not allowed; give true or false"},
      {{{"resume", true}, {"overwrite", true}}, "contradict"},
      {{{"stpes", 1}}, "did you mean steps?"},
      {{{"json", true}}, "json: is not an option of train"},
      {{{"out", std::string("a\0b", 3)}}, "--out: holds a zero byte"},
      {{{"data", scratch_ / "absent.txt"}}, "absent.txt"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(test::refuses<Exception>([&] { v1::train(run("a") + bad.first); }, bad.second));
  }
  EXPECT_FALSE(exists(scratch_ / "a"));
  EXPECT_TRUE(test::refuses<Exception>([] { evaluate({{"model", "tiny"}}); }, "--data: is req"));
  EXPECT_TRUE(test::refuses<Exception>([] { v1::generate({{"model", "tiny"}, {"top-p", 2}}); },
                                       "--top-p: '2' is not allowed"));
  // The later of two holds, for a switch too.
  EXPECT_EQ(
      v1::train(run("a") + Options{{"resume", true}, {"overwrite", true}, {"resume", false}}).steps,
      6);
}

}  // namespace
}  // namespace propane
