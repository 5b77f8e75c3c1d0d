// Trains a small model on a text until its loss is low enough, measures it, and lets it write.
#include <propane/propane.h>

#include <iomanip>
#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: train_and_generate TEXT_FILE NEW_FOLDER\n";
    return 2;
  }
  const char* data = argv[1];
  const char* out = argv[2];
  std::cout << std::fixed << std::setprecision(4);

  const auto on_step = [](const propane::Step& step) {
    std::cout << "step " << step.step << " of " << step.steps << ": loss " << step.loss << '\n';
    return step.loss > 3.5;  // Stopping saves a checkpoint.
  };
  const auto on_notice = [](const std::string& notice) { std::cerr << "note: " << notice << '\n'; };
  const auto on_text = [](const std::string& piece) {
    std::cout << piece << std::flush;
    return true;
  };

  try {
    const propane::Options options = {{"model", "tiny"}, {"data", data}, {"out", out},
                                      {"steps", 200},    {"lr", 2e-3},   {"seq-len", 64}};
    const auto trained = propane::train(options, {.on_step = on_step, .on_notice = on_notice});
    std::cout << (trained.stopped ? "stopped" : "finished") << " at step " << trained.steps << '\n';

    propane::Model model({{"model", out}}, on_notice);
    const auto measured = model.evaluate({{"data", data}, {"seq-len", 64}});
    std::cout << "loss " << measured.loss << " over " << measured.tokens << " tokens\n";

    const auto written = model.generate("The ", {{"max-tokens", 40}}, {.on_text = on_text});
    std::cout << "\nwrote " << written.ids.size() << " tokens on " << written.device << '\n';
  } catch (const propane::Exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
}
